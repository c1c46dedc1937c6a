"""The REST API, version 1, and the WebSocket for `exec`.
A route checks the caller and the input, and calls a service. It touches no driver."""
