"""Opens the server's TCP listeners at the addresses that its variables set."""

import contextlib
import socket

from stockade.model.errors import InvalidInput
from stockade.net.listening import listen
from stockade.policy.hosts import join_port
from stockade.server.store.store import Store

_PROXY_PORT = "proxy-port"


def listen_as_set(variable: str, host: str, port: int) -> socket.socket:
    try:
        return listen(host, port)
    except OSError as error:
        raise InvalidInput(
            f"{variable}: cannot listen on {join_port(host, port)}: {error.strerror}; choose another"
        ) from None


def proxy_listener(chosen: tuple[str, int] | None, store: Store) -> socket.socket:
    """By default on the port that it had before, so that proxy URLs outlast a restart."""
    if chosen is not None:
        return listen_as_set("STOCKADE_GATEWAY_LISTEN", *chosen)
    if earlier := store.setting(_PROXY_PORT):
        with contextlib.suppress(OSError):
            return listen("127.0.0.1", int(earlier))
    listener = listen("127.0.0.1", 0)
    store.set_setting(_PROXY_PORT, str(listener.getsockname()[1]))
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return join_port(socket.gethostname() if host in ("0.0.0.0", "::") else host, port)
