"""The request with which the server renews a short-lived credential. A proxy process sends it."""

from dataclasses import dataclass

from stockade.model.secret import Secret
from stockade.policy.hosts import Target


@dataclass(frozen=True, slots=True)
class RenewalRequest:
    """A POST to a token endpoint."""

    target: Target
    tls: bool
    authority: str
    path: str
    query: str | None
    body: Secret
    authorization: Secret | None
