"""The audit trail outside the database: the spool that a proxy process writes, and the signed export.
It touches spool files, and no database or socket."""
