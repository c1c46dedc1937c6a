"""Reads what users write: YAML documents with the line of each mistake, and glob patterns.
It may touch `model` only."""
