"""What may pass on one client connection. Every request on it is judged here, whatever its HTTP version."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from stockade.dial.egress import Egress
from stockade.dial.failures import Refused
from stockade.dial.openings import requested_host, require_same
from stockade.gateway import signing
from stockade.gateway.injection import inject
from stockade.gateway.known_secrets import KnownSecrets
from stockade.gateway.origins import Origins, Way
from stockade.gateway.scrubbing import asking_for_the_readable
from stockade.model import limits
from stockade.model.push import Push
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.grant import Credential
from stockade.wire.events import Request
from stockade.wire.scrub.forms import Forms

# Many frameworks act on these in place of the request's own method or path.
_METHOD_OVERRIDES = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_PATH_OVERRIDES = frozenset((b"x-original-url", b"x-rewrite-url"))
_NOTHING = Forms(())


@dataclass(slots=True)
class Means:
    """What the gateway has for one sandbox."""

    egress: Egress
    origins: Origins
    renew: Callable[[str], Awaitable[None]]  # Has the named credential replaced, or raises NotRenewed.
    credentials: Sequence[Credential] = ()
    known: KnownSecrets = field(default_factory=KnownSecrets)  # Their values, and former ones that origins may hold.
    room_for_bodies: int = limits.SIGNED_BODY_BYTES
    room_for_pushes: int = limits.PUSHES


class Permit(Struct, frozen=True, gc=False):
    decision: Decision
    outgoing: Request  # With the real values in it.
    used: tuple[Credential, ...] = ()
    forms: Forms = _NOTHING  # To scrub from its response.


class Route:
    def __init__(self, means: Means, way: Way) -> None:
        self.means, self.way, self.target = means, way, way.target
        self.authority = str(way.target)
        self._agreed: str | None = None
        self._all_credentials: Sequence[Credential] | None = None
        self._credentials: list[Credential] = []
        self._forms = _NOTHING
        self._last: Permit | None = None
        self._last_fields: tuple[object, ...] = ()

    def judge(self, request: Request, push: Push | None = None) -> Permit:
        """Raises Refused. The permit holds only once the questions of its decision are answered."""
        if request.authority != self._agreed or request.for_proxy or request.method == "CONNECT":
            require_same(requested_host(request, self.target.port), self.target)
            self._agreed = request.authority
        decision = self._decide(request.method, request.path, push)
        if self._all_credentials is not self.means.credentials:
            self._find_credentials()
        # Most requests on a connection differ only in their path, which has been judged above.
        fields = request.method, request.query, request.headers
        if (last := self._last) is not None and last.decision is decision and self._last_fields == fields:
            return Permit(
                decision,
                replace(request, headers=last.outgoing.headers, query=last.outgoing.query),
                last.used,
                last.forms,
            )
        credentials, forms = self._credentials, self._forms
        overrides = (
            self._judge_methods(request, decision, bool(credentials)) if credentials or decision.has_http_rules else ()
        )
        if not (credentials or forms):
            return Permit(decision, request)
        granted = [each for each in credentials if not each.by_rule or each.name in decision.credentials]
        outgoing, used, basic = inject(asking_for_the_readable(request), granted)
        if used:
            self._judge_use(request, used)
        permit = Permit(decision, outgoing, used, forms.adding(basic) if basic else forms)
        if not overrides:  # Those are judged together with the path.
            self._last, self._last_fields = permit, fields
        return permit

    def _decide(self, method: str, path: str, push: Push | None = None) -> Decision:
        decision = self.means.egress.policy.decide_request(self.target, method, path, push)
        if not decision.allowed:
            raise Refused(decision)
        return decision

    def _judge_methods(self, request: Request, decision: Decision, has_credentials: bool) -> list[str]:
        """Returns the methods that its fields name."""
        methods = [request.method]
        for name, value in request.headers:
            lower = name.lower().replace(b"_", b"-")  # CGI and its heirs do not tell the two apart.
            if lower in _METHOD_OVERRIDES:
                methods += [each.strip() for each in value.decode("latin-1").upper().split(",")]
            elif lower in _PATH_OVERRIDES and decision.has_http_rules:
                detail = f"{name.decode()} would name a path that the HTTP rules did not judge"
                raise Refused(Decision.refusal(Reason.MALFORMED, detail))
        for method in set(methods[1:]):
            if set(self._decide(method, request.path).questions) - set(decision.questions):
                detail = "a field overrides the method with one that needs an approval; send that method itself"
                raise Refused(Decision.refusal(Reason.APPROVAL, detail))
        if has_credentials and "TRACE" in methods:
            detail = "TRACE would send a credential back, so it is refused on a credential's hosts"
            raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))
        return methods[1:]

    def _judge_use(self, request: Request, used: Sequence[Credential]) -> None:
        if not self.way.tls:
            tunnel = self.means.egress.tunnels.get(self.target.host.text)
            if tunnel is None or not tunnel.takes_credentials:
                fix = "use https" if tunnel is None else "add the tunnel with --allow-credentials"
                detail = f"{', '.join(each.name for each in used)} is not sent over plain HTTP: {fix}"
                raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))
        for each in used:
            if each.aws_key_id and (signing.declared_hash(request) or b"").startswith(b"STREAMING-AWS4"):
                detail = "a body whose chunks are signed one by one cannot be signed again: turn payload signing off"
                raise Refused(Decision.refusal(Reason.MALFORMED, detail))

    def _find_credentials(self) -> None:
        means, target = self.means, self.target
        self._all_credentials, self._last = means.credentials, None
        self._credentials = [each for each in means.credentials if any(host.matches(target) for host in each.hosts)]
        self._forms = means.known.forms_for(target.host)
