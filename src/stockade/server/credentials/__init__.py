"""Credentials on the server's side: checked, kept, renewed, and given placeholders."""
