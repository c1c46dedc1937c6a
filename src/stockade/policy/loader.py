"""Loads a policy file, for the command and the server. Whatever could be misread is an error with
its line and its fix.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import TypeVar

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_duration
from stockade.model.record import Transport
from stockade.model.text import quoted
from stockade.policy.git import GitRule, option_pattern, ref_pattern, repo_pattern
from stockade.policy.hidden import hidden_rules
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import HttpRule, Policy, Rule
from stockade.policy.trials import Expectation, Outcome, Trial
from stockade.text.decoding import Mistake
from stockade.text.document import Fields, Items, Node, Text, read

MISTAKES_SHOWN = 20  # A screenful.

# schema.json lists the same keys.
SECTIONS = ("rules", "tests", "$schema")
VERBS = ("allow", "deny", "ask")
OPTIONS = ("transport", "credentials", "foreign-credentials", "http", "git", "protocol", "timeout", "quiet")
GIT_KEYS = ("repo", "push", "delete", "options")

_INTERCEPTING = ("http", "git", "credentials", "foreign-credentials")
_CREDENTIAL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
# Valid host names all, but hardly what their writer meant.
_KEYWORDS = frozenset({"true", "false", "yes", "no", "on", "off", "null", "none", "all", "any"})

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Loaded:
    """A parsed policy file: the policy, warnings about it, and its `tests:`."""

    policy: Policy
    warnings: tuple[str, ...]
    tests: tuple[Expectation, ...]


def load(data: bytes | str, source: str) -> Loaded:
    """Raises InvalidInput with a line `SOURCE:LINE: cause; fix` for each faulty rule."""
    mistakes: list[Mistake] = []

    def each(nodes: tuple[Node, ...], parse: Callable[[Node, str], T]) -> Iterator[T]:
        for node in nodes:
            try:
                yield parse(node, source)
            except Mistake as mistake:
                mistakes.append(mistake)

    try:
        rule_nodes, test_nodes = _sections(read(data, "write `rules: []` to deny everything"))
    except Mistake as mistake:
        raise InvalidInput(f"{source}:{mistake.line}: {mistake}") from None
    policy = Policy(tuple(each(rule_nodes, rule_of)))
    tests = tuple(test for listed in each(test_nodes, _tests) for test in listed)
    if mistakes:
        raise InvalidInput("\n".join(f"{source}:{m.line}: {m}" for m in mistakes[:MISTAKES_SHOWN]))
    return Loaded(policy, tuple(hidden_rules(policy)), tests)


def check_credentials(policy: Policy, hosts_of: Mapping[str, Sequence[HostPattern]]) -> None:
    """Refuse rules that send a credential beyond its own hosts. Names not in `hosts_of` are skipped."""
    mistakes = [
        f"{rule.where}: the credential {name} is not for {pattern}; narrow the rule to its hosts"
        f" ({', '.join(map(str, hosts_of[name]))}), or set the credential again with this host"
        for rule in policy.rules
        for name in sorted(rule.credentials & hosts_of.keys())
        for pattern in rule.patterns
        if not any(own.covers(pattern) for own in hosts_of[name])
    ]
    if mistakes:
        raise InvalidInput("\n".join(mistakes[:MISTAKES_SHOWN]))


def _sections(root: Node) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    fields = _fields(root, SECTIONS) if isinstance(root, Fields) else {}
    if "rules" not in fields:
        raise Mistake(root.line, "the file has no `rules:`; start with that line, and list the rules below")
    rules, tests = fields["rules"], fields.get("tests", Items(root.line, ()))
    if not isinstance(rules, Items):
        raise Mistake(rules.line, "`rules` is not a list; start each rule with `- `, or write [] for none")
    if not isinstance(tests, Items):
        raise Mistake(tests.line, "`tests` is not a list; start each test with `- `, or write [] for none")
    return rules.items, tests.items


def rule_of(node: Node, source: str) -> Rule:
    verb, fields = _verb_and_fields(node, OPTIONS, "- allow: api.example.com")
    where = f"{source}:{node.line}"
    patterns = tuple(map(_host_pattern, _texts(fields.pop(verb), verb)))
    is_quiet = _is_quiet(verb, fields.pop("quiet", None))
    if verb == "deny":
        if fields:
            raise Mistake(node.line, f"a deny refuses the whole host; move `{min(fields)}` to an allow rule")
        return Rule(False, patterns, where, is_quiet=is_quiet)
    ask_seconds = _ask_seconds(verb, fields)
    if "protocol" in fields:
        _check_tcp(fields, patterns)
        return Rule(True, patterns, where, Transport.DIRECT, any_bytes=True, ask_seconds=ask_seconds)
    transport = _transport(fields["transport"]) if "transport" in fields else Transport.UPSTREAM
    credentials = _credentials(fields["credentials"]) if "credentials" in fields else frozenset[str]()
    http = tuple(http_rules_of(fields["http"], source)) if "http" in fields else None
    git = tuple(_git_rules(fields["git"], source)) if "git" in fields else None
    foreign = "foreign-credentials" in fields and _allows_foreign(fields["foreign-credentials"])
    if transport is Transport.DIRECT and (http or git or credentials or "foreign-credentials" in fields):
        key = "http" if http else "git" if git else "credentials" if credentials else "foreign-credentials"
        problem = f"`{key}` needs interception, which `transport: direct` turns off; remove one of the two"
        raise Mistake(fields["transport"].line, problem)
    rule = Rule(True, patterns, where, transport, credentials, http, git=git, ask_seconds=ask_seconds)
    return replace(rule, allows_foreign_credentials=True) if foreign else rule


def _allows_foreign(node: Node) -> bool:
    if not isinstance(node, Text) or node.value.lower() not in ("allow", "deny"):
        raise Mistake(node.line, "`foreign-credentials` takes one word; write `allow`, or `deny`, which is the default")
    return node.value.lower() == "allow"


def _is_quiet(verb: str, node: Node | None) -> bool:
    if node is None:
        return False
    if verb != "deny":
        raise Mistake(node.line, "`quiet` keeps a denial out of the summary; remove it from this rule")
    if not isinstance(node, Text) or node.value.lower() not in ("true", "false"):
        raise Mistake(node.line, "`quiet` is true or false; write one of them")
    return node.value.lower() == "true"


def _ask_seconds(verb: str, fields: dict[str, Node]) -> float | None:
    if (node := fields.get("timeout")) is None:
        return limits.ASK_SECONDS if verb == "ask" else None
    if verb != "ask":
        raise Mistake(node.line, "`timeout` is how long an `ask` waits for its answer; remove it from this rule")
    if isinstance(node, Text):
        seconds = _parsed(node, partial(parse_duration, what="`timeout`"))
        if 1 <= seconds <= limits.ASK_SECONDS_MOST:
            return seconds
    raise Mistake(node.line, "`timeout` is not a duration from 1s to 1h; write one like 30s or 10m")


def _check_tcp(fields: dict[str, Node], patterns: tuple[HostPattern, ...]) -> None:
    protocol = fields["protocol"]
    if not isinstance(protocol, Text) or protocol.value.lower() != "tcp":
        raise Mistake(protocol.line, "the only `protocol` is tcp; remove the line to allow TLS and HTTP")
    intercepted = "transport" in fields and _transport(fields["transport"]) is Transport.UPSTREAM
    if keys := [key for key in _INTERCEPTING if key in fields] + ["transport: upstream"] * intercepted:
        problem = f"`{keys[0]}` needs interception, which `protocol: tcp` turns off; remove one of the two"
        raise Mistake(protocol.line, problem)
    if open_ended := [pattern for pattern in patterns if pattern.port is None]:
        raise Mistake(protocol.line, f"`protocol: tcp` needs a port; add one to {open_ended[0]}, like :5432")


def http_rules_of(node: Node, source: str) -> Iterator[HttpRule]:
    if not isinstance(node, Items) or not node.items:
        fix = "list some below it, like `- allow: GET /**`, or remove it to allow every request"
        raise Mistake(node.line, f"`http` holds no list of rules; {fix}")
    for item in node.items:
        verb, fields = _verb_and_fields(item, ("timeout", "quiet"), "- allow: GET /**")
        for text in _texts(fields[verb], verb):
            rule = _parsed(text, partial(HttpRule.parse, allows=verb != "deny", where=f"{source}:{text.line}"))
            yield replace(rule, ask_seconds=_ask_seconds(verb, fields), is_quiet=_is_quiet(verb, fields.get("quiet")))


def _git_rules(node: Node, source: str) -> Iterator[GitRule]:
    if not isinstance(node, Items) or not node.items:
        raise Mistake(node.line, "`git` holds no list of repositories; list some below it, like `- repo: acme/app`")
    for item in node.items:
        fields = _fields(item, GIT_KEYS) if isinstance(item, Fields) else {}
        if "repo" not in fields:
            raise Mistake(item.line, "this names no repository; write `- repo: acme/app`, and `push:` below it")
        push, delete, options = (tuple(_git_names(fields.get(key), key)) for key in ("push", "delete", "options"))
        for text in _texts(fields["repo"], "repo"):
            yield GitRule(_parsed(text, repo_pattern), f"{source}:{text.line}", push, delete, options)


def _git_names(node: Node | None, key: str) -> Iterator[str]:
    for text in () if node is None or (isinstance(node, Items) and not node.items) else _texts(node, key):
        if text.bare and text.value.lower() in _KEYWORDS:
            fix = 'list names like [agent/*], or "*" for all; quote the word if it is a name'
            raise Mistake(text.line, f"{quoted(text.value)} has no special meaning; {fix}")
        yield _parsed(text, option_pattern if key == "options" else ref_pattern)


def _tests(node: Node, source: str) -> list[Expectation]:
    verb, fields = _verb_and_fields(node, (), "- allow: GET https://api.example.com/")
    texts = _texts(fields[verb], verb)
    return [Expectation(f"{source}:{text.line}", _parsed(text, Trial.parse), Outcome(verb)) for text in texts]


def _host_pattern(text: Text) -> HostPattern:
    if text.bare and text.value.lower() in _KEYWORDS:
        fix = 'write a host name, or "*" for every name; quote the word if a host has that name'
        raise Mistake(text.line, f"{quoted(text.value)} has no special meaning; {fix}")
    return _parsed(text, HostPattern.parse)


def _transport(node: Node) -> Transport:
    if isinstance(node, Text) and node.value.lower() in tuple(Transport):
        return Transport(node.value.lower())
    shown = quoted(node.value) if isinstance(node, Text) else "this"
    raise Mistake(node.line, f"{shown} is not a transport; write `upstream` or `direct`")


def _credentials(node: Node) -> frozenset[str]:
    names = () if isinstance(node, Items) and not node.items else _texts(node, "credentials")
    for name in names:
        # Not quoted in the message: what stands here by mistake may be the secret itself.
        if not _CREDENTIAL_NAME.fullmatch(name.value):
            raise Mistake(name.line, "this is not a credential's name; list names like [one-token, other]")
    return frozenset(name.value for name in names)


def _verb_and_fields(node: Node, options: tuple[str, ...], example: str) -> tuple[str, dict[str, Node]]:
    if not isinstance(node, Fields):
        raise Mistake(node.line, f"this is not a rule; write `{example}`, with a space after the colon")
    fields = _fields(node, VERBS + options)
    verbs = [key for key in fields if key in VERBS]
    if not verbs:
        raise Mistake(node.line, "the rule has no `allow` or `deny`; add one, or remove this line's dash")
    if len(verbs) > 1:
        problem = f"one rule has both `{verbs[0]}` and `{verbs[1]}`; start the second with a dash of its own"
        raise Mistake(fields[verbs[1]].line, problem)
    return verbs[0], fields


def _fields(node: Fields, known: tuple[str, ...]) -> dict[str, Node]:
    fields: dict[str, Node] = {}
    for key, value in node.pairs:
        name = key.value if isinstance(key, Text) else ""
        if name in fields:
            raise Mistake(key.line, f"`{name}` is repeated; merge the two, or start a new rule with a dash")
        if name not in known:
            raise Mistake(key.line, f"unknown key {quoted(name)}; {_key_fix(name.lower(), known)}")
        fields[name] = value
    return fields


def _key_fix(name: str, known: tuple[str, ...]) -> str:
    if near := get_close_matches(name, known, n=1):
        return f"did you mean `{near[0]}`?"
    if known == GIT_KEYS:
        return "a git rule has `repo`, which may be fetched, and `push`, `delete` and `options`"
    if name in GIT_KEYS:
        return "it belongs in a list under `git:`, so check its indentation"
    if name in SECTIONS:
        return "it belongs at the top level, so remove its indentation"
    if name in VERBS + OPTIONS:
        return "it belongs in a rule under `rules:`, so check its indentation"
    return "use " + ", ".join(f"`{key}`" for key in known if key != "$schema")


def _texts(node: Node, key: str) -> list[Text]:
    """One value, or a list of them."""
    items = node.items if isinstance(node, Items) else (node,)
    texts = [item for item in items if isinstance(item, Text) and item.value]
    if not texts or len(texts) < len(items):
        raise Mistake(node.line, f"`{key}` has an empty or nested value; give it one value or a list of them")
    return texts


def _parsed(text: Text, parse: Callable[[str], T]) -> T:
    try:
        return parse(text.value)
    except InvalidInput as error:
        raise Mistake(text.line, str(error)) from None
