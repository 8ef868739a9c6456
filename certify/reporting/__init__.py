"""The report's page, for a reader who is no mathematician."""
