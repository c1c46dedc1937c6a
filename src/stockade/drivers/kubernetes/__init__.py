"""Sandboxes as pods.
It touches the Kubernetes API and image registries."""
