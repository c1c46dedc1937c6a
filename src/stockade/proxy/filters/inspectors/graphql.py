"""The inspector of GraphQL requests, for a rule's `graphql`."""

import asyncio
import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec.structs import replace

from stockade.model import limits
from stockade.model.facts import Cause, Facts, RuleDenial
from stockade.model.record import Reason
from stockade.policy.decision import Decision
from stockade.policy.field_bounds import Lookup
from stockade.proxy.egress.failures import Refused
from stockade.proxy.egress.verdicts import Reply
from stockade.proxy.filters.inspectors import json_body
from stockade.proxy.filters.inspectors.readers import Reader
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.exchange import Exchange
from stockade.proxy.http.origins import PoolKey
from stockade.proxy.http.own_request import OwnRequest
from stockade.proxy.http.route import Route
from stockade.wire.events import Request
from stockade.wire.inspect import graphql_requests
from stockade.wire.inspect.graphql_requests import GraphqlRequest, Persisted
from stockade.wire.inspect.strict_json import Effort

_is_looking_up = ContextVar("is_looking_up", default=False)  # So a lookup that needs a lookup is refused.
_JSON = b"application/json"


class GraphqlInspector(json_body.JsonInspector[GraphqlRequest]):
    """Reads one request's root fields, makes the lookups that its rules want, and refuses with GraphQL's `errors`."""

    def __init__(self, reader: Reader, sandbox: SandboxContext, pool_key: PoolKey, request: Request) -> None:
        super().__init__(reader)
        self._sandbox, self._pool_key, self._request = sandbox, pool_key, request

    def parse(self, request: Request, data: bytes, effort: Effort) -> GraphqlRequest:
        json_body.require_no_upgrade(request)
        return graphql_requests.read(request, data, effort)

    async def admit(self, decision: Decision) -> None:
        if len(lookups := dict.fromkeys(decision.lookups)) > limits.GRAPHQL_LOOKUPS:
            raise Refused(
                Decision.refusal(Reason.LIMIT, f"over {limits.GRAPHQL_LOOKUPS} ids would have to be looked up")
            )
        for each in lookups:
            found = {text.casefold() for text in await self._look_up(each)}
            if not found or not found <= {text.casefold() for text in each.equals}:
                detail = f"the server does not confirm that {each.argument} belongs to {' or '.join(each.equals)}"
                facts = Facts(denial=RuleDenial(cause=Cause.GRAPHQL_BOUNDS))
                raise Refused(Decision(False, Reason.HTTP_RULE, each.rule, detail=detail, facts=facts))

    async def _look_up(self, lookup: Lookup) -> list[str]:
        """With the request's own login, and judged and recorded as any other. Empty unless it is answered cleanly."""
        if _is_looking_up.get():
            return []
        head = json_body.without_headers(self._request, b"content-encoding", b"content-type", b"accept", b"expect")
        fields = [*json_body.asking_for_plain(head).headers, (b"Content-Type", _JSON), (b"Accept", _JSON)]
        own = OwnRequest(msgspec.json.encode({"query": lookup.query, "variables": {"value": lookup.value}}))
        exchange = Exchange(Route(self._sandbox, self._pool_key), own, lambda _: None)
        outer = _is_looking_up.set(True)
        try:
            with contextlib.suppress(TimeoutError, ValueError, RecursionError, msgspec.DecodeError):
                async with asyncio.timeout(limits.GRAPHQL_LOOKUP_SECONDS):
                    head = replace(head, method="POST", query=None, headers=fields, streamed=False)
                    status, text, _ = await own.send(head, exchange)
                answer = msgspec.json.decode(text, type=dict)
                if status == 200 and not answer.get("errors"):
                    return list(_leaves(answer.get("data")))
            return []
        finally:
            _is_looking_up.reset(outer)

    def refusal(self, denial: Decision) -> Reply:
        # For this code, Apollo's clients send the query's text after all.
        code = "PERSISTED_QUERY_NOT_SUPPORTED" if isinstance(self._fault, Persisted) else "FORBIDDEN"
        error = {"message": json_body.message_of(denial), "extensions": {"code": code, "reason": denial.reason}}
        batch = self._found.batch if self._found else None
        return json_body.json_reply(denial, {"errors": [error]} if batch is None else [{"errors": [error]}] * batch)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield str(value)
