"""Picks the filters that a request needs. A new filter is named here, and nowhere else."""

from collections.abc import Sequence
from weakref import WeakSet

from msgspec.structs import replace

from stockade.model.bodies import Language
from stockade.model.model_apis import Endpoint
from stockade.model.record import Reason
from stockade.policy import bot_tokens
from stockade.policy.decision import Decision
from stockade.proxy.egress.failures import Refused
from stockade.proxy.filters import aws, foreign_credentials, scrubber
from stockade.proxy.filters.aws import AwsSigner
from stockade.proxy.filters.field_edits import Edits, edited
from stockade.proxy.filters.inspectors.git_push import GitPushInspector, PushQuota
from stockade.proxy.filters.inspectors.graphql import GraphqlInspector
from stockade.proxy.filters.inspectors.mcp import McpInspector
from stockade.proxy.filters.inspectors.model import ModelInspector
from stockade.proxy.filters.inspectors.readers import Reader
from stockade.proxy.filters.issued_tokens import IssuedTokens, TokenLearner
from stockade.proxy.filters.placeholders import PlaceholderSigner, require_none_misplaced
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.filter_protocols import Inspector, Outgoing, ResponseInspector, Signer
from stockade.proxy.http.held_body import HeldBody
from stockade.proxy.http.origins import PoolKey
from stockade.proxy.http.streams import OriginStream
from stockade.wire.events import WEBSOCKET, Request, Response
from stockade.wire.scrub.bodies import Body
from stockade.wire.scrub.encodings import SecretEncodings

_UNREADABLE_UPGRADE = Decision.refusal(
    Reason.UNKNOWN_PROTOCOL,
    "this Upgrade would leave the host's HTTP rules or the scrubbing of its credential behind; have the client use "
    "WebSocket, or allow the host with neither",
)


class SandboxFilters:
    """The state that one sandbox's filters keep between requests. The HTTP code is given its `for_host`."""

    def __init__(self) -> None:
        self.issued_tokens, self.pushes, self.reader = IssuedTokens(), PushQuota(), Reader()
        self.large_decoders = WeakSet[Body]()

    def for_host(self, sandbox: SandboxContext, pool_key: PoolKey) -> "_HostFilters":
        return _HostFilters(sandbox, pool_key, self)


class _Chain:
    """The `FilterChain` of one request: its signers, its scrubber and its token learner."""

    def __init__(
        self,
        kept: SandboxFilters,
        edits: Edits | None = None,
        signers: Sequence[Signer] = (),
        secrets: SecretEncodings | None = None,
        learner: TokenLearner | None = None,
    ) -> None:
        """`edits` come before the signers. They and `secrets` are None where no filter applies."""
        self.credentials = tuple([each for signer in signers for each in signer.credentials])
        self.credential_names = tuple([each.name for each in self.credentials])
        self.needs_body = any([each.needs_body for each in signers])  # noqa: C419 (a generator costs more)
        self._large_decoders = kept.large_decoders
        self._edits, self._signers, self._secrets, self._learner = edits, signers, secrets, learner

    def can_sign(self, request: Request) -> bool:
        for each in self.credentials:
            if not each.is_ready:
                return False
        return not (self.needs_body and request.has_body)

    def apply(
        self, request: Request, authority: str, body: HeldBody | None, origin: OriginStream
    ) -> tuple[Request, OriginStream]:
        if self._secrets is None:
            return request, origin
        if self._edits:
            request = replace(request, headers=edited(request.headers, self._edits))
        outgoing = Outgoing(request, self._secrets)
        for signer in self._signers:
            outgoing = signer.sign(outgoing, authority, body)
        if outgoing.secrets:
            origin = scrubber.ScrubbingStream(origin, outgoing.secrets, self._large_decoders)
        return outgoing.request, origin

    def inspector_for(self, request: Request, response: Response) -> ResponseInspector | None:
        return self._learner.inspector_for(request, response, bool(self.credentials)) if self._learner else None


_NO_FILTERS = _Chain(SandboxFilters())


class _HostFilters:
    """The `HostFilters` of one connection: it knows the credentials for that host, and builds each chain."""

    def __init__(self, sandbox: SandboxContext, pool_key: PoolKey, kept: SandboxFilters) -> None:
        self._kept = kept
        self._sandbox, self._pool_key, self._granted = sandbox, pool_key, sandbox.credentials
        target = pool_key.target
        self.credentials = [each for each in self._granted if any(host.matches(target) for host in each.hosts)]
        self.reads_paths = any(bot_tokens.SHAPE.fullmatch(each.placeholder.decode()) for each in self.credentials)
        self._judges_bodies = sandbox.egress.policy.judges_bodies(target)
        self._secrets = sandbox.known_secrets.encodings_for(target.host)
        self._learner = TokenLearner(kept.issued_tokens, target) if self.credentials else None
        self._guard = foreign_credentials.ForeignCredentialCheck(
            self.credentials, sandbox.known_secrets.placeholders, kept.issued_tokens
        )
        self.fields_read = self._guard.fields_read | scrubber.FIELDS_READ | aws.FIELDS_READ

    def are_current(self) -> bool:
        return self._granted is self._sandbox.credentials

    def inspector_for(self, request: Request) -> Inspector | None:
        if self._judges_bodies or self._granted is not self._sandbox.credentials:
            sandbox, target, reader = self._sandbox, self._pool_key.target, self._kept.reader
            match sandbox.egress.policy.reading(target, request.method, request.path):
                case Endpoint() as endpoint:
                    return ModelInspector(reader, sandbox, target, endpoint)
                case Language.GRAPHQL:
                    return GraphqlInspector(reader, sandbox, self._pool_key, request)
                case Language.MCP:
                    return McpInspector(reader, sandbox, target)
        return GitPushInspector(self._kept.pushes, request) if GitPushInspector.applies_to(request) else None

    def chain_for(self, request: Request, decision: Decision, other_methods: Sequence[str]) -> _Chain:
        if request.upgrade not in (None, WEBSOCKET) and (decision.has_http_rules or self.credentials or self._secrets):
            raise Refused(_UNREADABLE_UPGRADE)
        if not (self.credentials or self._secrets):
            return _NO_FILTERS
        if self.credentials:
            if request.method == "TRACE" or "TRACE" in other_methods:
                detail = "TRACE would send a credential back, so it is refused on a credential's hosts"
                raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))
            self._guard.check(request, decision, self.reads_paths)
        if edits := scrubber.scrubbable_encodings(request):
            request = replace(request, headers=edited(request.headers, edits))
        granted = [each for each in self.credentials if not each.by_rule or each.name in decision.credentials]
        found = (
            PlaceholderSigner.for_request(request, granted, self._secrets),
            AwsSigner.for_request(request, granted),
        )
        chain = _Chain(self._kept, edits, [each for each in found if each], self._secrets, self._learner)
        if not chain.credentials:
            require_none_misplaced(request, granted)
        elif not self._pool_key.tls:
            self._require_tunnel_for_plain_http(chain.credential_names)
        return chain

    def _require_tunnel_for_plain_http(self, names: Sequence[str]) -> None:
        tunnel = self._sandbox.egress.tunnels.get(self._pool_key.target.host.text)
        if tunnel is None or not tunnel.takes_credentials:
            fix = "use https" if tunnel is None else "add the tunnel with --allow-credentials"
            detail = f"{', '.join(names)} is not sent over plain HTTP: {fix}"
            raise Refused(Decision.refusal(Reason.INSECURE_CREDENTIAL, detail))
