"""The file operations of `StockadeBackend` that the SDK has no call for, and the errors that Pydantic AI expects."""

import contextlib
import errno
import os
import posixpath
from collections.abc import AsyncIterator, Sequence
from typing import Any

from stockade.client.async_sandbox import AsyncSandbox
from stockade.integrations import commands
from stockade.integrations.extras import needs_extra
from stockade.model import limits
from stockade.model.errors import FileTooLarge, Forbidden, InvalidInput, IsAFolder, NotFound

with needs_extra("pydantic-ai"):
    from pydantic_ai.workspaces import CommandResult, Workspace, WorkspaceBackend, WorkspaceError, WorkspaceRef

# $1 becomes $2, whose folder is $3. $4 is a free name in that folder, so that a copy takes its place at once.
MOVE = 'mkdir -p "$3" && mv -f "$1" "$2"'
COPY = 'mkdir -p "$3" && cp -RPp "$1" "$4" && mv -f "$4" "$2" || { rm -rf "$4"; exit 1; }'

_ERRNOS: dict[type[Exception], int] = {NotFound: errno.ENOENT, Forbidden: errno.EACCES, IsAFolder: errno.EISDIR}
# By the words in which a tool gives them. `mkdir -p` says "File exists" of a file where a folder is needed.
_CAUSES = {
    "No such file or directory": errno.ENOENT,
    "Not a directory": errno.ENOTDIR,
    "File exists": errno.ENOTDIR,
    "Permission denied": errno.EACCES,
    "Read-only file system": errno.EACCES,
    "No space left on device": errno.ENOSPC,
}


def through_shell(backend: WorkspaceBackend) -> Workspace:
    """For one operation. Pydantic AI has shell scripts for a backend that offers commands alone."""
    return Workspace(_BoundedCommands(backend))


async def transfer(backend: WorkspaceBackend, script: str, source: str, destination: str) -> None:
    folder = posixpath.dirname(destination)
    staged = posixpath.join(folder, f".stockade-{os.urandom(8).hex()}")
    result = await backend.run(
        ["/bin/sh", "-c", script, "sh", source, destination, folder, staged], env={"LC_ALL": "C"}
    )
    if result.exit_code != 0:
        said = result.stderr[: limits.TOOL_COMPLAINT_BYTES].partition("\n")[0]
        raise _os_error(said or f"it ended with status {result.exit_code}", source)


@contextlib.asynccontextmanager
async def builtin_errors(box: AsyncSandbox, path: str) -> AsyncIterator[None]:
    """Around the SDK's `read_file` and `write_file`."""
    try:
        yield
    except FileTooLarge:
        raise OSError(errno.EFBIG, "the file is too large to read at once; use a command such as head", path) from None
    except (NotFound, Forbidden, InvalidInput) as error:
        await commands.check_running(box)
        if number := _ERRNOS.get(type(error)):
            raise OSError(number, str(error), path) from None  # Python picks the subclass.
        raise _os_error(str(error), path) from None


def _os_error(said: str, path: str) -> OSError:
    """The cause follows the last colon. What comes before it names a path, which may hold any words."""
    cause = said.rpartition(": ")[2].partition(";")[0]
    return OSError(_CAUSES.get(cause, errno.EIO), said, path)


class _BoundedCommands:
    """A backend's commands without its files. The scripts read on for as long as the sandbox says that there is more,
    so their output is counted here.
    """

    def __init__(self, backend: WorkspaceBackend) -> None:
        self._backend, self._printed = backend, 0

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._backend.ref

    async def working_dir(self) -> str:
        return str(await self._backend.working_dir())

    async def run(self, command: str | Sequence[str], **options: Any) -> CommandResult:
        result = await self._backend.run(command, **options | {"timeout": limits.TOOL_SECONDS})
        self._printed += len(result.stdout)
        if self._printed > limits.PYDANTIC_AI_LISTING_BYTES:
            raise WorkspaceError(f"the listing is over {limits.PYDANTIC_AI_LISTING_BYTES} bytes; use find with head")
        return result
