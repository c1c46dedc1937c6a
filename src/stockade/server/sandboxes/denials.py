"""Turns the denials that were recorded while a command ran into hints for its user."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stockade.model.bodies import Api
from stockade.model.facts import Cause, RuleDenial, facts_of
from stockade.model.record import Reason
from stockade.policy.git import repo_name, shown_name
from stockade.policy.hosts import join_port
from stockade.policy.models import base_path
from stockade.policy.tools.folding import literal

_GIT_KEYS = {Cause.GIT_PUSH: "push", Cause.GIT_DELETE: "delete", Cause.GIT_OPTION: "options"}
_OPERATION_KEYS = {Cause.NO_GRAPHQL_RULE: "graphql", Cause.NO_MCP_RULE: "mcp"}
_MODEL_KEYS = {Cause.MODEL: "models", Cause.MODEL_TOOL: "tools"}


@dataclass(frozen=True, slots=True)
class Denial:
    """A denied call, and what would allow it."""

    call: str
    reason: str
    fix: str


def explain(records: list[dict[str, Any]], added: Sequence[str] = ()) -> list[Denial]:
    """Of the requests to a host that has no rule, the first stands for all. `added` has the sources of added rules."""
    found: dict[object, Denial] = {}
    for record in records:
        is_added = (record["rule"] or "").startswith(tuple(f"{each}:" for each in added))
        fix = _fix_for_added(record) if is_added else None
        denial = Denial(_call(record), record["reason"], fix or _fix(record))
        is_for_its_host = record["reason"] == Reason.NO_RULE and record["method"]
        found.setdefault((record["host"], record["port"], denial.fix) if is_for_its_host else denial, denial)
    return list(found.values())


def _call(record: dict[str, Any]) -> str:
    host, port = record["host"], record["port"]
    if host is None:
        return "a lookup" if record["kind"] == "dns" else "a connection"
    place = host if port is None else join_port(host, port)
    return f"{record['method']} {place}{record['path']}" if record["method"] else str(place)


def _as_pattern(path: str) -> str:
    """One that matches this path alone: an agent that asks for /** must not get that suggested."""
    return "/".join(map(literal, path.split("/")))


def _fix_for_added(record: dict[str, Any]) -> str | None:
    """The rule is a preset's or an option's, so the user has no file to edit."""
    denial = facts_of(record).denial or RuleDenial()
    if denial.cause in (Cause.NO_HTTP_RULE, Cause.NO_MODEL_ENDPOINT, Cause.NO_GIT_RULE):
        host = record["host"] if record["port"] == 443 else join_port(record["host"], record["port"])
        return f"[{record['rule']}] does not cover it; to allow it without your login, add --allow {host}"
    if denial.cause in (Cause.NO_GRAPHQL_RULE, Cause.GRAPHQL_BOUNDS):
        return f"{record['detail']}; more takes a policy with its own rule or `include` for the host, and a credential"
    if denial.cause is Cause.GIT_PUSH:
        return f"to allow it, add --git-push {shown_name(denial.name or '')}"
    if denial.cause is Cause.MODEL_TOOL:
        option = "--web-search" if denial.name == "web_search" else f"--model-tool {denial.name}"
        return f"to let the model's provider do that, add {option}"
    if denial.cause is Cause.MODEL:
        return f"to allow it, list {denial.name} under `models:` in the agent's preset"
    return record["detail"] if denial.cause in _GIT_KEYS else None


def _http_entry(record: dict[str, Any]) -> str:
    return f"add `- allow: {record['method']} {_as_pattern(record['path'])}` under `http:` of [{record['rule']}]"


def _fix_on_a_models_host(record: dict[str, Any]) -> str:
    """An `http` entry would take a model call past the lists of models and tools, uncounted."""
    for api in Api:
        if base := base_path(api, record["method"], record["path"]):
            entry = f"`{{api: {api}, path: {json.dumps(_as_pattern(base))}}}`"
            return f"to allow it, list {entry} under `model:` of [{record['rule']}]"
    return f"to allow it, with its body neither judged nor counted, {_http_entry(record)}"


def _fix(record: dict[str, Any]) -> str:
    reason, rule, detail = record["reason"], record["rule"], record["detail"] or ""
    denial = facts_of(record).denial or RuleDenial()
    if denial.by_ceiling:
        return f"{detail}; an admin can change that with `stockade policy ceiling`"
    if record["kind"] == "dns" and (record["host"] or "").endswith((".in-addr.arpa", ".ip6.arpa")):
        return "a reverse lookup gets no answer under any rule, and programs seldom need one"
    if reason == Reason.NO_RULE:
        usual = record["port"] in (None, 80, 443) and ":" not in record["host"]
        pattern = record["host"] if usual or record["port"] is None else join_port(record["host"], record["port"])
        return f"to allow it, add --allow {pattern}"
    if denial.cause is Cause.NO_HTTP_RULE:
        return f"to allow it, {_http_entry(record)}"
    if denial.cause is Cause.NO_MODEL_ENDPOINT:
        return _fix_on_a_models_host(record)
    if denial.cause is Cause.NO_GIT_RULE:
        repo = _as_pattern(repo_name(re.sub(r"/(info/refs|git-[a-z]+-pack)\Z", "", record["path"])))[1:]
        return f"to allow it, add `- repo: {repo}` under `git:` of [{rule}]"
    if denial.cause in _GIT_KEYS:
        return f"to allow it, list {shown_name(denial.name or '')} under `{_GIT_KEYS[denial.cause]}:` of [{rule}]"
    if denial.cause in _OPERATION_KEYS:
        entry = json.dumps((denial.name or "").replace("*", "?"), ensure_ascii=False)  # No wildcard of the agent's.
        return f"to allow it, add `- allow: {entry}` under `{_OPERATION_KEYS[denial.cause]}:` of [{rule}]"
    if denial.cause is Cause.GRAPHQL_BOUNDS:
        return f"{detail}; to allow it, add an entry under `graphql:` with other `arguments` or `fields` than [{rule}]"
    if denial.cause in _MODEL_KEYS:
        return f"to allow it, list {denial.name} under `{_MODEL_KEYS[denial.cause]}:` of [{rule}]"
    if reason == Reason.BUDGET:  # After its figures, the detail speaks to the agent.
        return f"{detail.partition(';')[0]}; to allow more, raise --budget or the rule's `budget`, whichever is lower"
    if reason == Reason.APPROVAL and rule:
        return f"{detail}; [{rule}] holds such calls for `stockade approval`"
    if reason in (Reason.RULE, Reason.HTTP_RULE) and rule:
        return f"to allow it, remove or narrow [{rule}]"
    return str(detail)
