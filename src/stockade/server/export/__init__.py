"""Streams the audit trail to a file and to an OpenTelemetry collector."""
