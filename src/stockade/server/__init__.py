"""The API and the lifecycle of sandboxes, grouped by subject.
It may run as root and holds the keys, so it parses no traffic of a sandbox's."""
