"""The server's part in workspaces: it runs each one's host side as a process, and records what that reports.
It reads no file of a workspace or of a sandbox's copy."""
