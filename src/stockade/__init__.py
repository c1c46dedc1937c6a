"""Stockade runs AI agents inside a boundary built from Linux kernel primitives."""
