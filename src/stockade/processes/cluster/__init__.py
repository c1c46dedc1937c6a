"""The processes of an install on Kubernetes: servers, gateways, and a sidecar in each sandbox's pod."""
