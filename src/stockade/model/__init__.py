"""Values that every package shares: specs, records, errors and limits."""
