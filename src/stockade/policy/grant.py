"""The grant: all that the proxy needs to serve one sandbox. The server builds it, and sends it to a proxy process."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from stockade.model import limits
from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Target
from stockade.policy.patterns import HostPattern

# Fields that APIs read a key from, and have no reason to send back.
USUAL_HEADERS = frozenset(
    b"authorization x-api-key api-key apikey x-api-token x-auth-token x-auth-key x-access-token "
    b"x-goog-api-key private-token ocp-apim-subscription-key x-subscription-token".split()
)
SUBPROTOCOL = b"sec-websocket-protocol"  # Browsers can set no other header, so keys ride in this one.


@dataclass(frozen=True, slots=True)
class Value:
    """A credential's real value, and when to renew it."""

    secret: Secret
    renew_at: float | None = None  # Seconds since 1970.
    aws_key_id: Secret | None = None
    aws_session: Secret | None = None

    @property
    def is_fresh(self) -> bool:
        return self.renew_at is None or time.time() < self.renew_at


@dataclass(frozen=True, slots=True)
class Credential:
    """A secret, its placeholder, and the hosts and request fields in which the proxy swaps one for the other."""

    name: str
    placeholder: bytes
    value: Value | None  # None until a short-lived one is first needed.
    hosts: tuple[HostPattern, ...]
    by_rule: bool  # Only where the deciding rule lists it. Otherwise, on all of its hosts.
    headers: frozenset[bytes] = USUAL_HEADERS  # In lower case.
    query: frozenset[str] = frozenset()
    aws_key_id: bytes | None = None  # A placeholder. If set, requests are signed again and nothing is swapped.

    @property
    def is_ready(self) -> bool:
        return self.value is not None and self.value.is_fresh


@dataclass(frozen=True, slots=True)
class Tunnel:
    """A service that a sandbox may reach under a tunnel's name."""

    service: Target
    takes_credentials: bool  # Over plain HTTP too.


@dataclass(frozen=True, slots=True)
class Identity:
    """A sandbox's CA and its proxy password. Made at each start, and destroyed when it stops."""

    ca_certificate: str
    ca_key: Secret
    proxy_password: Secret


@dataclass(frozen=True, slots=True)
class Grant:
    """One sandbox's policy, credentials, tunnels and identity. A change is a new grant, which replaces it whole."""

    id: str
    subject: Subject
    identity: Identity
    policy: EffectivePolicy
    credentials: tuple[Credential, ...] = ()
    tunnels: Mapping[str, Tunnel] = field(default_factory=dict)  # By whole name.
    former: tuple[Credential, ...] = ()  # Rotated, deleted or withdrawn: never sent, and still scrubbed.
    millicpu: int = limits.DEFAULT_MILLICPU  # With less, its clients get longer to send their first bytes.
    explains_denials: bool = False  # A name that no rule allows gets a stand-in address, and its requests a 403.
    budget: int | None = None  # In tokens, from `--budget`.
