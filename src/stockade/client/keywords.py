"""The keyword arguments that `Sandbox` and `AsyncSandbox` share."""

from collections.abc import Mapping
from typing import TypedDict

from stockade.model.options import Options


class Server(TypedDict, total=False):
    """Which server to call, in place of STOCKADE_SERVER and STOCKADE_TOKEN."""

    server: str | None
    token: str | None


class CreateOptions(Options, Server, total=False):
    """The keywords of `create`."""

    keep: bool  # Outlive this process and the `with` block.


class ExecOptions(TypedDict, total=False):
    """The keywords of `exec` and `stream`."""

    env: Mapping[str, str] | None
    workdir: str | None  # A relative one starts at the working folder.
    timeout: float | None  # Seconds. Then the command is killed, with all that it started.
    terminal: tuple[int, int] | None  # Rows and columns.
