"""The database: its tables and migrations, sealed secrets, and the audit trail's chain.
No other package writes SQL."""
