"""Streams the audit trail to a file and to an OpenTelemetry collector.
It reads the store, and connects to the collector that the administrator named."""
