"""Turn real values in a response back into their placeholders."""
