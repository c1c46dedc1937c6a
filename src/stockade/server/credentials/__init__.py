"""Credentials on the server's side: checked, sealed, renewed, and given placeholders.
It touches the store, and reaches token endpoints only through a proxy process."""
