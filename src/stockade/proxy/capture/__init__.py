"""Where traffic arrives: the DNS stub, captured TCP connections, and the forward proxy's port.
It names each connection's target, and hands it to `http` or to `egress`."""
