"""What the HTTP code holds for one sandbox, across all its connections."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from stockade.dial.egress import Egress
from stockade.gateway.filters.issued_tokens import IssuedTokens
from stockade.gateway.held_body import BodyStorage
from stockade.gateway.known_secrets import KnownSecrets
from stockade.gateway.origins import Origins
from stockade.model import limits
from stockade.policy.grant import Credential


@dataclass(slots=True)
class SandboxContext:
    egress: Egress
    origins: Origins
    body_storage: BodyStorage
    renew: Callable[[str], Awaitable[None]]  # Has the named credential replaced, or raises NotRenewed.
    credentials: Sequence[Credential] = ()
    known_secrets: KnownSecrets = field(default_factory=KnownSecrets)  # Theirs, and former ones that origins may hold.
    issued_tokens: IssuedTokens = field(default_factory=IssuedTokens)
    room_for_pushes: int = limits.PUSHES
