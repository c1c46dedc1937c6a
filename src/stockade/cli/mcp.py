"""`stockade mcp`."""

from stockade.cli.parsing import Commands


def register(parent: Commands) -> None:
    pass
