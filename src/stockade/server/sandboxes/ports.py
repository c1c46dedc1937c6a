"""The server's side of `--port`, used at each start of a sandbox and by `sandbox port`."""

import contextlib
import dataclasses
import secrets
import socket
from collections.abc import Awaitable, Callable

from stockade.model.errors import SandboxFailed
from stockade.model.secret import Secret
from stockade.model.spec import PORT_TOKEN, State
from stockade.net.listening import listen, own_ports
from stockade.policy.hosts import join_port
from stockade.server.data_plane import DataPlane
from stockade.server.registry import Sandbox


class Ports:
    """Gives each exposed port a URL and, on one machine, a listener, which it passes to the proxy."""

    def __init__(self, data_plane: DataPlane, host: str | None, by_name: str | None) -> None:
        """`by_name` is for a cluster: a URL with a * where each port's own label goes."""
        self._data_plane, self._host, self._by_name = data_plane, host, by_name

    async def expose(self, sandbox: Sandbox) -> None:
        """At the same URLs as before, where those are still free."""
        for port in sandbox.stored.spec.ports:
            await self._data_plane.expose(sandbox.stored.id, port, *self._prepare(sandbox, port))

    async def add(self, sandbox: Sandbox, port: int, save: Callable[[Sandbox], Awaitable[None]]) -> None:
        """To a running sandbox, with its lock held. It opens only once it is saved, so its URL outlasts a restart."""
        spec, (token, listener) = sandbox.stored.spec, self._prepare(sandbox, port)
        sandbox.change(spec=dataclasses.replace(spec, ports=(*spec.ports, port)))
        try:
            await save(sandbox)
        except BaseException:
            sandbox.change(spec=spec)
            if listener is not None:
                listener.close()
            raise
        await self._data_plane.expose(sandbox.stored.id, port, token, listener)

    def _prepare(self, sandbox: Sandbox, port: int) -> tuple[Secret, socket.socket | None]:
        listener = None if self._by_name else self._listen(sandbox.stored.port_addresses.get(port))
        if listener is not None:
            sandbox.change(port_addresses={**sandbox.stored.port_addresses, port: listener.getsockname()[:2]})
        return sandbox.secrets.setdefault(_token_key(port), Secret(secrets.token_hex(24).encode())), listener

    def url(self, sandbox: Sandbox, port: int) -> str | None:
        if sandbox.stored.state is not State.RUNNING or (token := sandbox.secrets.get(_token_key(port))) is None:
            return None
        return f"{self._origin(sandbox, port)}/?{PORT_TOKEN}={token.reveal().decode()}"

    def _origin(self, sandbox: Sandbox, port: int) -> str:
        if self._by_name:
            return self._by_name.replace("*", f"{port}-{sandbox.stored.id}").rstrip("/")
        host, number = sandbox.stored.port_addresses[port]
        host = socket.gethostname() if host in ("0.0.0.0", "::") else host
        return f"http://{join_port(host, number)}"

    def _listen(self, earlier: tuple[str, int] | None) -> socket.socket:
        if earlier is not None and (self._host or earlier[0].startswith("127.")) and not own_ports.is_lent(earlier[1]):
            with contextlib.suppress(OSError):
                return listen(self._host or earlier[0], earlier[1])
        # An address of its own, since a browser shares cookies between the ports of one host.
        host = self._host or ".".join(["127", *(str(2 + secrets.randbelow(252)) for _ in range(3))])
        try:
            return listen(host, 0)
        except OSError as error:
            raise SandboxFailed(
                f"cannot listen on {host} for --port: {error.strerror}; check STOCKADE_PORTS_HOST"
            ) from None


def _token_key(port: int) -> str:
    return f"port:{port}"
