"""`stockade policy learn`: writes the narrowest policy that allows the recorded calls. Their names and paths are
untrusted.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from stockade.model import limits
from stockade.model.bodies import Language, ModelCall, Operations
from stockade.model.errors import InvalidInput
from stockade.model.model_apis import BASE_PATHS
from stockade.model.push import BRANCHES, Push
from stockade.model.record import Transport
from stockade.model.text import printable
from stockade.policy.git import GitRequest, Service, repo_name
from stockade.policy.models import base_path
from stockade.policy.operations import is_housekeeping
from stockade.policy.paths import RequestPath
from stockade.policy.rules import METHODS
from stockade.policy.tools.folding import fold, literal
from stockade.policy.tools.recorded import Recorded

DENIALS_SHOWN = 30

_PLAIN = re.compile(r"[A-Za-z][\w./@%*+=-]*(?:[ ,:][\w./@%*+=-]+)*", re.ASCII)
_NAME = re.compile(r"[\w!-)+-~]+(?: [\w!-)+-~]+)*")  # With no star, and nothing that cannot be seen.
_WORD = re.compile(r"true|false|yes|no|on|off|null|none|all|any", re.IGNORECASE)


def learn(sandbox: str, calls: Sequence[Recorded], stored_credentials: Collection[str]) -> str:
    by_place: dict[str, list[Recorded]] = {}
    for each in calls:
        if each.allowed:
            by_place.setdefault(each.trial.call.place, []).append(each)
    lines = [_comment(f"What the sandbox {sandbox} did. Review each rule before you rely on it.")]
    lines.append("rules:" if by_place else "rules: []")
    for place in sorted(by_place):
        lines.append(f"  - allow: {_scalar(place)}")
        lines += (f"    {line}" for line in _options(by_place[place], stored_credentials))
    return "\n".join([*lines, *_denials(calls), ""])


def _options(calls: list[Recorded], stored_credentials: Collection[str]) -> Iterator[str]:
    if any(each.trial.any_bytes for each in calls):
        yield "protocol: tcp"
        return
    requests = [each for each in calls if each.trial.call.method]
    if not requests and any(each.transport is Transport.DIRECT for each in calls):
        yield "transport: direct"
        return
    used = {name for each in calls for name in each.credentials}
    if listed := sorted(used.intersection(stored_credentials)):
        yield f"credentials: {_list(listed)}"
    for name in sorted(used.difference(stored_credentials)):
        yield _comment(f"It used the secret {name}: keep --secret {name}@{calls[0].trial.call.place}")
    if not requests:
        yield from (_comment("It made no request here."), "http:", '  - deny: "* /**"')
    elif unreadable := next(filter(_is_unreadable, requests), None):
        yield _comment(f"Every request passes, since HTTP rules would refuse this one: {unreadable.trial}")
    else:
        yield from _model_rules(requests)
        yield from (line for each in Language for line in _operation_rules(each, requests))
        yield from _request_rules(
            [each for each in requests if not isinstance(each.trial.body, ModelCall | Operations)]
        )


def _model_rules(requests: list[Recorded]) -> Iterator[str]:
    found = [(each.trial.call, each.trial.body) for each in requests if isinstance(each.trial.body, ModelCall)]
    if found:
        yield "model:"
    for api in sorted({body.api for _, body in found}):
        bodies = [body for _, body in found if body.api is api]
        bases = {base_path(api, call.method or "", call.path or "") for call, body in found if body.api is api}
        yield f"  - api: {api}"
        if not bases <= {None, *BASE_PATHS[api]}:
            yield f"    path: {_list(map(_exact_path, sorted(filter(None, bases))))}"
        yield f"    models: {_list(sorted({name for each in bodies for name in each.models}))}"
        if tools := sorted({name for each in bodies for name in each.tools}):
            yield f"    tools: {_list(tools)}"


def _operation_rules(language: Language, requests: list[Recorded]) -> Iterator[str]:
    trials = (each.trial for each in requests)
    found = [(x.call, x.body) for x in trials if isinstance(x.body, Operations) and x.body.language is language]
    if not found:
        return
    yield f"{language}:"
    paths = sorted({(call.path or "").rstrip("/") or "/" for call, _ in found})
    yield f"  - path: {_list(map(_exact_path, paths))}"
    for each in sorted({each for _, body in found for each in body.items if not is_housekeeping(each)}):
        is_plain = _NAME.fullmatch(each.name) and not {" ", ","}.intersection(each.name)
        yield f"  - allow: {_scalar(str(each))}" if is_plain else "  " + _comment(f"Left out: {each}")


def _exact_path(path: str) -> str:
    return "/".join(map(literal, path.split("/")))


def _request_rules(requests: list[Recorded]) -> Iterator[str]:
    try:
        repos, others = _split_off_git(requests)
    except InvalidInput as error:
        repos, others = {}, requests
        yield _comment(f"No git rules, so a push that passes can change any ref: {error}.")
    if repos:
        yield "git:"
    for repo, calls in sorted(repos.items()):
        yield f"  - repo: {_scalar('/'.join(map(literal, repo[1:].split('/'))) or '/')}"
        pushes = [each.trial.body for each in calls if isinstance(each.trial.body, Push)]
        for key, names in (
            ("push", {_short(ref) for push in pushes for ref in push.updated}),
            ("delete", {_short(ref) for push in pushes for ref in push.deleted}),
            ("options", {option for push in pushes for option in push.options}),
        ):
            if plain := sorted(filter(_NAME.fullmatch, names)):
                yield f"    {key}: {_list(plain)}"
            yield from ("    " + _comment(f"Left out of `{key}`: {each}") for each in sorted(names.difference(plain)))
    if unknown := sorted({each.trial.call.method or "" for each in others} - METHODS):
        yield _comment(f"`*` stands for every method, since no rule can name {', '.join(unknown)}.")
    if others:
        yield "http:"
        yield from (f"  - allow: {_scalar(rule)}" for rule in _http_rules(others))


def _split_off_git(requests: list[Recorded]) -> tuple[dict[str, list[Recorded]], list[Recorded]]:
    repos: dict[str, list[Recorded]] = {}
    others = []
    for each in requests:
        git = GitRequest.of(each.trial.call.method or "", _path(each))
        if git is None or git.service is Service.FILE:
            others.append(each)
        elif git.service is Service.PUSH and each.trial.body is None:
            raise InvalidInput("the record of a push does not hold all its refs")
        else:
            repos.setdefault(repo_name(git.repo.raw), []).append(each)
    return repos, others


def _http_rules(requests: list[Recorded]) -> Iterator[str]:
    paths: dict[str, list[str]] = {}
    for call in (each.trial.call for each in requests):
        paths.setdefault(call.method if call.method in METHODS else "*", []).append(call.path or "/")
    methods: dict[str, set[str]] = {}
    for method in paths:
        for pattern in fold(paths[method]):
            methods.setdefault(pattern, set()).add(method)
    for pattern, used in sorted(methods.items()):
        shown = {"*"} if "*" in used else used - {"HEAD"} if "GET" in used else used
        yield f"{','.join(sorted(shown))} {pattern}"


def _path(request: Recorded) -> RequestPath:
    path = request.trial.call.path or ""
    return RequestPath.parse(path[: path.rfind("/") + 1] if len(path) >= limits.RECORD_TEXT else path)


def _is_unreadable(request: Recorded) -> bool:
    try:
        _path(request)
    except InvalidInput:
        return True
    return False


def _denials(calls: Sequence[Recorded]) -> Iterator[str]:
    allowed = {each.trial for each in calls if each.allowed}
    hosts = {trial.call.host for trial in allowed}
    denied = dict.fromkeys(
        f"{each.trial} ({each.reason})"
        for each in calls
        if each.trial not in allowed and (each.trial.call.port or each.trial.call.host not in hosts)
    )
    if denied:
        yield from ("", _comment("These were denied, and have no rule above:"))
    yield from (_comment(f"  {each}") for each in list(denied)[:DENIALS_SHOWN])
    if len(denied) > DENIALS_SHOWN:
        yield _comment(f"  and {len(denied) - DENIALS_SHOWN} more; see `stockade audit --denied`")


def _short(ref: str) -> str:
    branch = ref.removeprefix(BRANCHES)
    return ref if branch.startswith(("refs/", "+", "-")) else branch


def _comment(text: str) -> str:
    return f"# {printable(text[:200])}"


def _scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and not _WORD.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _list(texts: Iterable[str]) -> str:
    items = (json.dumps(each, ensure_ascii=False) if "," in each else _scalar(each) for each in texts)
    return f"[{', '.join(items)}]"
