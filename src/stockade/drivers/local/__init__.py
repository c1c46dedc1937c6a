"""Sandboxes on this machine, under an OCI runtime."""
