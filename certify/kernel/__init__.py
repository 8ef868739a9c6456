"""All that must be trusted to accept a certificate for a given model. See `entry.verify`."""
