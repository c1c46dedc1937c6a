"""The OCI runtimes: runc for root, crun for an ordinary user, and gVisor's runsc."""
