"""The database: migrations, sealed secrets and the audit chain."""
