"""Judges each request on one client connection, whatever its HTTP version, and picks the filters that it needs."""

import itertools
from dataclasses import dataclass
from typing import Final

from stockade.model.bodies import BodyFacts
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import Refused
from stockade.proxy.egress.openings import requested_host, require_same
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.filter_protocols import FilterChain, HostFilters
from stockade.proxy.http.origins import PoolKey
from stockade.wire.events import Request

# Many frameworks act on these in place of the request's own method or path.
_METHOD_OVERRIDES = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_PATH_OVERRIDES = frozenset((b"x-original-url", b"x-rewrite-url"))
_CONNECTION_LOGINS = (b"ntlm ", b"negotiate ", b"kerberos ")  # These log in a connection, and not a request.
_LOGIN_NAME_BYTES: Final = len(b"authorization")
_logins = itertools.count(1)


@dataclass(frozen=True)
class Permit:
    """The result of judging a request: it may be sent, through these filters, once any approvals are given."""

    decision: Decision
    filters: FilterChain
    waits: bool  # For a person, or to be counted against a rate.


class _Judged:
    """The fast path: most requests on a connection differ from the last only in their path, which the policy judges
    each time, and in fields that no filter reads, such as a request id. Those get the last one's permit."""

    def __init__(self, request: Request, permit: Permit, filters: HostFilters) -> None:
        self.permit = permit
        self._method, self._query, self._headers = request.method, request.query, request.headers
        self._upgrade, self._length, self._streamed = request.upgrade, request.length, request.streamed
        self._path = request.path if filters.reads_paths else None
        self._fields_read = filters.fields_read

    def covers(self, request: Request) -> bool:
        if request.method != self._method or request.query != self._query or request.upgrade != self._upgrade:
            return False
        if request.streamed != self._streamed or bool(request.length) != bool(self._length):
            return False
        headers, before = request.headers, self._headers
        if len(headers) != len(before) or (self._path is not None and request.path != self._path):
            return False
        for at in range(len(headers)):
            name, value = headers[at]
            name_before, value_before = before[at]
            if name != name_before or (value != value_before and self._is_read(name)):
                return False
        return True

    def _is_read(self, name: bytes) -> bool:
        """A request with an override is never remembered, and its name alone makes it one."""
        return len(name) == _LOGIN_NAME_BYTES or name.lower().replace(b"_", b"-") in self._fields_read


class Route:
    """One client connection's target and filters. Its exchanges ask it for a `Permit`."""

    def __init__(self, sandbox: SandboxContext, pool_key: PoolKey) -> None:
        self.sandbox, self.pool_key, self.target = sandbox, pool_key, pool_key.target
        self.authority = str(pool_key.target)
        self.filters = sandbox.filters_for(sandbox, pool_key)
        self._checked_authority: str | None = None
        self._last: _Judged | None = None

    def judge(self, request: Request, facts: BodyFacts | None = None) -> Permit:
        """Raises Refused."""
        if request.authority != self._checked_authority or request.for_proxy or request.method == "CONNECT":
            require_same(requested_host(request, self.target.port), self.target)
            self._checked_authority = request.authority
        decision = self._decide(request.method, request.path, facts)
        if not self.filters.are_current():
            self.filters, self._last = self.sandbox.filters_for(self.sandbox, self.pool_key), None
        last = self._last if facts is None else None
        if last is not None and last.permit.decision is decision and last.covers(request):
            return last.permit
        for name, value in request.headers:
            if len(name) == _LOGIN_NAME_BYTES and value[:10].lower().startswith(_CONNECTION_LOGINS):
                self.pool_key = self.pool_key._replace(login=self.pool_key.login or next(_logins))
        reads_overrides = decision.has_http_rules or self.filters.credentials
        overrides = self._judge_overrides(request, decision) if reads_overrides else []
        chain = self.filters.chain_for(request, decision, overrides)
        permit = Permit(decision, chain, bool(decision.questions or decision.rates))
        if not overrides and facts is None:  # Overrides are judged together with the path.
            self._last = _Judged(request, permit, self.filters)
        return permit

    def _decide(self, method: str, path: str, facts: BodyFacts | None = None) -> Decision:
        decision = self.sandbox.egress.policy.decide_request(self.target, method, path, facts)
        if not decision.allowed:
            raise Refused(decision)
        return decision

    def _judge_overrides(self, request: Request, decision: Decision) -> list[str]:
        """Returns the methods that the request's fields name."""
        methods = []
        for name, value in request.headers:
            lower = name.lower().replace(b"_", b"-")  # CGI and its heirs do not tell the two apart.
            if lower in _METHOD_OVERRIDES:
                methods += [each.strip() for each in value.decode("latin-1").upper().split(",")]
            elif lower in _PATH_OVERRIDES and decision.has_http_rules:
                detail = f"{name.decode()} would name a path that the HTTP rules did not judge"
                raise Refused(Decision.refusal(Reason.MALFORMED, detail))
        for method in set(methods):
            overridden = self._decide(method, request.path)
            if set(overridden.questions) - set(decision.questions):
                detail = "a field overrides the method with one that needs an approval; send that method itself"
                raise Refused(Decision.refusal(Reason.APPROVAL, detail))
            if set(overridden.rates) - set(decision.rates):
                detail = "a field overrides the method with one that has a rate; send that method itself"
                raise Refused(Decision.refusal(Reason.HTTP_RULE, detail))
            if not overridden.credentials >= decision.credentials:
                detail = "a field overrides the method with one that gets no credential; send that method itself"
                raise Refused(Decision.refusal(Reason.HTTP_RULE, detail))
        return methods
