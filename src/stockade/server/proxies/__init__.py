"""The server's side of the proxy: it builds each sandbox's grant, runs the workers, and halts them.
It starts proxy processes and talks to them, but imports none of their code."""
