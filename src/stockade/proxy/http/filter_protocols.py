"""The interfaces through which an exchange uses filters. `proxy/filters` implements them."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from stockade.model.bodies import BodyFacts
from stockade.model.record import Event
from stockade.policy.decision import Decision
from stockade.policy.grant import Credential
from stockade.proxy.egress.verdicts import Reply
from stockade.proxy.http.held_body import HeldBody
from stockade.proxy.http.streams import OriginStream
from stockade.wire.events import Request, Response
from stockade.wire.scrub.encodings import SecretEncodings


class Inspector(Protocol):
    """Reads one request's body, as far as it needs and within a bound, before any of the request leaves."""

    @property
    def facts(self) -> BodyFacts | None:
        """Before `read`, the most harmless ones that the body could hold. None if it could not be read."""

    @property
    def summary(self) -> str | None:
        """What a question shows in the body's place, if the body itself would tell a person nothing."""

    async def read(self, request: Request, body: HeldBody | None) -> Request:
        """The request as it is to be judged and sent. Raises Refused."""

    def explain(self, denial: Decision) -> Decision:
        """The policy's denial, or a more exact one if the body could not be read."""

    async def admit(self, decision: Decision) -> None:
        """Once, when the request is allowed and approved. Raises Refused."""

    def watch(self, origin: OriginStream, event: Event) -> OriginStream:
        """The stream to send the request on, each time that it is sent. `event` is its record."""

    def annotate(self, event: Event) -> Event:
        """The request's record, with the facts."""

    def refusal(self, denial: Decision) -> Reply | None:
        """The denial in the body's own protocol, if that has a form for one."""

    def release(self) -> None: ...


class Outgoing(Struct, frozen=True, gc=False):
    """A request on its way through the signers, and the secrets that its response must not bring back."""

    request: Request
    secrets: SecretEncodings


class Signer(Protocol):
    """Puts real credentials into a request that was judged and recorded. It serves any request that its
    chain serves."""

    @property
    def credentials(self) -> tuple[Credential, ...]: ...

    @property
    def needs_body(self) -> bool:
        """The body is then read to its end before `sign`."""

    def sign(self, outgoing: Outgoing, authority: str, body: HeldBody | None) -> Outgoing: ...


class ResponseInspector(Protocol):
    """Reads along as one response's body goes to the client, after the scrubber. It changes and delays nothing."""

    def feed(self, data: bytes) -> None: ...

    def release(self) -> None:
        """The body has ended, or was cut."""


class FilterChain(Protocol):
    """The filters for a judged request, and for any other that differs only where `chain_for` does not read."""

    credentials: tuple[Credential, ...]
    credential_names: tuple[str, ...]
    needs_body: bool

    def can_sign(self, request: Request) -> bool:
        """Without waiting for the body or for a fresh credential."""

    def apply(
        self, request: Request, authority: str, body: HeldBody | None, origin: OriginStream
    ) -> tuple[Request, OriginStream]:
        """The request that leaves, and the stream to send it on."""

    def inspector_for(self, request: Request, response: Response) -> ResponseInspector | None: ...


class HostFilters(Protocol):
    """Picks the filters for the requests to one connection's host, under one grant."""

    credentials: list[Credential]
    reads_paths: bool  # A key may be in the path, so a chain serves no request with another.
    fields_read: frozenset[bytes]  # Every header whose value `chain_for` reads: in lower case, and with - for _.

    def are_current(self) -> bool:
        """False once the sandbox has another grant."""

    def inspector_for(self, request: Request) -> Inspector | None: ...

    def chain_for(self, request: Request, decision: Decision, other_methods: Sequence[str]) -> FilterChain:
        """`other_methods` are those that the request's fields name. Raises Refused."""
