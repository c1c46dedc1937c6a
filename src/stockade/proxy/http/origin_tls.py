"""Shakes hands with an origin and verifies its certificate, for the connection pool (invariant 6)."""

import asyncio
import functools
import ssl

from stockade.model import limits
from stockade.model.record import Reason
from stockade.net.link import Link
from stockade.net.tls import TlsLink
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target
from stockade.proxy.egress.failures import Refused, TooSlow

_CIPHERS = "DEFAULT:!PSK:!SRP:@SECLEVEL=2"  # OpenSSL's own, as curl has them. Python's are fewer.
_UNKNOWN_ROOT = "if you trust its root, put that in STOCKADE_EXTRA_CA"
_INCOMPLETE = (
    "its chain is incomplete, or ends at an unknown root: have the origin send its intermediate certificates, "
    "or put what is missing in STOCKADE_EXTRA_CA"
)
_ADVICE = {18: _UNKNOWN_ROOT, 19: _UNKNOWN_ROOT, 2: _INCOMPLETE, 20: _INCOMPLETE, 21: _INCOMPLETE}  # By X509_V_ERR.


class NoHttp1(Refused):
    """RFC 7301 section 3.2: the origin speaks none of the protocols that it was offered."""


class Trust:
    """The roots that origins are verified against. One serves all the sandboxes of a process."""

    def __init__(self, roots: str) -> None:
        self._context = functools.cache(functools.partial(_context, roots))
        for http1_only in (False, True):  # Now, since each takes as long as hundreds of requests.
            self._context(http1_only, True)

    async def shake_hands(self, link: Link, target: Target, name: str, http1_only: bool) -> TlsLink:
        """The certificate is checked for `name`. Raises Refused or TooSlow, and then aborts the link."""
        is_plain = "_" not in name  # OpenSSL lets no wildcard stand for or beside an underscore. Clients do.
        try:
            async with asyncio.timeout(limits.DIAL_SECONDS):
                secured = await TlsLink.start(link, self._context(http1_only, is_plain), name)
            if not (is_plain or is_certified(name, secured.certified_names)):
                raise OSError(f"its certificate is not valid for {name}")
            return secured
        except BaseException as error:
            link.abort()
            if isinstance(error, TimeoutError):
                raise TooSlow(f"{target} did not finish the TLS handshake in {limits.DIAL_SECONDS:g} seconds") from None
            if isinstance(error, OSError):
                kind = NoHttp1 if "no application protocol" in str(error) else Refused
                raise kind(Decision.refusal(Reason.ORIGIN_TLS, f"TLS to {target} failed: {_cause(error)}")) from None
            raise


def is_certified(name: str, certified: list[str]) -> bool:
    """RFC 9525 section 6.3: a wildcard is the whole first label, and stands for one label."""
    parent = name.partition(".")[2]
    return any(each == name or ("." in parent and each == f"*.{parent}") for each in map(str.lower, certified))


def _context(roots: str, http1_only: bool, checks_name: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = checks_name  # The chain is verified in any case.
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(_CIPHERS)
    context.load_verify_locations(cadata=roots)
    context.set_alpn_protocols(["http/1.1"] if http1_only else ["h2", "http/1.1"])
    return context


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = f"; {_ADVICE[error.verify_code]}" if error.verify_code in _ADVICE else ""
        return f"its certificate is not valid: {error.verify_message}{advice}"
    if isinstance(error, ssl.SSLError):
        return (error.reason or "the handshake failed").lower().replace("_", " ")
    return str(error)
