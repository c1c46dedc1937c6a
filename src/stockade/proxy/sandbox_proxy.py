"""Assembles the proxy of one sandbox. `ProxyService` has one for each grant."""

import asyncio
import dataclasses
import socket
from collections.abc import Container, Coroutine
from concurrent.futures import Executor
from functools import partial
from typing import Any, Protocol

from stockade.audit.spool_writer import Spool, SpoolSink
from stockade.linux.capture_listeners import Listeners
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.record import Reason
from stockade.model.secret import Secret
from stockade.net.link import Link
from stockade.policy.calls import Question, RequestSummary
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Grant
from stockade.proxy.capture.classifier import Classifier
from stockade.proxy.egress.connections import Capacity, Connections
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import NotRenewed, Refused, Unreachable
from stockade.proxy.egress.meter import Meter
from stockade.proxy.egress.questions import Questions
from stockade.proxy.egress.resolver import Address, Resolver
from stockade.proxy.exposed_ports import ExposedPort
from stockade.proxy.filters.chain import SandboxFilters
from stockade.proxy.http.certificates import LeafCertificates
from stockade.proxy.http.held_body import BodyStorage
from stockade.proxy.http.interceptor import Interceptor
from stockade.proxy.http.origin_tls import Trust

_HALT = "an administrator has cut every sandbox off; `stockade resume` ends that"


class OwningServer(Protocol):
    """The server that runs a sandbox. Each call raises Unavailable."""

    async def connect(self, sandbox_id: str, port: int) -> Link: ...

    async def renew(self, sandbox_id: str, name: str) -> None: ...

    async def ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]: ...

    async def admit(self, sandbox_id: str, admission: object) -> Any:
        """See `Admission`. Cancelling it withdraws the call."""

    async def spend(self, sandbox_id: str, spending: object) -> None: ...

    async def open_file(self) -> int:
        """The descriptor of an empty file with no name, for a body that waits for an answer."""


@dataclasses.dataclass(slots=True)
class Shared:
    """What all the sandboxes of one proxy process have in common."""

    server: OwningServer
    spool: Spool
    capacity: Capacity
    lookup_threads: Executor
    trust: Trust
    proxy: CorporateProxy | None
    own: Container[Address]
    halted: bool = False


class SandboxProxy:
    """One sandbox's classifier, interceptor, egress, exposed ports and audit sink, under its current grant."""

    def __init__(self, grant: Grant, shared: Shared) -> None:
        self.grant, self._shared = grant, shared
        self.audit = audit = SpoolSink(shared.spool, grant.subject)
        outbound = Connections(audit, shared.capacity)
        self._inbound = Connections(audit, shared.capacity, limits.INBOUND_CONNECTIONS)
        # A halt leaves these open: they carry only lookups, and every sidecar would connect again at once.
        self.sidecar_links = Connections(audit, shared.capacity, limits.SIDECAR_LINKS)
        questions = Questions(self._ask)
        resolver = Resolver(shared.lookup_threads)
        meter = Meter(partial(shared.server.admit, grant.id), partial(shared.server.spend, grant.id))
        self._egress = Egress(grant.policy, audit, resolver, shared.own, outbound, questions, meter, shared.proxy)
        certificates = LeafCertificates(grant.identity.ca_certificate, grant.identity.ca_key)
        storage, filters = BodyStorage(self._open_file), SandboxFilters()
        self.interceptor = Interceptor(self._egress, certificates, shared.trust, storage, self._renew, filters.for_host)
        self.classifier = Classifier(self._egress, self.interceptor)
        self.ports: dict[int, ExposedPort] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._renewals: dict[str, asyncio.Task[None]] = {}
        self.apply(grant)

    def apply(self, grant: Grant) -> None:
        self.grant = grant
        self.audit.set_subject(grant.subject)
        self._egress.connections.millicpu, self._egress.meter.budget = grant.millicpu, grant.budget
        self._egress.sandbox_name, self._egress.explains_denials = grant.subject.sandbox, grant.explains_denials
        if self._shared.halted:
            self.interceptor.replace(EffectivePolicy.refusing(Reason.HALTED, _HALT), (), {})
            self.cut()
        else:
            self.interceptor.replace(grant.policy, grant.credentials, grant.tunnels, grant.former)

    def serve_listeners(self, descriptors: list[int]) -> None:
        self._start(self.classifier.run(Listeners.from_descriptors(descriptors)))

    def expose(self, port: int, token: Secret, listener: socket.socket | None = None) -> None:
        async def connect() -> Link:
            try:
                return await self._shared.server.connect(self.grant.id, port)
            except Unavailable as error:
                raise Unreachable(str(error)) from None

        def refusal() -> Decision | None:
            return Decision.refusal(Reason.HALTED, _HALT) if self._shared.halted else None

        self.ports[port] = exposed = ExposedPort(port, token, self.audit, self._inbound, connect, refusal)
        if listener is not None:
            self._start(exposed.run(listener))

    def was_active(self) -> bool:
        """Since the last call."""
        signs = (self.audit.was_used, self._egress.connections.were_used(), self._inbound.were_used())
        self.audit.was_used = False
        return any(signs)

    def cut(self) -> None:
        self._egress.cut()
        self._inbound.cut_all()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.interceptor.close()
        self._inbound.cut_all()
        self.sidecar_links.cut_all()
        self.audit.flush()

    async def _ask(self, question: Question, request: RequestSummary | None) -> tuple[str, str | None]:
        fields = [dataclasses.asdict(question), request and dataclasses.asdict(request)]
        return await self._shared.server.ask(self.grant.id, fields)

    async def _open_file(self) -> int:
        try:
            return await self._shared.server.open_file()
        except (Unavailable, OSError) as error:
            detail = f"there is no file to keep the body in until the answer: {error}"
            raise Refused(Decision.refusal(Reason.LIMIT, detail)) from None

    async def _renew(self, name: str) -> None:
        """The server sends a new grant before it answers. Requests that wait for one credential share a call."""
        if name not in self._renewals:
            self._renewals[name] = asyncio.create_task(self._shared.server.renew(self.grant.id, name))
            self._renewals[name].add_done_callback(
                lambda done: (self._renewals.pop(name), done.cancelled() or done.exception())
            )
        try:
            await asyncio.shield(self._renewals[name])
        except Unavailable as error:
            raise NotRenewed(f"the credential {name} could not be renewed: {error}") from None

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.append(asyncio.create_task(work))
