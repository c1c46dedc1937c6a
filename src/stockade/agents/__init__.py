"""Turns a coding agent's preset and a project's `stockade.yaml` into the request for a sandbox, for `stockade agent`.
It runs on the caller's machine, reaches the platform through the client, and runs no program of the project's."""
