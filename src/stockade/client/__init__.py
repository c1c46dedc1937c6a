"""The client of the API. Starts the server when none runs."""
