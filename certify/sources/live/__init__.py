"""Models that are already in memory. Reading one never changes it."""
