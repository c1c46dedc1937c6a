"""The SDK, and the client of the API that the command uses too. It starts the server when none runs.
It reaches the platform through the API alone."""
