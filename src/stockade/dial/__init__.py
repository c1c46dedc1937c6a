"""Resolve, guard, connect and relay."""
