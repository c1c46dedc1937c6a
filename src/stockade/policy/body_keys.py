"""Loads the keys of a rule that judge a request's body: `model`, `graphql` and `mcp`."""

import re
from collections.abc import Iterator
from functools import partial

from stockade.model import limits
from stockade.model.bodies import Api, Language
from stockade.model.errors import InvalidInput
from stockade.model.model_apis import BASE_PATHS
from stockade.model.text import did_you_mean, quoted
from stockade.model.usage import parse_budget
from stockade.policy import syntax
from stockade.policy.field_bounds import FieldBounds, Lookup, argument_name, field_paths
from stockade.policy.models import ModelRule, base_path
from stockade.policy.operations import USUAL_PATHS, OperationRule, OperationRules, parse_operation
from stockade.policy.paths import PathPattern
from stockade.text.decoding import Mistake
from stockade.text.document import Fields, Items, Node, Text

_EXAMPLES = {Language.GRAPHQL: "- allow: query *", Language.MCP: "- allow: search_*"}
_NAME = re.compile(r"[\w.:/@+*-]+", re.ASCII)


def operation_rules_of(language: Language, node: Node, source: str, hosts: str) -> OperationRules:
    if not isinstance(node, Items) or not node.items:
        raise Mistake(
            node.line, f"`{language}` holds no list of rules; list some below it, like `{_EXAMPLES[language]}`"
        )
    rules, paths = [], list[str]()
    options = syntax.ENTRY_OPTIONS + (syntax.BOUNDS if language is Language.GRAPHQL else ())
    for item in node.items:
        if isinstance(item, Fields) and any(isinstance(key, Text) and key.value == "path" for key, _ in item.pairs):
            if len(item.pairs) > 1:
                raise Mistake(item.line, "`path` is for all of these rules; start it with a dash of its own")
            paths += _paths(item.pairs[0][1])
            continue
        verb, fields = syntax.verb_and_fields(item, options, _EXAMPLES[language])
        texts = syntax.texts(fields[verb], verb)
        rate = syntax.rate(verb, fields, source, f"{hosts} {language} {[each.value for each in texts]}")
        seconds, is_quiet = syntax.ask_seconds(verb, fields), syntax.is_quiet(verb, fields.get("quiet"))
        bounds = _bounds(verb, fields)
        for text in texts:
            syntax.refuse_keyword(text, 'write a name, or "*" for all')
            pattern = syntax.parsed(text, partial(parse_operation, language))
            where = f"{source}:{text.line}"
            rules.append(OperationRule(verb != "deny", pattern, where, seconds, is_quiet, rate, bounds))
    return OperationRules(language, tuple(rules), tuple(paths) or USUAL_PATHS[language])


def _bounds(verb: str, entry: dict[str, Node]) -> FieldBounds | None:
    if not (keys := [key for key in syntax.BOUNDS if key in entry]):
        return None
    if verb != "allow":  # A request could get past it by writing a value in a way that is not read.
        raise Mistake(entry[keys[0]].line, f"`{keys[0]}` narrows an `allow`; allow the rest above a plain `{verb}`")
    fields: set[str] = set()
    for text in syntax.texts(entry["fields"], "fields") if "fields" in entry else ():
        fields |= syntax.parsed(text, field_paths)
        if len(fields) > limits.FIELD_PATHS:
            raise Mistake(text.line, f"`fields` stands for over {limits.FIELD_PATHS} paths; end some in *")
    arguments = _arguments(entry["arguments"]) if "arguments" in entry else ()
    return FieldBounds(arguments, frozenset(fields) or None, _lookup(entry["lookup"]) if "lookup" in entry else None)


def _lookup(node: Node) -> Lookup:
    match syntax.fields_of(node, syntax.LOOKUP_KEYS) if isinstance(node, Fields) else {}:
        case {"argument": Text() as argument, "query": Text() as query, "equals": equals} if "$value" in query.value:
            expected = tuple(each.value for each in syntax.texts(equals, "equals"))
            return Lookup(syntax.parsed(argument, argument_name), query.value, expected)
    raise Mistake(node.line, "`lookup` is not whole; give it an `argument`, a `query` that takes $value, and `equals`")


def _arguments(node: Node) -> tuple[tuple[str, tuple[str, ...]], ...]:
    if not isinstance(node, Fields) or not node.pairs:
        raise Mistake(node.line, "`arguments` holds no names with values; write it like {owner: acme}")
    found: dict[str, tuple[str, ...]] = {}
    for key, value in node.pairs:
        name = syntax.parsed(key if isinstance(key, Text) else Text(key.line, "", bare=True), argument_name)
        if name in found:
            raise Mistake(key.line, f"`{name}` is repeated; list its values, like [one, other]")
        found[name] = tuple(each.value for each in syntax.texts(value, name))
    return tuple(found.items())


def model_rules_of(node: Node, source: str) -> Iterator[ModelRule]:
    """One API, or a list of them for a gateway that offers several."""
    for item in node.items if isinstance(node, Items) and node.items else (node,):
        fields = syntax.fields_of(item, syntax.MODEL_KEYS) if isinstance(item, Fields) else {}
        if not isinstance(name := fields.get("api"), Text):
            raise Mistake(item.line, "`model` names no API; write `model: {api: anthropic}`, or openai or gemini")
        api, budget = syntax.parsed(name, _api), fields.get("budget")
        if budget is not None and not isinstance(budget, Text):
            raise Mistake(budget.line, "`budget` takes one value; write one like 2000000 tokens")
        yield ModelRule(
            api,
            f"{source}:{item.line}",
            tuple(_base_paths(api, fields["path"])) if "path" in fields else BASE_PATHS[api],
            tuple(_names(fields["models"], "models")) if "models" in fields else None,
            tuple(each.lower().replace("-", "_") for each in _names(fields.get("tools"), "tools")),
            None if budget is None else syntax.parsed(budget, partial(parse_budget, what="`budget`")),
        )


def _api(text: str) -> Api:
    if text.lower() not in tuple(Api):
        fix = did_you_mean(text.lower(), list(Api), "write anthropic, openai or gemini, whichever the server speaks")
        raise InvalidInput(f"{quoted(text)} is not a model API; {fix}")
    return Api(text.lower())


def _paths(node: Node) -> Iterator[str]:
    for text in syntax.texts(node, "path"):
        yield str(syntax.parsed(text, PathPattern.parse))


def _base_paths(api: Api, node: Node) -> Iterator[str]:
    for path in _paths(node):
        # Only after a version: elsewhere, a deployment may well be named `embeddings`.
        if (base := base_path(api, "POST", path)) and base.endswith(BASE_PATHS[api]):
            raise Mistake(node.line, f"{quoted(path)} is an endpoint; `path` takes what precedes it, so write {base}")
        yield path


def _names(node: Node | None, key: str) -> Iterator[str]:
    for text in () if node is None or (isinstance(node, Items) and not node.items) else syntax.texts(node, key):
        syntax.refuse_keyword(text, 'list names, "*" for all, or [] for none')
        if not _NAME.fullmatch(text.value):
            raise Mistake(text.line, f"{quoted(text.value)} is not one name; list them like [one, other-*]")
        yield text.value
