"""The keys of a policy file, and the readers of the values that several of its parts have. For the loader."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import partial
from typing import TypeVar

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.quantities import parse_duration
from stockade.model.text import quoted
from stockade.policy.git import option_pattern, ref_pattern
from stockade.policy.rates import Rate
from stockade.text.decoding import Mistake
from stockade.text.document import Fields, Items, Node, Text

# schema.json lists the same keys.
SECTIONS = ("rules", "tests", "$schema")
VERBS = ("allow", "deny", "ask")
ENTRY_OPTIONS = ("timeout", "quiet", "rate")  # Of a rule, and of an entry under its `http`, `graphql` or `mcp`.
INTERCEPTING = ("http", "git", "model", "graphql", "mcp", "credentials", "foreign-credentials")
OPTIONS = ("transport", *INTERCEPTING, "protocol", *ENTRY_OPTIONS)
BOUNDS = ("arguments", "fields", "lookup")  # Of an `allow` under `graphql`.
LOOKUP_KEYS = ("argument", "query", "equals")
INCLUDE_KEYS = ("include", "http", "graphql")  # Beside the set's own parameters.
GIT_KEYS = ("repo", "push", "delete", "options")
MODEL_KEYS = ("api", "models", "tools", "budget", "path")

# Valid names all, but hardly what their writer meant.
_KEYWORDS = frozenset({"true", "false", "yes", "no", "on", "off", "null", "none", "all", "any"})
_CREDENTIAL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")

T = TypeVar("T")


def verb_and_fields(node: Node, options: tuple[str, ...], example: str) -> tuple[str, dict[str, Node]]:
    if not isinstance(node, Fields):
        raise Mistake(node.line, f"this is not a rule; write `{example}`, with a space after the colon")
    fields = fields_of(node, VERBS + options)
    verbs = [key for key in fields if key in VERBS]
    if not verbs:
        raise Mistake(node.line, "the rule has no `allow` or `deny`; add one, or remove this line's dash")
    if len(verbs) > 1:
        problem = f"one rule has both `{verbs[0]}` and `{verbs[1]}`; start the second with a dash of its own"
        raise Mistake(fields[verbs[1]].line, problem)
    return verbs[0], fields


def fields_of(node: Fields, known: tuple[str, ...]) -> dict[str, Node]:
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
    if "include" in known:
        return "an `include` has " + ", ".join(f"`{key}`" for key in known if key != "include")
    if known == GIT_KEYS:
        return "a git rule has `repo`, which may be fetched, and `push`, `delete` and `options`"
    if known == MODEL_KEYS:
        fix = "a number with commas needs quotes inside { }" if name[:3].isdigit() else "use " + ", ".join(known)
        return f"under `model`, {fix}"
    if name in MODEL_KEYS:
        return "it belongs under `model:`, so check its indentation"
    if name in GIT_KEYS:
        return "it belongs in a list under `git:`, so check its indentation"
    if name in SECTIONS:
        return "it belongs at the top level, so remove its indentation"
    if name in VERBS + OPTIONS:
        return "it belongs in a rule under `rules:`, so check its indentation"
    return "use " + ", ".join(f"`{key}`" for key in known if key != "$schema")


def texts(node: Node, key: str) -> list[Text]:
    """One value, or a list of them."""
    items = node.items if isinstance(node, Items) else (node,)
    found = [item for item in items if isinstance(item, Text) and item.value]
    if not found or len(found) < len(items):
        raise Mistake(node.line, f"`{key}` has an empty or nested value; give it one value or a list of them")
    return found


def parsed(text: Text, parse: Callable[[str], T]) -> T:
    try:
        return parse(text.value)
    except InvalidInput as error:
        raise Mistake(text.line, str(error)) from None


def is_quiet(verb: str, node: Node | None) -> bool:
    if node is None:
        return False
    if verb != "deny":
        raise Mistake(node.line, "`quiet` keeps a denial out of the summary; remove it from this rule")
    if not isinstance(node, Text) or node.value.lower() not in ("true", "false"):
        raise Mistake(node.line, "`quiet` is true or false; write one of them")
    return node.value.lower() == "true"


def ask_seconds(verb: str, fields: dict[str, Node]) -> float | None:
    if (node := fields.get("timeout")) is None:
        return limits.ASK_SECONDS if verb == "ask" else None
    if verb != "ask":
        raise Mistake(node.line, "`timeout` is how long an `ask` waits for its answer; remove it from this rule")
    if isinstance(node, Text):
        seconds = parsed(node, partial(parse_duration, what="`timeout`"))
        if 1 <= seconds <= limits.ASK_SECONDS_MOST:
            return seconds
    raise Mistake(node.line, "`timeout` is not a duration from 1s to 1h; write one like 30s or 10m")


def rate(verb: str, fields: dict[str, Node], source: str, counted: str) -> Rate | None:
    if (node := fields.get("rate")) is None:
        return None
    if verb == "deny":
        raise Mistake(node.line, "`rate` bounds what a rule lets pass; move it to an allow rule")
    if not isinstance(node, Text):
        raise Mistake(node.line, "`rate` takes one value; write one like 60/minute")
    return parsed(node, partial(Rate.parse, counted=counted, where=f"{source}:{node.line}"))


def refuse_keyword(text: Text, fix: str) -> None:
    if text.bare and text.value.lower() in _KEYWORDS:
        raise Mistake(text.line, f"{quoted(text.value)} has no special meaning; {fix}; quote the word if it is a name")


def git_names(node: Node | None, key: str) -> Iterator[str]:
    for text in () if node is None or (isinstance(node, Items) and not node.items) else texts(node, key):
        refuse_keyword(text, 'list names like [agent/*], or "*" for all')
        yield parsed(text, option_pattern if key == "options" else ref_pattern)


def credentials(node: Node) -> frozenset[str]:
    names = () if isinstance(node, Items) and not node.items else texts(node, "credentials")
    for name in names:
        # Not quoted in the message: what stands here by mistake may be the secret itself.
        if not _CREDENTIAL_NAME.fullmatch(name.value):
            raise Mistake(name.line, "this is not a credential's name; list names like [one-token, other]")
    return frozenset(name.value for name in names)
