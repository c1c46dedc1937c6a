"""`Sandbox`, the SDK's blocking class. Each method runs that of `AsyncSandbox` to its end, with no event loop."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from stockade.client import async_sandbox
from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.execution import ExecResult, Execution
from stockade.client.keywords import CreateOptions, ExecOptions, Server
from stockade.client.waiting import BLOCKING, finish
from stockade.client.workspace import Workspace
from stockade.model import limits
from stockade.model.options import Path, PolicySource


class Sandbox:
    """A handle on one sandbox, from `create`, `get` or `list`. Safe to use from several threads."""

    def __init__(self, blocking: AsyncSandbox) -> None:
        self.name: str = blocking.name
        self.id: str = blocking.id
        self._async = blocking

    @classmethod
    def create(cls, **given: Unpack[CreateOptions]) -> Self:
        """A running sandbox. Unless `keep` is true, it is deleted with the `with` block, or with this process."""
        return cls(finish(AsyncSandbox._create(BLOCKING, given)))

    @classmethod
    def get(cls, name: str, **server: Unpack[Server]) -> Self:
        """An existing sandbox, which no `with` block deletes."""
        return cls(finish(AsyncSandbox._get(BLOCKING, name, server)))

    @classmethod
    def list(cls, labels: Mapping[str, str] | None = None, **server: Unpack[Server]) -> builtins.list[Self]:
        return [cls(each) for each in finish(AsyncSandbox._list(BLOCKING, labels, server))]

    @property
    def workspace(self) -> Workspace:
        """What it has changed in its workspace: diff, apply, discard and undo."""
        return Workspace(self._async.workspace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        finish(self._async.__aexit__())

    def __repr__(self) -> str:
        return f"<Sandbox {self.name}>"

    def exec(
        self,
        command: Sequence[str] | str,
        *,
        stdin: bytes | str = b"",
        max_output: int = limits.RESULT_BYTES,
        **given: Unpack[ExecOptions],
    ) -> ExecResult:
        """Run a command to its end. A string is a shell's script. A failing command raises nothing."""
        return finish(self._async.exec(command, stdin=stdin, max_output=max_output, **given))

    def stream(self, command: Sequence[str] | str, **given: Unpack[ExecOptions]) -> Execution:
        """Start a command, with its input left open."""
        request = async_sandbox.exec_request(command, given)
        return Execution(self._async._api, self.id, request, None, self._async._host_side)

    def write_file(self, path: str, content: bytes | str) -> None:
        """A relative path starts at the working folder. Missing folders are made."""
        finish(self._async.write_file(path, content))

    def read_file(self, path: str, max_bytes: int = 256 * limits.MIB) -> bytes:
        return finish(self._async.read_file(path, max_bytes))

    def copy_in(self, source: Path, destination: str) -> None:
        """A file or a folder, in constant memory."""
        finish(self._async.copy_in(source, destination))

    def copy_out(self, source: str, destination: Path) -> None:
        finish(self._async.copy_out(source, destination))

    def info(self) -> dict[str, Any]:
        """What `stockade sandbox get --json` prints."""
        return finish(self._async.info())

    def logs(self) -> bytes:
        return finish(self._async.logs())

    def url(self, port: int) -> str:
        """Of an exposed port, with its access token."""
        return finish(self._async.url(port))

    def expose(self, port: int) -> str:
        """Expose one more port while it runs. Returns its URL, which is the same each time."""
        return finish(self._async.expose(port))

    def proxy_url(self) -> str:
        return finish(self._async.proxy_url())

    def audit(self, *, denied: bool = False, since: str | None = None) -> builtins.list[dict[str, Any]]:
        return finish(self._async.audit(denied=denied, since=since))

    def update(
        self,
        *,
        policy: PolicySource | None = None,
        allow: Sequence[str] = (),
        auto_stop: str | float | None = None,
        auto_delete: str | float | None = None,
        budget: str | int | None = None,
    ) -> None:
        """A new `policy` replaces every rule, and `allow` adds rules. In force when this returns."""
        finish(
            self._async.update(policy=policy, allow=allow, auto_stop=auto_stop, auto_delete=auto_delete, budget=budget)
        )

    def snapshot(self, name: str | None = None) -> str:
        """Keep its files as they are now, until `delete_snapshot`. Returns the name, for `create(snapshot=)`."""
        return finish(self._async.snapshot(name))

    def fork(self, n: int = 1, *, keep: bool = False) -> builtins.list[Self]:
        """`n` running sandboxes with its options, and its files as they are now. `keep` is as for `create`."""
        return [type(self)(each) for each in finish(self._async.fork(n, keep=keep))]

    @classmethod
    def snapshots(cls, **server: Unpack[Server]) -> builtins.list[dict[str, Any]]:
        """What `stockade snapshot list --json` prints."""
        return finish(AsyncSandbox._snapshots(BLOCKING, server))

    @classmethod
    def delete_snapshot(cls, name: str, **server: Unpack[Server]) -> None:
        """Sandboxes and snapshots that were made from it keep their files."""
        finish(AsyncSandbox._delete_snapshot(BLOCKING, name, server))

    def exceptions(self) -> builtins.list[dict[str, Any]]:
        """The calls that a person has allowed it beyond its rules, and its lasting approvals."""
        return finish(self._async.exceptions())

    def revoke_exception(self, exception_id: str) -> None:
        """Take one of those back. In force when this returns, also for open connections."""
        finish(self._async.revoke_exception(exception_id))

    def stop(self, *, force: bool = False) -> None:
        """`force` gives up the changes to a workspace that a remote server's sandbox has not yet handed over."""
        finish(self._async.stop(force=force))

    def start(self) -> None:
        finish(self._async.start())

    def delete(self, *, force: bool = False) -> None:
        """Does nothing if it is gone already. `force` is as for `stop`."""
        finish(self._async.delete(force=force))


def as_async(box: Sandbox) -> AsyncSandbox:
    """The same sandbox, for an adapter's coroutines. It stays `box` that deletes it."""
    api = box._async._api.using(async_sandbox.in_loop())
    return AsyncSandbox(api, {"name": box.name, "id": box.id}, box._async._host_side)
