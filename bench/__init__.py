"""Measures Stockade beside its peers, on the same work, in the lab. Start it with `make bench`."""
