"""All the sandboxes whose traffic one process carries: a worker on one machine, a gateway on a cluster."""

import asyncio
import hmac
import logging
import resource
from collections import deque
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor

from stockade.dial.connections import Capacity
from stockade.dial.resolver import Address
from stockade.gateway.forward_proxy import ForwardProxy
from stockade.gateway.gateway import Gateway
from stockade.gateway.origins import PoolKey, Trust
from stockade.model import limits
from stockade.model.record import Subject
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.grant import Grant
from stockade.processes.served import Keeper, Served, Shared
from stockade.processes.tidying import Tidying
from stockade.server.data_plane import Form
from stockade.store.spool_writer import Spool, SpoolSink
from stockade.wire.events import Request

_LOOKUP_THREADS = 128
_LAST_WORDS_SECONDS = 0.1  # For the request that met a full disk to get its 503.


class Serving:
    def __init__(
        self, keeper: Keeper, spool: int, roots: str, proxy: CorporateProxy | None, own: Container[Address]
    ) -> None:
        self.sandboxes: dict[str, Served] = {}
        self.lately_revoked: deque[str] = deque(maxlen=limits.NAMES_REMEMBERED)
        self._tidying = Tidying()
        self._spool = Spool(spool, self._trail_failed)
        self.anonymous = SpoolSink(self._spool, Subject())
        # The last third is for listeners, files and assured connections.
        self.capacity = Capacity(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 2 // 3)
        threads = ThreadPoolExecutor(_LOOKUP_THREADS)
        self._shared = Shared(keeper, self._spool, self.capacity, threads, Trust.of(roots), proxy, own)
        self.forward_proxy = ForwardProxy(self._gateway_of, self.anonymous, self.capacity)

    def grant(self, grant: Grant) -> None:
        if grant.id in self.sandboxes:
            self.sandboxes[grant.id].apply(grant)
        else:
            self.sandboxes[grant.id] = Served(grant, self._shared)

    async def post(self, grant_id: str, form: Form) -> tuple[int, str, bool]:
        headers = [
            (b"Content-Type", b"application/x-www-form-urlencoded"),
            (b"Accept", b"application/json"),
            (b"User-Agent", b"stockade"),
        ]
        headers += [(b"Authorization", form.authorization.reveal())] if form.authorization else []
        request = Request("POST", form.authority, form.path, form.query, headers)
        return await self.sandboxes[grant_id].gateway.post(PoolKey(form.target, form.tls), request, form.body.reveal())

    def revoke(self, sandbox_id: str) -> None:
        if served := self.sandboxes.pop(sandbox_id, None):
            served.close()
            self.lately_revoked.append(sandbox_id)
            self._tidying.soon()

    def halt(self, halted: bool) -> None:
        if halted != self._shared.halted:
            self._shared.halted = halted
            for served in self.sandboxes.values():
                served.apply(served.grant)

    def flush(self) -> str | None:
        """Why records cannot be written, if that is so."""
        for sink in list(self._spool.folding):
            sink.flush()
        self._spool.flush()
        return self._spool.failure

    def authenticate(self, user: bytes, password: bytes) -> Served | None:
        served = self.sandboxes.get(user.decode("latin-1"))
        if served is None or not hmac.compare_digest(password, served.grant.identity.proxy_password.reveal()):
            return None
        return served

    def _gateway_of(self, user: bytes, password: bytes) -> Gateway | None:
        return served.gateway if (served := self.authenticate(user, password)) else None

    def _trail_failed(self) -> None:
        """Invariant 2: connections that were recorded earlier stop too."""

        def cut() -> None:
            for served in self.sandboxes.values():
                served.cut()

        logging.error("the audit trail cannot be written (%s), so egress has stopped", self._spool.failure)
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, cut)
