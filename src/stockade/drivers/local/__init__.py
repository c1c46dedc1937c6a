"""Sandboxes on this machine, under an OCI runtime.
It may run as root: it mounts, makes namespaces and cgroups, and starts programs."""
