"""The backup of one machine, and its restoration into an empty state folder.
It may touch the local driver's files. A cluster is backed up with PostgreSQL's own tools."""
