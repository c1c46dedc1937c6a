"""The REST API, version 1, and the WebSocket for `exec`."""
