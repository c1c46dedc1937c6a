"""One sandbox as a session of the OpenAI Agents SDK, whose base class builds manifests, patches and listings on it."""

import contextlib
import io
import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from stockade.client.async_sandbox import AsyncSandbox
from stockade.integrations import commands
from stockade.integrations.extras import needs_extra
from stockade.integrations.openai_agents import archives
from stockade.integrations.openai_agents.processes import Processes
from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound, StockadeError
from stockade.model.spec import UID, USER, WORKSPACE

with needs_extra("openai-agents"):
    from agents.sandbox import ExecResult, ExposedPortEndpoint, User, errors
    from agents.sandbox.session import BaseSandboxSession, SandboxSessionState
    from agents.sandbox.session.pty_types import PtyExecUpdate
    from agents.sandbox.session.workspace_payloads import coerce_write_payload

# A pipe or a device would keep the caller waiting.
_READ_START = '[ -e "$1" ] || exit 44; [ -f "$1" ] && exec head -c "$2" "$1"'
_ABSENT = 44


class StockadeSessionState(SandboxSessionState):
    """What a run saves of a session. The sandbox's options are no part of it."""

    type: Literal["stockade"] = "stockade"
    sandbox_id: str = ""


class StockadeSession(BaseSandboxSession):
    """Made by `StockadeSandboxClient`. The methods with an underscore are the base class's hooks for a provider."""

    def __init__(
        self,
        box: AsyncSandbox,
        state: StockadeSessionState,
        info: Mapping[str, Any],
        env: Mapping[str, str],
        max_snapshot: int,
        is_new: bool,
    ) -> None:
        self.box, self.state = box, state
        self._env, self._max_snapshot, self._processes = env, max_snapshot, Processes(box)
        self._lasting_folders = [*info["mounts"], *(each["path"] for each in info["volumes"])]
        if info["workspace"]:
            self._lasting_folders += [WORKSPACE, info["workspace"]]
        state.exposed_ports = tuple(each["port"] for each in info["ports"])
        self._note_whether_files_remain(not is_new)

    async def running(self) -> bool:
        return await commands.is_running(self.box)

    async def _ensure_backend_started(self) -> None:
        if not await self.running():
            await self.box.start()
            self._note_whether_files_remain(False)

    async def _prepare_backend_workspace(self) -> None:
        result = await self.box.exec(["mkdir", "-p", self._root], workdir="/", max_output=limits.TOOL_COMPLAINT_BYTES)
        if result.exit_code != 0:
            problem = f"the manifest's root {self._root} cannot be made; use one in /workspace, /home/sandbox or /tmp"
            raise errors.WorkspaceStartError(path=Path(self._root), message=problem)

    async def _shutdown_backend(self) -> None:
        with contextlib.suppress(NotFound):
            await self.box.stop()

    def _note_whether_files_remain(self, remain: bool) -> None:
        self._set_start_state_preserved(remain)
        self.state.workspace_root_ready &= remain

    @property
    def _root(self) -> str:
        return posixpath.normpath(str(self.state.manifest.root))

    # Commands

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _check_user(user)
        return list(super()._prepare_exec_command(*command, shell=shell, user=None))

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        return await self._run(list(map(str, command)), timeout, limits.RESULT_BYTES)

    async def _run(self, argv: Sequence[str], timeout: float | None, max_output: int) -> ExecResult:
        async with _as_transport_error(argv):
            try:
                result = await commands.run(
                    self.box, argv, max_output, env=self._env, workdir=self._root, timeout=timeout
                )
            except InvalidInput as error:
                result = commands.not_started(error)
        if result.truncated:
            problem = f"the command printed over {max_output} bytes, and was killed; send its output to a file"
            raise errors.ExecTransportError(command=argv, message=problem, retryable=False)
        if result.timed_out:
            raise errors.ExecTimeoutError(command=argv, timeout_s=timeout)
        return ExecResult(stdout=result.stdout, stderr=result.stderr, exit_code=result.exit_code)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=user)
        async with _as_transport_error(argv):
            return await self._processes.start(
                argv, tty, yield_time_s, max_output_tokens, env=self._env, workdir=self._root, timeout=timeout
            )

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        async with _as_transport_error(["write_stdin"]):
            return await self._processes.write(session_id, chars, yield_time_s, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._processes.end_all()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            url = urlsplit(await self.box.url(port))
        except StockadeError as error:
            raise errors.ExposedPortUnavailableError(
                port=port, exposed_ports=self.state.exposed_ports, reason="backend_unavailable", cause=error
            ) from error
        tls = url.scheme == "https"
        return ExposedPortEndpoint(host=url.hostname, port=url.port or (443 if tls else 80), tls=tls, query=url.query)

    # Files

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        """By the sandbox's links, where the default would go by the text alone."""
        return Path(await self._validate_remote_path_access(path, for_write=for_write))

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _check_user(user)
        checked = await self._validate_path_access(path)
        try:
            return io.BytesIO(await self.box.read_file(checked.as_posix()))
        except StockadeError as error:
            if isinstance(error, NotFound) and await self.running():
                raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise _explained(errors.WorkspaceArchiveReadError(path=path, cause=error)) from error

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        checked = await self._validate_path_access(path)
        argv = ["/bin/sh", "-c", _READ_START, "sh", checked.as_posix(), str(max_bytes)]
        result = await self._run(argv, limits.TOOL_SECONDS, max(max_bytes, limits.TOOL_COMPLAINT_BYTES))
        if result.exit_code == _ABSENT:
            raise errors.WorkspaceReadNotFoundError(path=path)
        if result.exit_code != 0:
            raise errors.WorkspaceArchiveReadError(path=path)
        return bytes(result.stdout[:max_bytes])

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _check_user(user)
        checked = await self._validate_path_access(path, for_write=True)
        stream = coerce_write_payload(path=path, data=data).stream
        content = b"".join(iter(lambda: stream.read(limits.MIB), b""))
        try:
            await self.box.write_file(checked.as_posix(), content)
        except StockadeError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, message=str(error), cause=error) from error

    # Snapshots

    def _workspace_resume_mount_skip_relpaths(self) -> set[Path]:
        """A resume empties the root before it restores a snapshot. The user's own folders must be spared that."""
        root, folders = Path(self._root), map(Path, self._lasting_folders)
        return {
            each.relative_to(root) if each.is_relative_to(root) else Path(".")
            for each in folders
            if each.is_relative_to(root) or root.is_relative_to(each)
        }

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return Path(".") not in self._workspace_resume_mount_skip_relpaths()

    async def persist_workspace(self) -> io.IOBase:
        left_out = self._persist_workspace_skip_relpaths() | self._workspace_resume_mount_skip_relpaths()
        try:
            return await archives.pack(self.box, self._root, left_out, self._max_snapshot)
        except StockadeError as error:
            raise _explained(errors.WorkspaceArchiveReadError(path=Path(self._root), cause=error)) from error

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = Path(self._root)
        archive = coerce_write_payload(path=root, data=data).stream
        try:
            await archives.unpack(self.box, self._root, self._workspace_resume_mount_skip_relpaths(), archive)
        except StockadeError as error:
            raise errors.WorkspaceArchiveWriteError(path=root, message=str(error), cause=error) from error


def _check_user(user: str | User | None) -> None:
    if (name := getattr(user, "name", user)) not in (None, USER, str(UID)):
        raise InvalidInput(f"a Stockade sandbox has one user, {USER}, and not {name!a}; leave the user out")


def _explained(error: errors.SandboxError) -> errors.SandboxError:
    """For an error that takes no message, and would not name its cause."""
    error.message = f"{error.message}: {error.cause}"
    error.args = (error.message,)
    return error


@contextlib.asynccontextmanager
async def _as_transport_error(argv: Sequence[str]) -> AsyncIterator[None]:
    try:
        yield
    except StockadeError as error:
        raise errors.ExecTransportError(command=argv, message=str(error), cause=error) from error
