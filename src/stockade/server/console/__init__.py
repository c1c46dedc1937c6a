"""The web console: its pages, its logins, and the routes that it reads.
It calls the same services as `api`."""
