"""All that one sandbox may do, as the server hands it to the gateway."""

from dataclasses import dataclass

from stockade.model.record import Subject
from stockade.model.secret import Secret
from stockade.policy.effective import EffectivePolicy
from stockade.policy.patterns import HostPattern

# Fields that APIs read a key from, and have no reason to send back.
USUAL_HEADERS = frozenset(
    b"authorization x-api-key api-key apikey x-api-token x-auth-token x-auth-key x-access-token "
    b"x-goog-api-key private-token ocp-apim-subscription-key x-subscription-token".split()
)


@dataclass(frozen=True, slots=True)
class Credential:
    name: str
    placeholder: bytes
    value: Secret
    hosts: tuple[HostPattern, ...]
    by_rule: bool  # Only where the deciding rule lists it. Otherwise, on all of its hosts.
    headers: frozenset[bytes] = USUAL_HEADERS  # In lower case.
    query: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Identity:
    """Made at each start of a sandbox, and destroyed when it stops."""

    ca_certificate: str
    ca_key: Secret
    proxy_password: Secret


@dataclass(frozen=True, slots=True)
class Grant:
    id: str
    subject: Subject
    identity: Identity
    policy: EffectivePolicy
    credentials: tuple[Credential, ...] = ()
