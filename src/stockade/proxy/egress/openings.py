"""Reads a connection's first bytes and the host that they name (SNI or `Host`), for the classifier
and the interceptor.
"""

from stockade.model.errors import InvalidInput
from stockade.model.record import Reason
from stockade.net.deadlines import TimeAllowed, within
from stockade.net.link import Link
from stockade.policy.decision import Decision
from stockade.policy.hosts import Host, Target, parse_authority
from stockade.proxy.egress.failures import Refused
from stockade.wire.client_hello import ClientHello
from stockade.wire.events import Broken, Request
from stockade.wire.opening import Opening, PlainHttp2, PlainRequest, Unknown, Unreadable, classify, too_slow

_NO_PROXY_NEEDED = Decision.refusal(
    Reason.UNKNOWN_PROTOCOL,
    "the client asked for a proxy, and needs none here: unset its proxy setting, such as HTTPS_PROXY",
)


async def read_opening(client: Link, time_allowed: TimeAllowed) -> Opening | None:
    """Leaves the bytes unread. None if the client left without sending any."""
    try:
        async with within(time_allowed):
            opening = await client.peek(classify)
    except TimeoutError:
        return too_slow(client.backlog, time_allowed())
    if opening is None and client.backlog:
        return Unknown("the client left in the middle of its opening")
    return opening


def named_host(opening: Opening, port: int) -> Host | None:
    """The host in the SNI or in `Host`, if there is one. Raises Refused if the opening cannot be judged."""
    match opening:
        case Unknown(detail):
            raise Refused(Decision.refusal(Reason.UNKNOWN_PROTOCOL, detail))
        case Unreadable(_, broken):
            raise Refused(refusal_of(broken))
        case PlainRequest(request):
            return requested_host(request, port)
        case PlainHttp2():
            return None
        case ClientHello(server_name):
            try:
                return None if server_name is None else Host.parse(server_name)
            except InvalidInput as error:
                raise Refused(Decision.refusal(Reason.MALFORMED, f"SNI: {error}")) from None


def requested_host(request: Request, port: int) -> Host | None:
    if request.method == "CONNECT":
        raise Refused(_NO_PROXY_NEEDED)
    if request.authority is None:
        return None
    try:
        host, named_port = parse_authority(request.authority)
    except InvalidInput as error:
        raise Refused(Decision.refusal(Reason.MALFORMED, f"Host: {error}")) from None
    if request.for_proxy and port not in ((named_port,) if named_port else (80, 443)):
        raise Refused(_NO_PROXY_NEEDED)
    if named_port not in (None, port):
        detail = f"the request names port {named_port} but was sent to port {port}"
        raise Refused(Decision.refusal(Reason.NAME_MISMATCH, detail))
    return host


def require_same(named: Host | None, target: Target) -> None:
    """Invariant 3: CONNECT target, SNI and Host agree."""
    if named is not None and named != target.host:
        raise Refused(Decision.refusal(Reason.NAME_MISMATCH, f"{named} was named on a connection to {target}"))


def refusal_of(broken: Broken) -> Decision:
    return Decision.refusal(Reason.LIMIT if broken.too_large else Reason.MALFORMED, broken.detail)
