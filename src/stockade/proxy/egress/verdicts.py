"""Turns a decision or a failure into its audit record and into the client's error response, so that
both say the same.
"""

from http import HTTPStatus

from stockade.audit.sink import AuditSink
from stockade.model import limits
from stockade.model.record import Event, Kind, Reason, Verdict
from stockade.net.link import Link
from stockade.policy import bot_tokens
from stockade.policy.allow_command import allow_command
from stockade.policy.calls import Call
from stockade.policy.decision import Decision
from stockade.policy.hosts import Target
from stockade.proxy.egress.failures import BadOriginTls, Unreachable
from stockade.wire import http1_writer
from stockade.wire.client_hello import ACCESS_DENIED_ALERT, ClientHello
from stockade.wire.events import Request, Response
from stockade.wire.opening import Opening, PlainRequest, Unreadable

Reply = tuple[Response, bytes]

_BY_RULES = (Reason.RULE, Reason.NO_RULE, Reason.HTTP_RULE)
_STATUS = {
    Reason.ORIGIN_TLS: HTTPStatus.BAD_GATEWAY,
    Reason.UNAUTHENTICATED: HTTPStatus.PROXY_AUTHENTICATION_REQUIRED,
    Reason.RATE: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.BUDGET: HTTPStatus.BAD_REQUEST,  # No client tries that again, or takes it for a failed login.
}


def event_of(
    decision: Decision,
    target: Target | None,
    request: Request | None = None,
    credentials: tuple[str, ...] = (),
) -> Event:
    """The record of a request, or of a connection if there is no request."""
    allowed, path = decision.allowed, None if request is None else request.path[: limits.RECORD_TEXT]
    if path and decision.reason is Reason.FOREIGN_CREDENTIAL:
        path = bot_tokens.masked(path)
    event = Event(
        Kind.CONNECT if request is None else Kind.HTTP,
        Verdict.ALLOW if allowed else Verdict.DENY,
        decision.reason,
        None if target is None else target.host.text,
        None if target is None else target.port,
        None if request is None else request.method,
        path,
        None if allowed or request is None else status_of(decision).value,
        decision.transport,
        decision.rule,
        credentials,
        decision.actor,
        decision.detail and decision.detail[: limits.RECORD_TEXT],
        None,
        decision.facts,
    )
    if not allowed and request and decision.reason in _BY_RULES and len(request.path) > limits.RECORD_TEXT:
        return event.with_facts(path_rest=request.path[limits.RECORD_TEXT :])
    return event


def advice_on(denial: Event, sandbox: str | None) -> str:
    """A line for the agent, if its user could allow the call with one command. Else empty."""
    call = Call(denial.host or "", denial.port, denial.method, denial.path)
    command = allow_command(call, denial.reason, denial.facts.denial if denial.facts else None, sandbox)
    return (
        f"\nIf you need this, ask the user to run this outside the sandbox, and then try again: {command}"
        if command
        else ""
    )


def denial_reply(decision: Decision, status: HTTPStatus | None = None, advice: str = "") -> Reply:
    if decision.reason is Reason.ORIGIN_TLS:
        response, body = failure_reply(BadOriginTls(decision.detail))
    else:
        response, body = _reply(
            status or status_of(decision), f"Stockade denied this request: {decision.describe()}{advice}"
        )
    response.headers.append((b"Stockade-Reason", decision.reason.encode()))
    if decision.retry_after is not None:
        response.headers.append((b"Retry-After", b"%d" % decision.retry_after))
    if response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        response.headers.append((b"Proxy-Authenticate", b'Basic realm="stockade"'))
    return response, body


def failure_reply(failure: Unreachable) -> Reply:
    """For a request that was not denied, and still has no answer from its origin."""
    response, body = _reply(failure.status, f"Stockade could not complete this request: {failure}")
    response.headers.append((b"Stockade-Error", failure.code.encode()))
    return response, body


def with_failure(event: Event, failure: Unreachable) -> Event:
    return event._replace(detail=f"{failure.code}: {failure}"[: limits.RECORD_TEXT]).with_facts(failure=failure.code)


def refuse(
    client: Link,
    audit: AuditSink,
    opening: Opening,
    target: Target | None,
    decision: Decision,
    sandbox: str | None = None,
) -> None:
    """Record the denial of a connection, say so in the client's own protocol, and close."""
    request = opening.request if isinstance(opening, PlainRequest) else None
    event = event_of(decision, target, None if request is None or request.method == "CONNECT" else request)
    audit.deny(event)
    reply_and_close(client, opening, denial_reply(decision, advice=advice_on(event, sandbox)))


def reply_and_close(client: Link, opening: Opening, reply: Reply, alert: bytes = ACCESS_DENIED_ALERT) -> None:
    match opening:
        case ClientHello() | Unreadable(tls=True):
            client.write(alert)
        case PlainRequest() | Unreadable():
            client.write(http1_writer.response_head(reply[0], chunked=False, close=True) + reply[1])
    client.close()


def status_of(decision: Decision) -> HTTPStatus:
    return _STATUS.get(decision.reason, HTTPStatus.FORBIDDEN)


def _reply(status: HTTPStatus, text: str) -> Reply:
    body = text.encode(errors="backslashreplace") + b"\n"
    headers = [(b"Content-Type", b"text/plain; charset=utf-8"), (b"X-Content-Type-Options", b"nosniff")]
    return Response(status.value, status.phrase.encode(), headers, len(body)), body
