"""The version of the package. The build reads it here: asking the installed metadata is too slow for each command."""

VERSION = "0.1.0"


def version() -> str:
    return VERSION
