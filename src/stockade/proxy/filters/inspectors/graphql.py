"""The inspector of GraphQL requests, for a rule's `graphql`."""

from stockade.policy.decision import Decision
from stockade.proxy.egress.verdicts import Reply
from stockade.proxy.filters.inspectors.json_body import JsonInspector, json_reply, message_of, require_no_upgrade
from stockade.wire.events import Request
from stockade.wire.inspect import graphql_requests
from stockade.wire.inspect.graphql_requests import GraphqlRequest, Persisted
from stockade.wire.inspect.strict_json import Effort


class GraphqlInspector(JsonInspector[GraphqlRequest]):
    """Reads one request's root fields, and refuses with GraphQL's `errors`."""

    def parse(self, request: Request, data: bytes, effort: Effort) -> GraphqlRequest:
        require_no_upgrade(request)
        return graphql_requests.read(request, data, effort)

    def refusal(self, denial: Decision) -> Reply:
        # For this code, Apollo's clients send the query's text after all.
        code = "PERSISTED_QUERY_NOT_SUPPORTED" if isinstance(self._fault, Persisted) else "FORBIDDEN"
        error = {"message": message_of(denial), "extensions": {"code": code, "reason": denial.reason}}
        batch = self._found.batch if self._found else None
        return json_reply(denial, {"errors": [error]} if batch is None else [{"errors": [error]}] * batch)
