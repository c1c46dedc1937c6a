"""The entry point of a worker: the proxy process on one machine. It has no root, no database and no key of the
install's.

Usage: python -m stockade.proxy.worker CHANNEL SPOOL, both inherited descriptors.
"""

import asyncio
import gc
import logging
import os
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import uvloop

from stockade.model.secret import Secret
from stockade.net.channel import TO_THE_SERVER
from stockade.net.link import Link, SocketLink
from stockade.net.own_addresses import OwnAddresses
from stockade.net.packet_channel import PacketChannel
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.proxy import preload
from stockade.proxy.capture.forward_proxy import Router
from stockade.proxy.service import ProxyService
from stockade.proxy.unprivileged import become_unprivileged


class Worker:
    """Connects a `ProxyService` to the server that started this process: answers its calls, and makes the proxy's."""

    _service: ProxyService

    def __init__(self, peer: socket.socket, spool: int) -> None:
        self._spool = spool
        self._calls: dict[str, Callable[..., Any]] = {"configure": self.configure}
        self._server = PacketChannel(peer, TO_THE_SERVER, self._calls, self._exit)

    # What the server calls.

    def configure(self, roots: str, proxy: CorporateProxy | None, halted: bool) -> None:
        self._service = ProxyService(self, self._spool, roots, proxy, OwnAddresses())
        self._service.halt(halted)
        self._calls |= {
            name: getattr(self, name) for name in ("route", "serve_listeners", "expose", "active", "settle")
        }
        self._calls["take_connection"] = self._service.forward_proxy.take
        self._calls |= {name: getattr(self._service, name) for name in ("grant", "post", "revoke", "halt", "flush")}

    def route(self, descriptors: list[int]) -> None:
        router = Router(self._hand_over, self._service.anonymous, self._service.capacity)
        self._routing = asyncio.create_task(router.run(_listener(descriptors)))

    def serve_listeners(self, sandbox_id: str, descriptors: list[int]) -> None:
        self._service.sandboxes[sandbox_id].serve_listeners(descriptors)

    def expose(self, sandbox_id: str, port: int, token: Secret, descriptors: list[int]) -> None:
        self._service.sandboxes[sandbox_id].expose(port, token, _listener(descriptors))

    def active(self) -> list[str]:
        return [sandbox_id for sandbox_id, sandbox in self._service.sandboxes.items() if sandbox.was_active()]

    async def settle(self, sandbox_id: str, since: int) -> tuple[str | None, bool]:
        for _ in range(3):  # A client's last bytes, such as a TLS alert, take a few turns to become a denial.
            await asyncio.sleep(0)
        sandbox = self._service.sandboxes.get(sandbox_id)
        return self._service.flush(), sandbox is None or sandbox.audit.no_denial_after >= since

    # OwningServer

    async def connect(self, sandbox_id: str, port: int) -> Link:
        descriptor = await self._server.call_for_descriptor("connect", sandbox_id, port)
        return await SocketLink.of(socket.socket(fileno=descriptor))

    async def open_file(self) -> int:
        return await self._server.call_for_descriptor("open_file")

    async def renew(self, sandbox_id: str, name: str) -> None:
        await self._server.call("renew", sandbox_id, name)

    async def ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]:
        answer, actor = (await self._server.call("ask", sandbox_id, question)).value
        return answer, actor

    async def admit(self, sandbox_id: str, admission: object) -> Any:
        return (await self._server.call("admit", sandbox_id, admission)).value

    async def spend(self, sandbox_id: str, spending: object) -> None:
        await self._server.call("spend", sandbox_id, spending)

    async def _hand_over(self, user: bytes, password: bytes, descriptors: list[int]) -> bool:
        call = self._server.call("hand_over", user.decode("latin-1"), password.hex(), descriptors=descriptors)
        return bool((await call).value)

    def _exit(self) -> NoReturn:
        if "flush" in self._calls:
            self._service.flush()
        os._exit(0)  # Without waiting for threads that are at the resolver.


def _listener(descriptors: list[int]) -> socket.socket:
    listener = socket.socket(fileno=descriptors[0])
    listener.setblocking(False)
    return listener


async def _serve(channel: int, spool: int) -> None:
    preload.preload_imports()
    become_unprivileged()
    gc.freeze()
    gc.set_threshold(20_000)  # A request leaves no cycles behind, so frequent collections would find nothing.
    _worker = Worker(socket.socket(fileno=channel), spool)
    await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s worker %(levelname)s %(message)s")
    uvloop.run(_serve(*map(int, sys.argv[1:])))
