"""A sandbox's workspace, seen from the SDK and the command: what is held, and what the user does about it."""

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Unpack

from stockade.client import host_side
from stockade.client.api import Api, api_for, path
from stockade.client.keywords import Server
from stockade.client.waiting import BLOCKING, finish
from stockade.model.clock import format_time
from stockade.model.options import Path
from stockade.model.text import printable


class HeldChange(NamedTuple):
    path: str
    change: Literal["added", "modified", "deleted"]
    reason: str
    patch: str


class WorkspaceResult(NamedTuple):
    done: tuple[str, ...]
    kept: dict[str, str]  # Each path that stays as it is, with the cause.
    undone: bool  # Whether the sandbox's changes now stand taken back.


class AsyncWorkspace:
    """`Workspace`, for `await`."""

    def __init__(self, api: Api, folder: str | None, sandbox: str | None) -> None:
        self._api = api
        self._where: dict[str, Any] = {"folder": folder, "sandbox": sandbox}

    async def diff(self, *paths: Path) -> list[HeldChange]:
        if self._api.is_remote:
            answer = await self._on_this_machine("diff", paths)
        else:
            answer = await self._api.acall("GET", path("workspaces", "held"), **self._where, path=_texts(paths))
        return [HeldChange(each["path"], each["change"], each["reason"], each["patch"]) for each in answer["changes"]]

    async def apply(self, *paths: Path) -> WorkspaceResult:
        return await self._change("apply", paths)

    async def discard(self, *paths: Path) -> WorkspaceResult:
        return await self._change("discard", paths)

    async def undo(self) -> WorkspaceResult:
        return await self._change("undo", ())

    async def log(self) -> list[dict[str, Any]]:
        if self._api.is_remote:
            answer = await self._on_this_machine("log", ())
            folder = answer["folder"]
            return [{"folder": folder, **each, "started": format_time(each["started"])} for each in answer["runs"]]
        runs: list[dict[str, Any]] = await self._api.acall("GET", path("workspaces", "log"), **self._where)
        return runs

    async def _change(self, action: str, paths: Sequence[Path]) -> WorkspaceResult:
        if self._api.is_remote:
            answer = await self._on_this_machine(action, paths)
        else:
            answer = await self._api.acall("POST", path("workspaces", action), {**self._where, "paths": _texts(paths)})
        kept = {each["path"]: each["reason"] for each in answer["kept"]}
        return WorkspaceResult(tuple(answer["done"]), kept, answer["undone"])

    async def _on_this_machine(self, action: str, paths: Sequence[Path]) -> dict[str, Any]:
        return await host_side.command(self._api, action, paths=_texts(paths), **self._where)


class Workspace:
    """Get one from `Sandbox.workspace` or `Workspace.of`. It works after its sandbox has been deleted too."""

    def __init__(self, blocking: AsyncWorkspace) -> None:
        self._async = blocking

    @classmethod
    def of(cls, folder: Path = ".", sandbox: str | None = None, **server: Unpack[Server]) -> "Workspace":
        """The workspace in which a folder lies, as one sandbox has had it: by default the latest."""
        return cls(AsyncWorkspace(api_for(BLOCKING, server), os.path.realpath(folder), sandbox))

    def diff(self, *paths: Path) -> list[HeldChange]:
        """What is held: all, or at these paths."""
        return finish(self._async.diff(*paths))

    def apply(self, *paths: Path) -> WorkspaceResult:
        """Write held changes to the host. A conflict, or a folder of dependencies, must be named."""
        return finish(self._async.apply(*paths))

    def discard(self, *paths: Path) -> WorkspaceResult:
        """Drop held changes. The sandbox gets the host's version."""
        return finish(self._async.discard(*paths))

    def undo(self) -> WorkspaceResult:
        """Take back all that the sandbox wrote, but for what has been changed since. A second call takes this back."""
        return finish(self._async.undo())

    def log(self) -> list[dict[str, Any]]:
        """What `stockade workspace log --json` prints."""
        return finish(self._async.log())


def _texts(paths: Sequence[Path]) -> list[str]:
    """In the form in which they are shown, which can hold any name."""
    return [printable(os.fsencode(each).decode(errors="backslashreplace")) for each in paths]
