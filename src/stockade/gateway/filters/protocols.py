"""The kinds of filter, as the exchange sees them."""

from typing import Protocol

from msgspec import Struct

from stockade.dial.verdicts import Reply
from stockade.gateway.held_body import HeldBody
from stockade.model.push import Push
from stockade.model.record import Event
from stockade.policy.decision import Decision
from stockade.policy.grant import Credential
from stockade.wire.events import Request
from stockade.wire.scrub.forms import Forms

Facts = Push
"""What inspectors find in bodies, for the policy to judge. A new inspector adds its type, to make this a union."""


class Inspector(Protocol):
    """Reads one request's body, as far as it needs and within a bound, before any of the request leaves."""

    @property
    def facts(self) -> Facts | None:
        """Before `read`, the most harmless ones that the body could hold. None if it could not be read."""

    async def read(self, body: HeldBody) -> None:
        """Raises Refused."""

    def explain(self, denial: Decision) -> Decision:
        """The policy's denial, or a more exact one if the body could not be read."""

    def annotate(self, event: Event) -> Event:
        """The request's record, with the facts."""

    def refusal(self, denial: Decision) -> Reply | None:
        """The denial in the body's own protocol, if that has a form for one."""

    def release(self) -> None: ...


class Outgoing(Struct, frozen=True, gc=False):
    """A request on its way through the signers, and the secrets that its response must not bring back."""

    request: Request
    secrets: Forms


class Signer(Protocol):
    """Puts real credentials into a request that was judged and recorded. It serves any request with the same
    method, query and headers as the one that it was made for."""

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
