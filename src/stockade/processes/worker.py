"""A worker: the process that parses sandboxes' bytes. It has no root, no database and no key of the install's.

Usage: python -m stockade.processes.worker CHANNEL SPOOL, both inherited descriptors.
"""

import asyncio
import ctypes
import gc
import hmac
import json
import logging
import os
import pickle
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import uvloop

from stockade.dial.connections import Capacity
from stockade.gateway.forward_proxy import ForwardProxy
from stockade.gateway.gateway import Gateway
from stockade.gateway.origins import Trust, Way
from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.grant import Grant
from stockade.processes import rehearsal
from stockade.processes.channel import Channel, Codec
from stockade.processes.served import Served, Shared
from stockade.server.data_plane import Form
from stockade.store.spool_writer import Spool, SpoolSink
from stockade.wire.events import Request

_NOBODY = 65534
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_LOOKUP_THREADS = 128
_LAST_WORDS_SECONDS = 0.1  # For the request that met a full disk to get its 503.


class Worker:
    _shared: Shared

    def __init__(self, peer: socket.socket, spool: int) -> None:
        calls = "configure proxy grant supervise expose post revoke halt flush active".split()
        codec = Codec(lambda message: json.dumps(message).encode(), pickle.loads)
        self._server = Channel(peer, codec, {name: getattr(self, name) for name in calls}, self._exit)
        self._spool = Spool(spool, self._trail_failed)
        self._anonymous = SpoolSink(self._spool, Subject())
        self._sandboxes: dict[str, Served] = {}

    # What the server calls.

    def configure(self, roots: str, proxy: CorporateProxy | None, halted: bool) -> None:
        # A connection has a socket on each side, and the last third is for listeners and assured connections.
        capacity = Capacity(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3)
        threads = ThreadPoolExecutor(_LOOKUP_THREADS)
        self._shared = Shared(self._server, self._spool, capacity, threads, Trust.of(roots), proxy, halted)

    def proxy(self, descriptors: list[int]) -> None:
        proxy = ForwardProxy(self._authenticate, self._anonymous, self._shared.capacity)
        self._proxy = asyncio.create_task(proxy.run(_listener(descriptors)))

    def grant(self, grant: Grant) -> None:
        if grant.id in self._sandboxes:
            self._sandboxes[grant.id].apply(grant)
        else:
            self._sandboxes[grant.id] = Served(grant, self._shared)

    def supervise(self, sandbox_id: str, descriptors: list[int]) -> None:
        self._sandboxes[sandbox_id].supervise(descriptors)

    def expose(self, sandbox_id: str, port: int, token: Secret, descriptors: list[int]) -> None:
        self._sandboxes[sandbox_id].expose(port, token, _listener(descriptors))

    async def post(self, grant_id: str, form: Form) -> tuple[int, str, bool]:
        headers = [
            (b"Content-Type", b"application/x-www-form-urlencoded"),
            (b"Accept", b"application/json"),
            (b"User-Agent", b"stockade"),
        ]
        headers += [(b"Authorization", form.authorization.reveal())] if form.authorization else []
        request = Request("POST", form.authority, form.path, form.query, headers)
        return await self._sandboxes[grant_id].gateway.post(Way(form.target, form.tls), request, form.body.reveal())

    def revoke(self, sandbox_id: str) -> None:
        if served := self._sandboxes.pop(sandbox_id, None):
            served.close()

    def halt(self, halted: bool) -> None:
        self._shared.halted = halted
        for served in self._sandboxes.values():
            served.apply(served.grant)

    def flush(self) -> str | None:
        """Why records cannot be written, if that is so."""
        for audit in (self._anonymous, *(served.audit for served in self._sandboxes.values())):
            audit.flush()
        self._spool.flush()
        return self._spool.failure

    def active(self) -> list[str]:
        return [sandbox_id for sandbox_id, served in self._sandboxes.items() if served.was_active()]

    def _authenticate(self, user: bytes, password: bytes) -> Gateway | None:
        served = self._sandboxes.get(user.decode("latin-1"))
        if served is None or not hmac.compare_digest(password, served.grant.identity.proxy_password.reveal()):
            return None
        return served.gateway

    def _trail_failed(self) -> None:
        """Invariant 2: connections that were recorded earlier stop too."""

        def cut() -> None:
            for served in self._sandboxes.values():
                served.cut()

        logging.error("the audit trail cannot be written (%s), so egress has stopped", self._spool.failure)
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, cut)

    def _exit(self) -> NoReturn:
        self.flush()
        os._exit(0)  # Without waiting for threads that are at the resolver.


def _listener(descriptors: list[int]) -> socket.socket:
    listener = socket.socket(fileno=descriptors[0])
    listener.setblocking(False)
    return listener


def _drop_root() -> None:
    os.setgroups([])
    os.setgid(_NOBODY)
    os.setuid(_NOBODY)
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    for option, value in (
        (_PR_SET_NO_NEW_PRIVS, 1),
        (_PR_SET_DUMPABLE, 0),
        (_PR_SET_PDEATHSIG, signal.SIGKILL),
    ):
        if prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
            raise OSError(ctypes.get_errno(), "prctl failed")


async def _serve(channel: int, spool: int) -> None:
    rehearsal.rehearse()
    _drop_root()
    gc.freeze()
    gc.set_threshold(20_000)  # A request leaves no cycles behind, so frequent collections would find nothing.
    _worker = Worker(socket.socket(fileno=channel), spool)
    await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s worker %(levelname)s %(message)s")
    uvloop.run(_serve(*map(int, sys.argv[1:])))
