"""What may pass on one client connection. Every request on it is judged here, whatever its HTTP version."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stockade.dial.egress import Egress
from stockade.dial.failures import Refused
from stockade.dial.openings import requested_host, require_same
from stockade.gateway.injection import inject
from stockade.gateway.origins import Origins
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.grant import Credential
from stockade.policy.hosts import Target
from stockade.wire.events import Request

# Many frameworks act on these in place of the request's own method or path.
_METHOD_OVERRIDES = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_PATH_OVERRIDES = frozenset((b"x-original-url", b"x-rewrite-url"))


@dataclass(slots=True)
class Means:
    """What the gateway has for one sandbox."""

    egress: Egress
    origins: Origins
    credentials: Sequence[Credential]


class Permit(NamedTuple):
    decision: Decision
    outgoing: Request  # With the real values in it.
    credentials: tuple[str, ...]


class Route:
    def __init__(self, means: Means, target: Target, tls: bool) -> None:
        self.means, self.target, self.tls = means, target, tls
        self.authority = str(target)
        self._agreed: str | None = None
        self._all_credentials: Sequence[Credential] | None = None
        self._credentials: list[Credential] = []

    def judge(self, request: Request) -> Permit:
        """Raises Refused."""
        if request.authority != self._agreed or request.method == "CONNECT":
            require_same(requested_host(request, self.target.port), self.target)
            self._agreed = request.authority
        decision = self._decide(request.method, request.path)
        credentials = self._credentials_of_host()
        if credentials or decision.has_http_rules:
            self._judge_methods(request, decision, bool(credentials))
        if not credentials:
            return Permit(decision, request, ())
        granted = [each for each in credentials if not each.by_rule or each.name in decision.credentials]
        outgoing, names = inject(request, granted)
        if names and not self.tls:
            detail = f"{', '.join(names)} is never sent over plain HTTP: use https"
            raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))
        return Permit(decision, outgoing, names)

    def _decide(self, method: str, path: str) -> Decision:
        decision = self.means.egress.policy.decide_request(self.target, method, path)
        if not decision.allowed:
            raise Refused(decision)
        return decision

    def _judge_methods(self, request: Request, decision: Decision, has_credentials: bool) -> None:
        methods = [request.method]
        for name, value in request.headers:
            lower = name.lower().replace(b"_", b"-")  # CGI and its heirs do not tell the two apart.
            if lower in _METHOD_OVERRIDES:
                methods += [each.strip() for each in value.decode("latin-1").upper().split(",")]
            elif lower in _PATH_OVERRIDES and decision.has_http_rules:
                detail = f"{name.decode()} would name a path that the HTTP rules did not judge"
                raise Refused(Decision.refusal(Reason.MALFORMED, detail))
        for method in set(methods[1:]):
            self._decide(method, request.path)
        if has_credentials and "TRACE" in methods:
            detail = "TRACE would send a credential back, so it is refused on a credential's hosts"
            raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))

    def _credentials_of_host(self) -> list[Credential]:
        if self._all_credentials is not self.means.credentials:
            self._all_credentials = self.means.credentials
            self._credentials = [
                each for each in self._all_credentials if any(host.matches(self.target) for host in each.hosts)
            ]
        return self._credentials
