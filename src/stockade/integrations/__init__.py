"""Adapters for agent frameworks. Each is a thin layer on the SDK, and needs the extra of its name."""
