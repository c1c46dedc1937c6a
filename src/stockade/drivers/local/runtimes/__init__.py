"""The OCI runtimes (runc for root, crun for an ordinary user, gVisor's runsc), their configuration and cgroups.
It starts those programs, and touches their state folders and the sandbox's cgroup."""
