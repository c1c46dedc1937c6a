"""The proxy's exceptions for a call that does not reach its origin: a denial (`Refused`) or a
failure (`Unreachable`).
"""

from http import HTTPStatus

from stockade.policy.decision import Decision


class Refused(Exception):
    """The call is denied. `decision` says why."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.describe())
        self.decision = decision


class Unreachable(Exception):
    """Not a denial. `code` goes into the response's Stockade-Error, and is the record's `failure`."""

    code = "origin-down"
    status = HTTPStatus.BAD_GATEWAY


class Unresolved(Unreachable):
    """The DNS lookup failed."""

    code = "origin-unresolved"


class NoSuchName(Unresolved):
    """DNS says that the name does not exist."""


class TooSlow(Unreachable):
    """The origin did not answer in time."""

    code = "origin-timeout"
    status = HTTPStatus.GATEWAY_TIMEOUT


class BadOriginTls(Unreachable):
    """TLS with the origin failed."""

    code = "origin-tls"


class BrokenOff(Unreachable):
    """The origin closed the connection or broke the protocol before its response was complete."""

    code = "origin-broke-off"


class NotBegun(BrokenOff):
    """An HTTP/2 origin says that it has not acted on the request (RFC 9113 section 8.7)."""


class ProxyFailed(Unreachable):
    """The corporate proxy is down, or refused the connection."""

    code = "corporate-proxy"


class NotRenewed(Unreachable):
    """A short-lived credential could not be renewed."""

    code = "credential-renewal"


class Unscrubbable(Unreachable):
    """The response cannot be searched for secrets, and so is withheld."""

    code = "unscrubbable"


class OwnFault(Unreachable):
    """Stockade itself cannot serve the call now."""

    code = "stockade"
    status = HTTPStatus.SERVICE_UNAVAILABLE
