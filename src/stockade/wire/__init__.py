"""Protocols as bytes in, events out. No I/O."""
