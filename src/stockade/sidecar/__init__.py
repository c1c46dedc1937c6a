"""The container beside a sandbox in its pod: it installs the lockdown, and forwards connections to a gateway.
It judges nothing and holds no credential."""
