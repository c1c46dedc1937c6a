"""GitHub's API, as far as `gh` needs it. It refuses nothing to one who is logged in, as for a repository's admin."""

import json

import graphql
from graphql.language import ast

import lab

_LISTS = ("nodes", "edges", "reactionGroups")
_ABSENT = ("parent", "milestone", "autoMergeRequest", "issueType")
_FIELDS = ("isInMergeQueue", "isMergeQueueEnabled", "projectItems", "stateReason", "event", "autoMergeAllowed")
_SCALARS = {
    "number": 7,
    "title": "Fix it",
    "body": "Some words",
    "login": "acme",
    "state": "OPEN",
    "baseRefName": "main",
    "headRefName": "agent/fix",
    "mergeStateStatus": "CLEAN",
    "viewerPermission": "ADMIN",
    "hasIssuesEnabled": True,
    "status": "COMPLETED",
    "conclusion": "SUCCESS",
}
_BY_PARENT = {
    ("repository", "name"): "app",
    ("headRepository", "name"): "app",
    ("defaultBranchRef", "name"): "main",
    ("contexts", "name"): "build",
    ("contexts", "__typename"): "CheckRun",
    ("issue", "__typename"): "Issue",
}


class GitHub:
    """`changes` has the name of each mutation, and the method and path of each REST call that is no GET."""

    def __init__(self, host, token):
        self.changes, self.has_pull_request = [], False
        self._host, self._token = host, token

    def answer(self, request):
        if request.header("Authorization") not in (f"token {self._token}", f"Bearer {self._token}"):
            return _reply({"message": "Bad credentials"}, 401)
        if request.path.endswith("/graphql"):
            if looked_up := (json.loads(request.body).get("variables") or {}).get("value"):
                name = "acme/app" if looked_up.startswith("id-of-") else "stranger/app"
                return _reply({"data": {"node": None if looked_up == "unknown" else {"nameWithOwner": name}}})
            definitions = graphql.parse(json.loads(request.body)["query"]).definitions
            fragments = {each.name.value: each for each in definitions if isinstance(each, ast.FragmentDefinitionNode)}
            (operation,) = (each for each in definitions if isinstance(each, ast.OperationDefinitionNode))
            if operation.operation is ast.OperationType.MUTATION:
                self.changes += [each.name.value for each in operation.selection_set.selections]
                self.has_pull_request |= "createPullRequest" in self.changes
            return _reply({"data": self._object("", operation, fragments)})
        if request.method != "GET":
            self.changes.append(f"{request.method} {request.path}")
        if "diff" in (request.header("Accept") or ""):
            return lab.response(b"+a line\n")
        return _reply({"installed_version": "3.20.0", "content": "", "workflows": [], "workflow_runs": []})

    def _object(self, parent, node, fragments):
        found = {}
        for each in node.selection_set.selections:
            if isinstance(each, ast.FieldNode):
                found[(each.alias or each.name).value] = self._value(parent, each, fragments)
            else:
                inner = fragments[each.name.value] if isinstance(each, ast.FragmentSpreadNode) else each
                found |= self._object(parent, inner, fragments)
        return found

    def _value(self, parent, field, fragments):
        name = field.name.value
        if name == "fields":
            return [{"name": each} for each in _FIELDS]
        if name in _ABSENT:
            return None
        if field.selection_set is None:
            scalars = {**_SCALARS, "id": f"id-of-{parent}", "url": f"https://{self._host}/acme/app/pull/7"}
            return _BY_PARENT.get((parent, name), scalars.get(name))
        if name not in _LISTS:
            return self._object(name, field, fragments)
        is_empty = parent == "pullRequests" and not self.has_pull_request
        return [] if is_empty else [self._object(parent, field, fragments)]


def _reply(body, status=200):
    return lab.response(json.dumps(body).encode(), status=status, headers=[("Content-Type", "application/json")])
