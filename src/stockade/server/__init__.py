"""The API and the lifecycle of sandboxes."""
