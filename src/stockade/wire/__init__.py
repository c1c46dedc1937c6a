"""Protocols as bytes in, events out: HTTP, DNS, TLS hellos and git's pushes.
It does no I/O and knows no policy."""
