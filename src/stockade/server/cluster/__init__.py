"""The server as a replica on Kubernetes: its entry point, its peers, and its links to the gateways.
It wires the other packages together, and none of them imports it."""
