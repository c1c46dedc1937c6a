"""Entry points and wiring of the server and its workers."""
