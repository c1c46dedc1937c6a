"""The audit trail as a signed file: its format, and its check. Pure code, shared by the server and the command."""
