"""Small helpers for asyncio tasks and for threads.
It may touch `model` only."""
