"""A sandbox's life: admission, start and stop, commands, files, ports, approvals and timers.
It reaches a sandbox through a driver, and its traffic through `proxies`."""
