"""Kernel calls: mounts, namespaces, seccomp and the firewall's ruleset.
It knows no policy and no driver."""
