"""One sandbox's way out. The only code that looks up a name or opens a connection for it."""

import asyncio
import os
import socket
from collections.abc import Container, Iterable

import aiohappyeyeballs

from stockade.dial.connections import Connections
from stockade.dial.failures import Refused, Unreachable
from stockade.dial.link import SocketLink
from stockade.dial.resolver import Address, Resolver
from stockade.model import limits
from stockade.model.audit_sink import AuditSink
from stockade.model.record import Reason
from stockade.policy import guard
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305 section 5.


class Egress:
    def __init__(
        self,
        policy: EffectivePolicy,
        audit: AuditSink,
        resolver: Resolver,
        own: Container[Address],
        connections: Connections,
    ) -> None:
        self.policy, self.audit, self.connections = policy, audit, connections
        self._resolver, self._own = resolver, own

    def replace_policy(self, policy: EffectivePolicy) -> None:
        self.policy = policy
        self.connections.judge_again()

    def close(self) -> None:
        self.policy = EffectivePolicy.refusing(Reason.POLICY_UNRESOLVED, "the sandbox has ended")
        self.cut()

    def cut(self) -> None:
        """End whatever is under way."""
        self.connections.cut_all()
        self._resolver.cancel()

    def decide(self, host: Host, port: int | None, addresses: Iterable[Address] = ()) -> Decision:
        """The policy's word on a host (for a lookup, on any port) and on the addresses that it has."""
        decision = self.policy.decide_lookup(host) if port is None else self.policy.decide(Target(host, port))
        for address in addresses if decision.allowed else ():
            if denial := self.policy.decide_address(address, port):
                return denial
        return decision

    async def resolve(self, host: Host, port: int | None) -> tuple[Address, ...]:
        """Invariant 4: the name is judged before it is resolved, and one refused address refuses it."""
        self._require(host, port)
        self.audit.check()
        addresses = (host.address,) if host.address is not None else await self._resolver.lookup(host.text)
        for address in addresses:
            try:
                kind = guard.refusal(address, self._own)
            except OSError as error:
                raise Unreachable(f"the address guard could not check {host}: {error.strerror}") from None
            if kind is not None:
                raise Refused(Decision.refusal(Reason.ADDRESS_GUARD, f"{host} is {kind}"))
        self._require(host, port, addresses)
        return addresses

    async def connect(self, target: Target) -> tuple[SocketLink, tuple[Address, ...]]:
        """Dial one of the addresses that were just checked, with no second lookup."""
        addresses = await self.resolve(target.host, target.port)
        candidates = [_candidate(address, target.port) for address in addresses[: limits.DIAL_ADDRESSES]]
        try:
            async with asyncio.timeout(limits.DIAL_SECONDS):
                connected = await aiohappyeyeballs.start_connection(
                    candidates, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
                )
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            link = await SocketLink.of(connected)
        except TimeoutError:
            raise Unreachable(f"{target} did not answer in {limits.DIAL_SECONDS:g} seconds") from None
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno else "no address answered"
            raise Unreachable(f"cannot connect to {target}: {cause}") from None
        try:
            self._require(target.host, target.port, addresses)  # The policy may have changed meanwhile.
        except Refused:
            link.abort()
            raise
        return link, addresses

    def _require(self, host: Host, port: int | None, addresses: Iterable[Address] = ()) -> None:
        decision = self.decide(host, port, addresses)
        if not decision.allowed:
            raise Refused(decision)


def _candidate(address: Address, port: int) -> aiohappyeyeballs.AddrInfoType:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    return family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(address), port)
