"""The only code that resolves a name or opens a connection for a sandbox. Used by the DNS stub, the classifier and
HTTP.
"""

import functools
from collections.abc import Callable, Container, Iterable, Mapping

from dns.rdatatype import RdataType

from stockade.audit.sink import AuditSink
from stockade.model.record import Reason
from stockade.net.link import SocketLink
from stockade.policy import guard, host_ports
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.policy.decision import Decision
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Tunnel
from stockade.policy.hosts import Host, Target
from stockade.policy.patterns import is_tunnel
from stockade.proxy.egress import sockets
from stockade.proxy.egress.connections import Connections
from stockade.proxy.egress.failures import OwnFault, ProxyFailed, Refused, Unreachable
from stockade.proxy.egress.meter import Meter
from stockade.proxy.egress.other_records import Records
from stockade.proxy.egress.questions import Questions
from stockade.proxy.egress.resolver import Address, Resolver


class Egress:
    """One sandbox's outbound path: it asks the policy, resolves the name, applies the address guard, and connects."""

    def __init__(
        self,
        policy: EffectivePolicy,
        audit: AuditSink,
        resolver: Resolver,
        own: Container[Address],
        connections: Connections,
        questions: Questions,
        meter: Meter,
        proxy: CorporateProxy | None = None,
    ) -> None:
        self.policy, self.audit, self.connections, self.questions = policy, audit, connections, questions
        self.meter = meter
        self.tunnels: Mapping[str, Tunnel] = {}
        self.sandbox_name: str | None = None
        self.explains_denials = False
        self._resolver, self._own, self._proxy = resolver, own, proxy

    def replace_policy(self, policy: EffectivePolicy, tunnels: Mapping[str, Tunnel]) -> None:
        self.policy, self.tunnels = policy, tunnels
        self.connections.judge_again()
        self.questions.judge_again()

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
        if decision.allowed and is_tunnel(host):
            if (tunnel := self.tunnels.get(host.text)) is None:
                return Decision.refusal(Reason.ADDRESS_GUARD, "there is no such tunnel; see `stockade tunnel list`")
            if port not in (None, tunnel.service.port):
                return Decision.refusal(Reason.ADDRESS_GUARD, f"{host} leads to port {tunnel.service.port} alone")
        for address in addresses if decision.allowed else ():
            if denial := self.policy.decide_address(address, port, host):
                return denial
        return decision

    def explains(self, decision: Decision) -> bool:
        """Whether a client is led on as far as its request, so that it can read this denial. Nothing leaves for it."""
        is_for_lack_of_a_rule = not decision.allowed and decision.reason is Reason.NO_RULE and not decision.by_ceiling
        return self.explains_denials and is_for_lack_of_a_rule

    async def resolve(self, host: Host, port: int | None) -> tuple[Address, ...]:
        """Invariant 4: the name is judged before it is resolved, and one refused address refuses it.

        Empty if the corporate proxy is to resolve it. Without a port it is for the sandbox to hear, and nothing is
        dialled: a name may then lead to loopback addresses, which mean the sandbox's own.
        """
        judge = functools.partial(self.require, host, None)  # Calls to other ports may share the lookup.
        self.require(host, port)
        self.audit.check()
        if tunnel := self.tunnels.get(host.text):
            addresses = await self._lookup(tunnel.service.host, judge)  # This and the next go around the guard.
        elif self.is_host_port(host, port):
            addresses = host_ports.ADDRESSES
        elif self._is_for_proxy_to_resolve(host, port):
            if host.is_localhost:
                raise Refused(Decision.refusal(Reason.ADDRESS_GUARD, f"{host} is a loopback address"))
            addresses = ()
        else:
            addresses = await self._lookup(host, judge)
            for address in () if port is None and all(map(guard.is_loopback, addresses)) else addresses:
                self._guard(host, address)
        self.require(host, port, addresses)
        return addresses

    def is_host_port(self, host: Host, port: int | None) -> bool:
        return port is not None and host == host_ports.LOCALHOST and host_ports.tunnel_name(port) in self.tunnels

    async def records(self, name: Host, kind: RdataType, judged: Host) -> Records:
        """`judged` is `name`, or the host whose service that names."""
        self.require(judged, None)
        self.audit.check()
        if is_tunnel(judged) or self._is_for_proxy_to_resolve(judged, None):
            return ()
        return await self._resolver.records(name.text, kind, functools.partial(self.require, judged, None))

    def _is_for_proxy_to_resolve(self, host: Host, port: int | None) -> bool:
        proxy = self._proxy
        return host.address is None and proxy is not None and proxy.resolves and not proxy.is_bypassed(host, port)

    async def connect(self, target: Target) -> tuple[SocketLink, tuple[Address, ...]]:
        """Dial one of the addresses that were just checked, with no second lookup."""
        addresses = await self.resolve(target.host, target.port)
        judge = functools.partial(self.require, target.host, target.port, addresses)
        if (proxy := self._proxy_for(target, addresses)) is None:
            link = await sockets.dial(target, addresses, self.connections)
        else:
            try:
                at = await self._lookup(proxy.place.host, lambda: None)  # The guard judges the destination only.
            except Unreachable as error:
                raise ProxyFailed(f"the corporate proxy cannot be reached: {error}") from None
            link = await sockets.dial_through(proxy, at, target, addresses, self.connections, judge)
        try:
            judge()  # The policy may have changed meanwhile.
        except Refused:
            link.abort()
            raise
        return link, addresses

    def _proxy_for(self, target: Target, addresses: tuple[Address, ...]) -> CorporateProxy | None:
        proxy = self._proxy
        if proxy is None or is_tunnel(target.host) or self.is_host_port(target.host, target.port):
            return None
        if proxy.is_bypassed(target.host, target.port):
            return None
        return None if addresses and all(proxy.is_bypassed(Host.of(each), target.port) for each in addresses) else proxy

    async def _lookup(self, host: Host, judge_again: Callable[[], None]) -> tuple[Address, ...]:
        return (host.address,) if host.address is not None else await self._resolver.lookup(host.text, judge_again)

    def _guard(self, host: Host, address: Address) -> None:
        try:
            kind = guard.refusal(address, self._own)
        except OSError as error:
            raise OwnFault(f"the address guard could not check {host}: {error.strerror}") from None
        if kind is not None:
            raise Refused(Decision.refusal(Reason.ADDRESS_GUARD, f"{host} is {kind}"))

    def require(self, host: Host, port: int | None, addresses: Iterable[Address] = ()) -> None:
        """Raises Refused unless `decide` allows it."""
        decision = self.decide(host, port, addresses)
        if not decision.allowed:
            raise Refused(decision)
