"""The core of a proxy process, the same in a worker on one machine and in a gateway on a cluster."""

import asyncio
import hmac
import logging
import pickle
import resource
from collections import deque
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor

from stockade.audit.spool_writer import Spool, SpoolSink
from stockade.linux.memory_trim import MemoryTrimmer
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.grant import Grant
from stockade.policy.renewal import RenewalRequest
from stockade.proxy.capture.forward_proxy import ForwardProxy
from stockade.proxy.egress.connections import Capacity
from stockade.proxy.egress.resolver import Address
from stockade.proxy.http.interceptor import Interceptor
from stockade.proxy.http.origin_tls import Trust
from stockade.proxy.http.origins import PoolKey
from stockade.proxy.sandbox_proxy import OwningServer, SandboxProxy, Shared
from stockade.wire.events import Request

_LOOKUP_THREADS = 128
_LAST_WORDS_SECONDS = 0.1  # For the request that met a full disk to get its 503.


class ProxyService:
    """Keeps a `SandboxProxy` for each grant, and carries out the server's calls: grant, revoke, halt and flush."""

    def __init__(
        self, server: OwningServer, spool: int, roots: str, proxy: CorporateProxy | None, own: Container[Address]
    ) -> None:
        self.sandboxes: dict[str, SandboxProxy] = {}
        self.dormant: dict[str, Secret] = {}  # The pickled grants of those that have not called here yet.
        self.lately_revoked: deque[str] = deque(maxlen=limits.NAMES_REMEMBERED)
        self._trimmer = MemoryTrimmer()
        self._spool = Spool(spool, self._trail_failed)
        self.anonymous = SpoolSink(self._spool, Subject())
        # The last third is for listeners, files and assured connections.
        self.capacity = Capacity(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 2 // 3)
        threads = ThreadPoolExecutor(_LOOKUP_THREADS)
        self._shared = Shared(server, self._spool, self.capacity, threads, Trust(roots), proxy, own)
        self.forward_proxy = ForwardProxy(self._interceptor_of, self.anonymous, self.capacity)

    def grant(self, grant: Grant) -> None:
        if grant.id in self.sandboxes:
            self.sandboxes[grant.id].apply(grant)
        else:
            self.sandboxes[grant.id] = SandboxProxy(grant, self._shared)

    def grant_for_later(self, sandbox_id: str, pickled: Secret) -> None:
        """A gateway gets every sandbox's grant, and serves few of them."""
        if sandbox_id in self.sandboxes:
            self.grant(pickle.loads(pickled.reveal()))
        else:
            self.dormant[sandbox_id] = pickled

    def find(self, sandbox_id: str) -> SandboxProxy | None:
        if pickled := self.dormant.pop(sandbox_id, None):
            self.grant(pickle.loads(pickled.reveal()))
        return self.sandboxes.get(sandbox_id)

    async def post(self, grant_id: str, renewal: RenewalRequest) -> tuple[int, str, bool]:
        headers = [
            (b"Content-Type", b"application/x-www-form-urlencoded"),
            (b"Accept", b"application/json"),
            (b"User-Agent", b"stockade"),
        ]
        headers += [(b"Authorization", renewal.authorization.reveal())] if renewal.authorization else []
        request = Request("POST", renewal.authority, renewal.path, renewal.query, headers)
        if (sandbox := self.find(grant_id)) is None:
            raise Unavailable("its grant has ended")
        return await sandbox.interceptor.post(PoolKey(renewal.target, renewal.tls), request, renewal.body.reveal())

    def revoke(self, sandbox_id: str) -> None:
        self.lately_revoked.append(sandbox_id)
        self.dormant.pop(sandbox_id, None)
        if sandbox := self.sandboxes.pop(sandbox_id, None):
            sandbox.close()
            self._trimmer.soon()

    def halt(self, halted: bool) -> None:
        if halted != self._shared.halted:
            self._shared.halted = halted
            for sandbox in self.sandboxes.values():
                sandbox.apply(sandbox.grant)

    def flush(self) -> str | None:
        """Why records cannot be written, if that is so."""
        for sink in list(self._spool.folding):
            sink.flush()
        self._spool.flush()
        return self._spool.failure

    def authenticate(self, user: bytes, password: bytes) -> SandboxProxy | None:
        sandbox = self.find(user.decode("latin-1"))
        if sandbox is None or not hmac.compare_digest(password, sandbox.grant.identity.proxy_password.reveal()):
            return None
        return sandbox

    def _interceptor_of(self, user: bytes, password: bytes) -> Interceptor | None:
        return sandbox.interceptor if (sandbox := self.authenticate(user, password)) else None

    def _trail_failed(self) -> None:
        """Invariant 2: connections that were recorded earlier stop too."""

        def cut() -> None:
            for sandbox in self.sandboxes.values():
                sandbox.cut()

        logging.error("the audit trail cannot be written (%s), so egress has stopped", self._spool.failure)
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, cut)
