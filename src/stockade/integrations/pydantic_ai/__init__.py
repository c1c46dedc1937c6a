"""A sandbox as a workspace of Pydantic AI: the backend, and the capability that gives one to each run."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Unpack

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.keywords import CreateOptions
from stockade.integrations import by_id, commands
from stockade.integrations.extras import needs_extra
from stockade.integrations.pydantic_ai import files
from stockade.model import limits
from stockade.model.errors import InvalidInput, SandboxEnded

with needs_extra("pydantic-ai"):
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.workspaces import (
        CommandResult,
        FileEntry,
        WorkspaceError,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

__all__ = ["StockadeBackend", "StockadeWorkspace"]

_PROVIDER = "stockade"


class StockadeBackend:
    """A workspace backend for an `AsyncSandbox`, for the sandbox that a `WorkspaceRef` names, or for one that its first
    operation creates with `options`. It neither stops nor deletes it.
    """

    def __init__(
        self,
        box: AsyncSandbox | WorkspaceRef | None = None,
        *,
        max_output: int = limits.RESULT_BYTES,
        **options: Unpack[CreateOptions],
    ) -> None:
        self._options, self._max_output = options, max_output
        self._box: AsyncSandbox | None = None
        self._ref: WorkspaceRef | None = None
        self._opening: asyncio.Task[AsyncSandbox] | None = None
        self._working_dir: str | None = None
        if isinstance(box, AsyncSandbox):
            if options:
                raise TypeError(f"{min(options)} cannot apply to a sandbox that exists; give it to AsyncSandbox.create")
            self._adopt(box)
        elif isinstance(box, WorkspaceRef):
            if box.provider != _PROVIDER:
                raise ValueError(f"the workspace is one of {box.provider!a}; give a ref of {_PROVIDER!a}, or none")
            self._ref = box
        elif box is not None:
            raise TypeError(f"StockadeBackend takes an AsyncSandbox or a WorkspaceRef, not a {type(box).__name__}")

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def sandbox(self) -> AsyncSandbox:
        """The sandbox, which is created or found if this is the first operation."""
        if self._box is not None:
            return self._box
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
        return await asyncio.shield(self._opening)  # The protocol has a creation outlast a cancelled caller.

    async def working_dir(self) -> str:
        if self._working_dir is None:
            result = await self.run("pwd -P", shell=True, timeout=limits.TOOL_SECONDS)
            if result.exit_code != 0:
                raise WorkspaceError(f"the sandbox's working folder cannot be used: {result.stderr.strip()}")
            self._working_dir = result.stdout.removesuffix("\n")
        return self._working_dir

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """The result's `stderr` ends with what was denied, and which limits were met."""
        if isinstance(command, str) != shell:
            raise TypeError("give a string with shell=True, or a list of arguments without it")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError(f"the timeout is {timeout}; give a number of seconds above 0, or None")
        async with self._in_sandbox() as box:
            try:
                result = await commands.run(box, command, self._max_output, env=env, timeout=timeout)
            except InvalidInput as error:
                raise ValueError(str(error)) from None
        output = {"stdout": result.stdout.decode(errors="replace"), "stderr": result.stderr.decode(errors="replace")}
        if result.truncated:
            problem = f"the command printed over {self._max_output} bytes, and was killed; send its output to a file"
            raise WorkspaceOutputLimitError(problem, limit=self._max_output, **output)
        if result.timed_out:
            raise WorkspaceTimeoutError(f"the command ran for over {timeout} seconds, and was killed", **output)
        return CommandResult(exit_code=result.exit_code, **output)

    async def read_bytes(self, path: str) -> bytes:
        async with self._in_sandbox() as box, files.builtin_errors(box, path):
            return await box.read_file(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._in_sandbox() as box, files.builtin_errors(box, path):
            await box.write_file(path, data)

    async def stat(self, path: str) -> FileEntry:
        return await files.through_shell(self).stat(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        return list(await files.through_shell(self).list_dir(path))

    async def make_dir(self, path: str) -> None:
        await files.through_shell(self).make_dir(path)

    async def remove(self, path: str) -> None:
        await files.through_shell(self).remove(path)

    async def exists(self, path: str) -> bool:
        return bool(await files.through_shell(self).exists(path))

    async def realpath(self, path: str) -> str:
        return str(await files.through_shell(self).realpath(path))

    async def move(self, src: str, dst: str) -> None:
        await files.transfer(self, files.MOVE, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        await files.transfer(self, files.COPY, src, dst)

    async def _open(self) -> AsyncSandbox:
        if self._ref is None:
            return self._adopt(await AsyncSandbox.create(**self._options))
        if (box := await by_id.find(self._ref.id, self._options)) is None:
            raise WorkspaceUnavailableError(
                f"there is no sandbox with the id {self._ref.id!a}; run with workspace='new', "
                "and give keep=True if a sandbox is to outlive its process"
            )
        return self._adopt(box)

    def _adopt(self, box: AsyncSandbox) -> AsyncSandbox:
        self._box, self._ref = box, WorkspaceRef(provider=_PROVIDER, id=box.id)
        return box

    @contextlib.asynccontextmanager
    async def _in_sandbox(self) -> AsyncIterator[AsyncSandbox]:
        try:
            yield await self.sandbox()
        except SandboxEnded as error:
            raise WorkspaceUnavailableError(str(error)) from None


class StockadeWorkspace(AbstractCapability):
    """A capability that gives a run a new sandbox with `options`, or the one that its message history names."""

    def __init__(self, *, max_output: int = limits.RESULT_BYTES, **options: Unpack[CreateOptions]) -> None:
        super().__init__()
        self._max_output, self._options = max_output, options

    def get_workspace(self, ctx: Any, *, ref: WorkspaceRef | None) -> StockadeBackend | None:
        if ref is not None and ref.provider != _PROVIDER:
            return None
        return StockadeBackend(ref, max_output=self._max_output, **self._options)
