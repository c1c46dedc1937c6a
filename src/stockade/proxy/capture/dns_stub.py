"""The DNS server that a sandbox sees. It forwards no query: it judges the name, and then makes a lookup of its own."""

import asyncio
import logging
import socket
from collections.abc import Callable

from stockade.audit.sink import AuditUnavailable
from stockade.linux.capture_listeners import readable
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.record import Event, Kind
from stockade.net.deadlines import within
from stockade.net.link import Link
from stockade.policy.decision import Decision
from stockade.policy.hosts import Host
from stockade.policy.patterns import is_tunnel
from stockade.proxy.capture.names import AddressNames
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import NoSuchName, Refused, Unreachable
from stockade.proxy.egress.openings import refusal_of
from stockade.proxy.egress.resolver import Address
from stockade.proxy.egress.verdicts import event_of, with_failure
from stockade.wire import dns_messages
from stockade.wire.dns_messages import Outcome, Question
from stockade.wire.events import Broken

log = logging.getLogger(__name__)

Remember = Callable[[Host, list[Address]], None]


class DnsStub:
    """Answers one sandbox's DNS queries, over UDP and TCP."""

    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self.names = AddressNames()
        self._waiting = 0

    def has_room(self) -> bool:
        """For one more query to wait. Records the denial if not."""
        if self._waiting >= limits.LOOKUPS_WAITING:
            self._deny(refusal_of(Broken(f"over {limits.LOOKUPS_WAITING} lookups are waiting", True)))
        return self._waiting < limits.LOOKUPS_WAITING

    async def answer(self, query: bytes, names: Remember | None = None) -> bytes | None:
        """`names` is told what each address in the answer stands for."""
        self._waiting += 1
        try:
            return await self._answer(query, names)
        finally:
            self._waiting -= 1

    async def _answer(self, query: bytes, names: Remember | None) -> bytes | None:
        question = dns_messages.parse(query)
        if isinstance(question, Broken):
            self._deny(refusal_of(question))
            return dns_messages.format_error(query)
        try:
            host = Host.parse(question.name)
        except InvalidInput as error:
            self._deny(refusal_of(Broken(str(error))))
            return dns_messages.answer(question, Outcome.NO_SUCH_NAME)
        try:
            addresses = await self._addresses(question, host)
            if names is not None:
                names(host, addresses)
            return dns_messages.answer(question, Outcome.FOUND, addresses)
        except Refused as refused:
            self._deny(refused.decision, host)
            return dns_messages.answer(question, Outcome.NO_SUCH_NAME)
        except NoSuchName:
            return dns_messages.answer(question, Outcome.NO_SUCH_NAME)
        except (Unreachable, AuditUnavailable):
            return dns_messages.answer(question, Outcome.FAILED)

    async def _addresses(self, question: Question, host: Host) -> list[Address]:
        decision = self._egress.decide(host, None)
        if not decision.allowed:
            raise Refused(decision)
        self._egress.audit.allow(_lookup_event(decision, host))
        if question.ip_version is None:
            return []  # TXT and the like would be a channel; HTTPS records would steer clients to QUIC or ECH.
        try:
            found = () if decision.may_ask else await self._egress.resolve(host, None)
        except Unreachable as failure:
            self._egress.audit.allow(with_failure(_lookup_event(decision, host), failure))
            raise
        # Where the bytes will not name the host, or its address is not for the agent, the address has to.
        if not found or is_tunnel(host) or self._egress.policy.takes_any_bytes(host):
            found = (self.names.synthetic(host),)
        addresses = [each for each in found if each.version == question.ip_version][: limits.DNS_ANSWER_ADDRESSES]
        for address in addresses:
            self.names.remember(host, address)
        return addresses

    def _deny(self, decision: Decision, host: Host | None = None) -> None:
        self._egress.audit.deny(_lookup_event(decision, host))

    async def serve_datagrams(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as answering:
            while True:
                await asyncio.sleep(self._egress.audit.backoff())
                try:
                    query, sender = listener.recvfrom(limits.DNS_QUERY_BYTES + 1)
                except OSError:
                    await readable(listener)
                    continue
                if self.has_room():
                    answering.create_task(self._answer_datagram(listener, query, sender))

    async def _answer_datagram(self, listener: socket.socket, query: bytes, sender: tuple[str, int]) -> None:
        try:
            if reply := await self.answer(query):
                listener.sendto(reply, sender)
        except OSError:
            pass  # A lost datagram: the client asks again.
        except Exception:  # The query's outer edge.
            log.exception("a DNS query failed")

    async def serve_stream(self, client: Link) -> None:
        """RFC 7766: each message follows its length."""
        for _ in range(limits.DNS_QUERIES_PER_CONNECTION):
            try:
                async with within(self._egress.connections.opening_seconds):
                    query = await client.peek(_framed)
            except TimeoutError:
                query = None
            if query is None:
                if client.backlog:
                    self._deny(refusal_of(Broken("a DNS query did not arrive whole in time", True)))
                break
            client.skip(2 + len(query))
            if (reply := await self.answer(query)) is None:
                break
            client.write(len(reply).to_bytes(2) + reply)
            await asyncio.sleep(self._egress.audit.backoff())
        client.close()


def _lookup_event(decision: Decision, host: Host | None) -> Event:
    return event_of(decision, None)._replace(kind=Kind.DNS, host=host.text if host else None, transport=None)


def _framed(data: bytes) -> bytes | None:
    end = 2 + int.from_bytes(data[:2])
    return data[2:end] if len(data) >= end else None
