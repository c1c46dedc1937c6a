"""Moves spooled records into the audit trail, and adds the server's own.
It touches spool files and the store."""
