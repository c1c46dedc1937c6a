"""The SDK's sandbox."""

import builtins
import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from stockade.client import copying, creation, options, trail
from stockade.client.api import Api, Query, path
from stockade.client.execution import ExecResult, Execution
from stockade.client.lease import Lease
from stockade.client.options import Options, Path, PolicySource
from stockade.model import limits
from stockade.model.errors import FileTooLarge, NotFound


class Server(TypedDict, total=False):
    """In place of STOCKADE_SERVER and STOCKADE_TOKEN."""

    server: str | None
    token: str | None


class CreateOptions(Options, Server, total=False):
    keep: bool  # Outlive this process and the `with` block.


class ExecOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    workdir: str | None  # A relative one starts at the working folder.
    timeout: float | None  # Seconds. Then the command is killed, with all that it started.
    terminal: tuple[int, int] | None  # Rows and columns.


class Sandbox:
    """Get one from `create`, `get` or `list`. Safe to use from several threads."""

    def __init__(self, api: Api, view: dict[str, Any], lease: Lease | None = None) -> None:
        self.name: str = view["name"]
        self.id: str = view["id"]
        self._api, self._lease = api, lease

    @classmethod
    def create(cls, **given: Unpack[CreateOptions]) -> Self:
        """A running sandbox. Unless `keep` is true, it is deleted with the `with` block, or with this process."""
        if unknown := given.keys() - CreateOptions.__annotations__.keys():
            raise TypeError(f"there is no option {min(unknown)}; use {', '.join(CreateOptions.__annotations__)}")
        api = _api(given)
        request = options.creation_request(
            {name: value for name, value in given.items() if name in Options.__annotations__}
        )
        request.pop("rm", None)
        creation.fetch_image(api, request, lambda _: None)
        if given.get("keep"):
            return cls(api, creation.create(api, request))
        lease = Lease(api, patient=True)
        try:
            return cls(api, creation.create(api, {**request, "lease": lease.request}), lease)
        except BaseException:
            lease.release()
            raise

    @classmethod
    def get(cls, name: str, **server: Unpack[Server]) -> Self:
        """An existing sandbox, which no `with` block deletes."""
        api = _api(server)
        return cls(api, api.call("GET", path("sandboxes", name)))

    @classmethod
    def list(cls, labels: Mapping[str, str] | None = None, **server: Unpack[Server]) -> builtins.list[Self]:
        api = _api(server)
        views = api.call("GET", path("sandboxes"), label=[f"{key}={value}" for key, value in (labels or {}).items()])
        return [cls(api, view) for view in views]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lease is not None and not self._lease.is_inherited:
            self.delete()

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
        with self.stream(command, **given) as execution:
            execution.write(stdin)
            execution.close_stdin()
            return execution.wait(max_output)

    def stream(self, command: Sequence[str] | str, **given: Unpack[ExecOptions]) -> Execution:
        """Start a command, with its input left open."""
        request = {name: options.plain(value) for name, value in given.items() if value is not None}
        return Execution(self._api, self.id, {**request, "command": options.argv_of(command), "kill_on_close": True})

    def write_file(self, path: str, content: bytes | str) -> None:
        """A relative path starts at the working folder. Missing folders are made."""
        self._api.open(
            "PUT",
            self._path("file"),
            content.encode() if isinstance(content, str) else bytes(content),
            path=path,
        ).close()

    def read_file(self, path: str, max_bytes: int = 256 * limits.MIB) -> bytes:
        content = bytearray()
        with self._api.open("GET", self._path("file"), path=path) as reply:
            for piece in copying.download(reply):
                content += piece
                if len(content) > max_bytes:
                    raise FileTooLarge(f"{path} is over {max_bytes} bytes; raise max_bytes, or use copy_out")
        return bytes(content)

    def copy_in(self, source: Path, destination: str) -> None:
        """A file or a folder, in constant memory."""
        copying.copy_in(self._api, self.id, os.fspath(source), destination)

    def copy_out(self, source: str, destination: Path) -> None:
        copying.copy_out(self._api, self.id, source, os.fspath(destination))

    def info(self) -> dict[str, Any]:
        """What `stockade sandbox get --json` prints."""
        return dict(self._api.call("GET", self._path()))

    def logs(self) -> bytes:
        with self._api.open("GET", self._path("logs")) as reply:
            return reply.read()

    def url(self, port: int) -> str:
        """Of an exposed port, with its access token."""
        for each in self.info()["ports"]:
            if each["port"] == port and each["url"]:
                return str(each["url"])
        raise NotFound(
            f"{self.name} does not expose port {port} now; create it with ports=[{port}], and keep it running"
        )

    def proxy_url(self) -> str:
        return str(self._api.call("GET", self._path("proxy-url"))["url"])

    def audit(self, *, denied: bool = False, since: str | None = None) -> builtins.list[dict[str, Any]]:
        filters: dict[str, Query] = {
            "sandbox": self.name,
            "sandbox_id": self.id,
            "denied": denied,
            "since": since,
        }
        return [record for page in trail.pages(self._api, filters) for record in page]

    def update(
        self,
        *,
        policy: PolicySource | None = None,
        allow: Sequence[str] = (),
        auto_stop: str | float | None = None,
        auto_delete: str | float | None = None,
    ) -> None:
        """A new `policy` replaces every rule, and `allow` adds rules. In force when this returns."""
        creation.update(
            self._api, self.id, policy, [allow] if isinstance(allow, str) else allow, auto_stop, auto_delete
        )

    def stop(self) -> None:
        self._api.call("POST", self._path("stop"))

    def start(self) -> None:
        self._api.call("POST", self._path("start"))

    def delete(self) -> None:
        """Does nothing if it is gone already."""
        try:
            with contextlib.suppress(NotFound):
                self._api.call("DELETE", self._path())
        finally:
            if self._lease is not None:
                self._lease.release()

    def _path(self, *rest: str) -> str:
        return path("sandboxes", self.id, *rest)


def _api(given: Server) -> Api:
    return Api(lambda text: warnings.warn(f"stockade: {text}", stacklevel=2), given.get("server"), given.get("token"))
