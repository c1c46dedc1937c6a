"""`stockade approval`."""

from stockade.cli.parsing import Commands


def register(parent: Commands) -> None:
    pass
