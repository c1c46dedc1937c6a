"""The state that the interceptor shares with each route and exchange of one sandbox."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from stockade.policy.grant import Credential
from stockade.proxy.egress.egress import Egress
from stockade.proxy.http.filter_protocols import HostFilters
from stockade.proxy.http.held_body import BodyStorage
from stockade.proxy.http.known_secrets import KnownSecrets
from stockade.proxy.http.origins import Origins, PoolKey


@dataclass(slots=True)
class SandboxContext:
    """One sandbox's egress, connection pool, credentials and filters, across all its connections."""

    egress: Egress
    origins: Origins
    body_storage: BodyStorage
    renew: Callable[[str], Awaitable[None]]  # Has the named credential replaced, or raises NotRenewed.
    filters_for: Callable[["SandboxContext", PoolKey], HostFilters]
    credentials: Sequence[Credential] = ()
    known_secrets: KnownSecrets = field(default_factory=KnownSecrets)  # Theirs, and former ones that origins may hold.
