"""Turns real values in a response back into their placeholders, in each encoding.
It does no I/O."""
