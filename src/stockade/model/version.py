"""The version of the installed package."""


def version() -> str:
    from importlib.metadata import version  # Slow to import.

    return version("stockade")
