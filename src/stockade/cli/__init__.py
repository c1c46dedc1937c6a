"""The `stockade` command: arguments in, text out.
It reaches the platform through `client`, and uses `policy` for the commands that need no server."""
