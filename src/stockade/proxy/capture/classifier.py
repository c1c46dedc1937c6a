"""The entry point for a sandbox's captured TCP connections."""

import asyncio
import functools
import socket
from collections.abc import Callable, Sequence
from typing import Protocol

from stockade.linux.capture_listeners import Listeners, original_destination
from stockade.model import limits
from stockade.model.record import Event, Reason, Transport
from stockade.net.link import WholeLink
from stockade.net.relay import relay
from stockade.policy import host_ports
from stockade.policy.decision import Decision
from stockade.policy.hosts import Host, Target
from stockade.proxy.capture.dns_stub import DnsStub
from stockade.proxy.egress.connections import Serve
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import Refused, Unreachable
from stockade.proxy.egress.openings import named_host, read_opening
from stockade.proxy.egress.questions import Approvals, approved
from stockade.proxy.egress.resolver import Address
from stockade.proxy.egress.verdicts import event_of, failure_reply, refuse, reply_and_close, with_failure
from stockade.wire.client_hello import INTERNAL_ERROR_ALERT
from stockade.wire.opening import Opening, Unknown

# Behind bytes that stay unread, a client's leaving would not be seen.
_SENT_TOO_MUCH = Decision.refusal(
    Reason.LIMIT, f"the client sent over {limits.ASKED_CONNECTION_BYTES} bytes before there was an answer"
)


class Upstream(Protocol):
    """Where connections go that are to be intercepted: the sandbox's `Interceptor`. Their first
    bytes are still unread.
    """

    async def carry(self, client: WholeLink, target: Target) -> None: ...


class Classifier:
    """Finds each connection's host and protocol, judges it, and then refuses, intercepts or relays it."""

    def __init__(self, egress: Egress, upstream: Upstream) -> None:
        self._egress, self._upstream = egress, upstream
        self.stub = DnsStub(egress)

    async def run(self, families: Sequence[Listeners]) -> None:
        """Serve until cancelled, then close the listeners."""
        connections = self._egress.connections
        try:
            async with asyncio.TaskGroup() as group:
                for listeners in families:
                    group.create_task(connections.accept(listeners.tcp, self._server_for))
                    group.create_task(connections.accept(listeners.dns_tcp, lambda _: self.stub.serve_stream))
                    group.create_task(self.stub.serve_datagrams(listeners.dns_udp))
        finally:
            for listeners in families:
                listeners.close()

    def _server_for(self, accepted: socket.socket) -> Serve:
        address, port = original_destination(accepted)
        is_the_hosts = address in host_ports.ADDRESSES and self._egress.is_host_port(host_ports.LOCALHOST, port)
        name = host_ports.LOCALHOST if is_the_hosts else self.stub.names.name_of(address)
        return functools.partial(self.serve, address, port, name)

    async def serve(self, address: Address, port: int, name: Host | None, client: WholeLink) -> None:
        """`name` is the one that the stub resolved to this address, if any."""
        # Invariant 3: the address that the agent chose counts only when nothing names a host.
        as_address = Target(Host.of(address), port)
        target = Target(name or as_address.host, port)
        opening: Opening | None = Unknown()
        try:
            for candidate in (target, as_address):
                if (decision := self._egress.decide(candidate.host, port)).any_bytes:  # The server may speak first.
                    target = candidate
                    return await self._carry_direct(client, Unknown(), target, decision)
            if (opening := await read_opening(client, self._egress.connections.opening_seconds)) is None:
                return client.close()
            target = Target(named_host(opening, port) or target.host, port)
            decision = self._egress.decide(target.host, port)
            if self._egress.explains(decision):
                return await self._upstream.carry(client, target)
            if not decision.allowed:
                raise Refused(decision)
            if decision.transport is Transport.DIRECT:
                await self._carry_direct(client, opening, target, decision)
            else:
                await self._upstream.carry(client, target)
        except Refused as refused:
            refuse(
                client, self._egress.audit, opening or Unknown(), target, refused.decision, self._egress.sandbox_name
            )

    async def _carry_direct(self, client: WholeLink, opening: Opening, target: Target, decision: Decision) -> None:
        approvals: Approvals = {}
        judge = functools.partial(self._judge_direct, target, isinstance(opening, Unknown))
        if decision.questions:
            await self._hold(client, judge, approvals)
            decision = approved(judge(), approvals)
        if decision.rates:  # Its requests cannot be seen, so the connection counts.
            await self._egress.meter.take(decision)
            decision = approved(judge(), approvals)
        if not decision.allowed:
            raise Refused(decision)
        self._egress.audit.allow(event_of(decision, target))
        try:
            origin, addresses = await self._egress.connect(target)
        except Unreachable as failure:
            self._egress.audit.allow(with_failure(event_of(decision, target), failure))
            return reply_and_close(client, opening, failure_reply(failure), INTERNAL_ERROR_ALERT)
        objection = functools.partial(_objection, target, functools.partial(judge, addresses), approvals)
        if denial := objection():
            self._egress.audit.deny(denial)
            origin.abort()
            return client.abort()
        self._egress.connections.watch(client, objection)
        relay(client, origin)

    async def _hold(self, client: WholeLink, judge: Callable[[], Decision], approvals: Approvals) -> None:
        """Until the answer, or until the client closes its side, which cannot be told from its leaving."""
        answered = asyncio.create_task(self._egress.questions.settle(judge, approvals))
        read = asyncio.create_task(client.peek(lambda data: len(data) > limits.ASKED_CONNECTION_BYTES or None))
        try:
            await asyncio.wait([answered, read], return_when=asyncio.FIRST_COMPLETED)
            if answered.done():
                return answered.result()
            raise Refused(_SENT_TOO_MUCH if read.result() else self._egress.questions.on_leaving(answered))
        finally:
            answered.cancel()
            read.cancel()

    def _judge_direct(self, target: Target, is_unread: bool, addresses: Sequence[Address] = ()) -> Decision:
        decision = self._egress.decide(target.host, target.port, addresses)
        if decision.allowed and (decision.transport is not Transport.DIRECT or (is_unread and not decision.any_bytes)):
            return Decision.refusal(Reason.RULE, f"{target} now has a stricter transport")
        return decision


def _objection(target: Target, judge: Callable[[], Decision], approvals: Approvals) -> Event | None:
    decision = approved(judge(), approvals)
    return None if decision.allowed else event_of(decision, target)
