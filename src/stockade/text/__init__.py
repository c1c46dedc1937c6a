"""Reads text: YAML documents with the line of each mistake, glob patterns, and the modes in a terminal's output.
It may touch `model` only."""
