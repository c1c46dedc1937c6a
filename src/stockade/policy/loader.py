"""Loads a policy file, for the command and the server. Whatever could be misread is an error with
its line and its fix.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from stockade.model import limits
from stockade.model.bodies import Language
from stockade.model.errors import InvalidInput
from stockade.model.record import Transport
from stockade.model.text import quoted
from stockade.policy import syntax
from stockade.policy.body_keys import model_rules_of, operation_rules_of
from stockade.policy.git import GitRule, repo_pattern
from stockade.policy.hidden import hidden_rules
from stockade.policy.patterns import HostPattern
from stockade.policy.rule_sets import templates
from stockade.policy.rule_sets.joining import Included, joined
from stockade.policy.rules import HttpRule, Policy, Rule
from stockade.policy.trials import Expectation, Outcome, Trial
from stockade.text.decoding import Mistake
from stockade.text.document import Fields, Items, Node, Text, read

MISTAKES_SHOWN = 20  # A screenful.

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
        if surplus := list(filter(_is_include, rule_nodes))[limits.INCLUDES :]:
            raise Mistake(surplus[0].line, f"a policy has at most {limits.INCLUDES} includes; write rules for the rest")
    except Mistake as mistake:
        raise InvalidInput(f"{source}:{mistake.line}: {mistake}") from None
    policy = Policy(tuple(joined(rule for listed in each(rule_nodes, _rules_of) for rule in listed)))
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
    fields = syntax.fields_of(root, syntax.SECTIONS) if isinstance(root, Fields) else {}
    if "rules" not in fields:
        raise Mistake(root.line, "the file has no `rules:`; start with that line, and list the rules below")
    rules, tests = fields["rules"], fields.get("tests", Items(root.line, ()))
    if not isinstance(rules, Items):
        raise Mistake(rules.line, "`rules` is not a list; start each rule with `- `, or write [] for none")
    if not isinstance(tests, Items):
        raise Mistake(tests.line, "`tests` is not a list; start each test with `- `, or write [] for none")
    return rules.items, tests.items


def _is_include(node: Node) -> bool:
    return isinstance(node, Fields) and any(isinstance(key, Text) and key.value == "include" for key, _ in node.pairs)


def _rules_of(node: Node, source: str) -> Sequence[Rule | Included]:
    return _included(node, source) if isinstance(node, Fields) and _is_include(node) else [rule_of(node, source)]


def _included(node: Fields, source: str) -> list[Included]:
    """Its own `http` and `graphql` go to the set's last rule, which is for the API."""
    given = next(value for key, value in node.pairs if isinstance(key, Text) and key.value == "include")
    if not isinstance(given, Text):
        raise Mistake(given.line, "`include` takes one name; write `- include: github`")
    keys, values_of = templates.PARAMETERS[name := syntax.parsed(given, templates.checked_name)]
    fields = syntax.fields_of(node, (*keys, *syntax.INCLUDE_KEYS))
    filled = templates.filled_rules(name, values_of(fields, node.line))
    try:
        *others, last = (rule_of(each, f"{source}:{node.line} {name}") for each in filled)
    except Mistake as mistake:
        raise Mistake(node.line, f"in {name}:{mistake.line}, {mistake}") from None
    hosts, language = " ".join(map(str, last.patterns)), Language.GRAPHQL
    http = tuple(http_rules_of(fields["http"], source, hosts)) if "http" in fields else ()
    graphql = operation_rules_of(language, fields[language], source, hosts).rules if language in fields else ()
    return [*map(Included, others), Included(last, http, graphql)]


def rule_of(node: Node, source: str) -> Rule:
    verb, fields = syntax.verb_and_fields(node, syntax.OPTIONS, "- allow: api.example.com")
    where = f"{source}:{node.line}"
    patterns = tuple(map(_host_pattern, syntax.texts(fields.pop(verb), verb)))
    is_quiet = syntax.is_quiet(verb, fields.pop("quiet", None))
    if verb == "deny":
        if fields:
            raise Mistake(node.line, f"a deny refuses the whole host; move `{min(fields)}` to an allow rule")
        return Rule(False, patterns, where, is_quiet=is_quiet)
    hosts = " ".join(map(str, patterns))
    ask_seconds, rate = syntax.ask_seconds(verb, fields), syntax.rate(verb, fields, source, hosts)
    if "protocol" in fields:
        _check_tcp(fields, patterns)
        return Rule(True, patterns, where, Transport.DIRECT, any_bytes=True, ask_seconds=ask_seconds, rate=rate)
    rule = Rule(
        True,
        patterns,
        where,
        _transport(fields["transport"]) if "transport" in fields else Transport.UPSTREAM,
        syntax.credentials(fields["credentials"]) if "credentials" in fields else frozenset[str](),
        tuple(http_rules_of(fields["http"], source, hosts)) if "http" in fields else None,
        git=tuple(_git_rules(fields["git"], source)) if "git" in fields else None,
        ask_seconds=ask_seconds,
        allows_foreign_credentials="foreign-credentials" in fields and _allows_foreign(fields["foreign-credentials"]),
        models=tuple(model_rules_of(fields["model"], source)) if "model" in fields else (),
        operations=tuple(operation_rules_of(each, fields[each], source, hosts) for each in Language if each in fields),
        rate=rate,
    )
    keys = [key for key in syntax.INTERCEPTING if key in fields and (key != "credentials" or rule.credentials)]
    if rule.transport is Transport.DIRECT and keys:
        problem = f"`{keys[0]}` needs interception, which `transport: direct` turns off; remove one of the two"
        raise Mistake(fields["transport"].line, problem)
    return rule


def _allows_foreign(node: Node) -> bool:
    if not isinstance(node, Text) or node.value.lower() not in ("allow", "deny"):
        raise Mistake(node.line, "`foreign-credentials` takes one word; write `allow`, or `deny`, which is the default")
    return node.value.lower() == "allow"


def _check_tcp(fields: dict[str, Node], patterns: tuple[HostPattern, ...]) -> None:
    protocol = fields["protocol"]
    if not isinstance(protocol, Text) or protocol.value.lower() != "tcp":
        raise Mistake(protocol.line, "the only `protocol` is tcp; remove the line to allow TLS and HTTP")
    intercepted = "transport" in fields and _transport(fields["transport"]) is Transport.UPSTREAM
    if keys := [key for key in syntax.INTERCEPTING if key in fields] + ["transport: upstream"] * intercepted:
        problem = f"`{keys[0]}` needs interception, which `protocol: tcp` turns off; remove one of the two"
        raise Mistake(protocol.line, problem)
    if open_ended := [pattern for pattern in patterns if pattern.port is None]:
        raise Mistake(protocol.line, f"`protocol: tcp` needs a port; add one to {open_ended[0]}, like :5432")


def http_rules_of(node: Node, source: str, hosts: str = "") -> Iterator[HttpRule]:
    if not isinstance(node, Items) or not node.items:
        fix = "list some below it, like `- allow: GET /**`, or remove it to allow every request"
        raise Mistake(node.line, f"`http` holds no list of rules; {fix}")
    for item in node.items:
        verb, fields = syntax.verb_and_fields(item, syntax.ENTRY_OPTIONS, "- allow: GET /**")
        texts = syntax.texts(fields[verb], verb)
        rate = syntax.rate(verb, fields, source, f"{hosts} http {[each.value for each in texts]}")
        seconds, is_quiet = syntax.ask_seconds(verb, fields), syntax.is_quiet(verb, fields.get("quiet"))
        for text in texts:
            rule = syntax.parsed(text, partial(HttpRule.parse, allows=verb != "deny", where=f"{source}:{text.line}"))
            yield replace(rule, ask_seconds=seconds, is_quiet=is_quiet, rate=rate)


def _git_rules(node: Node, source: str) -> Iterator[GitRule]:
    if not isinstance(node, Items) or not node.items:
        raise Mistake(node.line, "`git` holds no list of repositories; list some below it, like `- repo: acme/app`")
    for item in node.items:
        fields = syntax.fields_of(item, syntax.GIT_KEYS) if isinstance(item, Fields) else {}
        if "repo" not in fields:
            raise Mistake(item.line, "this names no repository; write `- repo: acme/app`, and `push:` below it")
        push, delete, options = (tuple(syntax.git_names(fields.get(key), key)) for key in ("push", "delete", "options"))
        for text in syntax.texts(fields["repo"], "repo"):
            yield GitRule(syntax.parsed(text, repo_pattern), f"{source}:{text.line}", push, delete, options)


def _tests(node: Node, source: str) -> list[Expectation]:
    verb, fields = syntax.verb_and_fields(node, (), "- allow: GET https://api.example.com/")
    texts = syntax.texts(fields[verb], verb)
    return [Expectation(f"{source}:{text.line}", syntax.parsed(text, Trial.parse), Outcome(verb)) for text in texts]


def _host_pattern(text: Text) -> HostPattern:
    syntax.refuse_keyword(text, 'write a host name, or "*" for every name')
    return syntax.parsed(text, HostPattern.parse)


def _transport(node: Node) -> Transport:
    if isinstance(node, Text) and node.value.lower() in tuple(Transport):
        return Transport(node.value.lower())
    shown = quoted(node.value) if isinstance(node, Text) else "this"
    raise Mistake(node.line, f"{shown} is not a transport; write `upstream` or `direct`")
