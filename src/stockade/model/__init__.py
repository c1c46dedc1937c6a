"""Values that every package shares: the options, the spec, the record, errors and limits.
It imports nothing else of Stockade's, and does no I/O."""
