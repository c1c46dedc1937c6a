"""Recognises secret files by name and shape, and turns the secret values in them into placeholders, and back.
Pure: it is given paths and bytes."""
