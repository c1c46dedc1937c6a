"""The DNS server that a sandbox sees. It forwards no query: it judges the name, and then makes a lookup of its own."""

import asyncio
import ipaddress
import logging
import re
import socket
from collections.abc import Callable

from stockade.audit.sink import AuditUnavailable
from stockade.linux.capture_listeners import readable
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.record import Event, Kind, Reason
from stockade.net.deadlines import within
from stockade.net.link import Link
from stockade.policy import guard
from stockade.policy.decision import Decision
from stockade.policy.hosts import Host
from stockade.policy.patterns import is_tunnel
from stockade.proxy.capture.names import AddressNames
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import NoSuchName, Refused, Unreachable
from stockade.proxy.egress.openings import refusal_of
from stockade.proxy.egress.other_records import Records
from stockade.proxy.egress.resolver import Address
from stockade.proxy.egress.verdicts import event_of, with_failure
from stockade.wire import dns_messages
from stockade.wire.dns_messages import Outcome, Question
from stockade.wire.events import Broken

log = logging.getLogger(__name__)

Remember = Callable[[Host, list[Address]], None]

_LOOPBACK = tuple(map(ipaddress.ip_address, ("127.0.0.1", "::1")))
# RFC 2782. A fixed list, so that no text of the agent's own reaches a name server beside an allowed name.
_SERVICE = re.compile(
    r"_(?:mongodb|ldaps?|kerberos|kpasswd|gc|xmpps?-client|matrix(?:-fed)?|sips?|https?|grpclb|etcd-client(?:-ssl)?"
    r"|imaps?|pop3s?|submissions?|caldavs?|carddavs?|couchbases?|autodiscover|minecraft|pgpkey-https?)\._tcp\.(.+)"
)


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

    async def answer(self, query: bytes, names: Remember | None = None, in_datagram: bool = True) -> bytes | None:
        """`names` is told what each address in the answer stands for."""
        self._waiting += 1
        try:
            return await self._answer(query, names, in_datagram)
        finally:
            self._waiting -= 1

    async def _answer(self, query: bytes, names: Remember | None, in_datagram: bool) -> bytes | None:
        question = dns_messages.parse(query)
        if isinstance(question, Broken):
            self._deny(refusal_of(question))
            return dns_messages.format_error(query)
        try:
            host = Host.parse(question.name)
        except InvalidInput as error:
            self._deny(refusal_of(Broken(str(error))))
            return dns_messages.answer(question, Outcome.NO_SUCH_NAME)
        if host.is_localhost:
            own = [each for each in _LOOPBACK if each.version == question.ip_version]
            return dns_messages.answer(question, Outcome.FOUND, own)
        name, host = host, self._host_to_judge(host) if question.other_type else host
        try:
            if not (decision := self._egress.decide(host, None)).allowed:
                raise Refused(decision)
            self._egress.audit.allow(_lookup_event(decision, host))
            try:
                if question.ip_version is None:
                    records = await self._records(question, name, host, decision)
                    return dns_messages.answer(question, Outcome.FOUND, records, in_datagram)
                addresses = await self._addresses(question, host, decision)
            except Unreachable as failure:
                self._egress.audit.allow(with_failure(_lookup_event(decision, host), failure))
                raise
            if names is not None:
                names(host, addresses)
            return dns_messages.answer(question, Outcome.FOUND, addresses)
        except Refused as refused:
            if self._egress.explains(refused.decision) and not host.text.endswith(".arpa"):
                return self._stand_in(question, host, refused.decision, names)
            self._deny(refused.decision, host)
            return dns_messages.answer(question, Outcome.NO_SUCH_NAME)
        except NoSuchName:
            return dns_messages.answer(question, Outcome.NO_SUCH_NAME)
        except (Unreachable, AuditUnavailable):
            return dns_messages.answer(question, Outcome.FAILED)

    def _stand_in(self, question: Question, host: Host, denial: Decision, names: Remember | None) -> bytes:
        """An address that leads to the proxy's 403. It is not to be kept, since the name may soon be allowed."""
        self._egress.audit.deny_unless_followed(_lookup_event(denial, host))
        addresses = [self.names.synthetic(host)] if question.ip_version == 4 else []
        for address in addresses:
            self.names.remember(host, address)
        if names is not None:
            names(host, addresses)
        return dns_messages.answer(question, Outcome.FOUND, addresses, ttl=0)

    def _host_to_judge(self, name: Host) -> Host:
        """A service's name, such as _mongodb._tcp.HOST, goes with its host, unless a rule covers it."""
        service = _SERVICE.fullmatch(name.text)
        is_uncovered = self._egress.decide(name, None).reason is Reason.NO_RULE
        return Host.parse(service[1]) if service and is_uncovered else name

    async def _records(self, question: Question, name: Host, host: Host, decision: Decision) -> Records:
        if question.other_type is None or decision.may_ask:
            return ()
        return await self._egress.records(name, question.other_type, host)

    async def _addresses(self, question: Question, host: Host, decision: Decision) -> list[Address]:
        found = () if decision.may_ask else await self._egress.resolve(host, None)
        is_own = found and all(map(guard.is_loopback, found))
        # Where the bytes will not name the host, or its address is not for the agent, the address has to.
        if not found or is_tunnel(host) or (not is_own and self._egress.policy.takes_any_bytes(host)):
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
            if (reply := await self.answer(query, in_datagram=False)) is None:
                break
            client.write(len(reply).to_bytes(2) + reply)
            await asyncio.sleep(self._egress.audit.backoff())
        client.close()


def _lookup_event(decision: Decision, host: Host | None) -> Event:
    return event_of(decision, None)._replace(kind=Kind.DNS, host=host.text if host else None, transport=None)


def _framed(data: bytes) -> bytes | None:
    end = 2 + int.from_bytes(data[:2])
    return data[2:end] if len(data) >= end else None
