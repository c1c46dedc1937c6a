"""Sockets, TLS, relays, and the channels between Stockade's own processes.
It knows no policy and no sandbox."""
