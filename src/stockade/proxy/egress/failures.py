"""The two ways in which a call does not reach its origin: we said no, or something failed."""

from http import HTTPStatus

from stockade.policy.decision import Decision


class Refused(Exception):
    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.describe())
        self.decision = decision


class Unreachable(Exception):
    """Not a denial. `code` goes into the response's Stockade-Error, and begins the record's detail."""

    code = "origin-down"
    status = HTTPStatus.BAD_GATEWAY


class Unresolved(Unreachable):
    code = "origin-unresolved"


class NoSuchName(Unresolved):
    pass


class TooSlow(Unreachable):
    code = "origin-timeout"
    status = HTTPStatus.GATEWAY_TIMEOUT


class BadOriginTls(Unreachable):
    code = "origin-tls"


class BrokenOff(Unreachable):
    code = "origin-broke-off"


class ProxyFailed(Unreachable):
    code = "corporate-proxy"


class NotRenewed(Unreachable):
    code = "credential-renewal"


class Unscrubbable(Unreachable):
    code = "unscrubbable"


class OwnFault(Unreachable):
    code = "stockade"
    status = HTTPStatus.SERVICE_UNAVAILABLE
