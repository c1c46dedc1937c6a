"""Parses a policy's or profile's YAML into a tree of strings with line numbers, for their loaders.

Only YAML's syntax is used. Its types, tags and aliases are not, so `no` never turns into false and
a small file never turns into a large one. The text is parsed as it was written.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from stockade.model.limits import POLICY_BYTES
from stockade.model.text import quoted
from stockade.text.decoding import Mistake, decode

DEPTH = 10  # A policy nests six deep.

_LINE_BREAK = re.compile(r"\r\n?|\n")
# With the separators that YAML takes for a line break and editors do not, and the marks that reorder text.
_UNREADABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# These look like YAML's syntax and are text to it. A `hide` that was pasted with one would hide nothing.
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_CURLY_QUOTE = re.compile("[\u2018-\u201f\xab\xbb]")
_TOO_DEEP = "this is nested too deep; check the brackets and the indentation"
_NO_TAGS = "YAML anchors (&) and tags (!) are not read; write the value out plainly"
_QUOTE_STARS = 'a value that starts with * is an alias in YAML; put it in quotes: "*.example.com"'


@dataclass(frozen=True, slots=True)
class Text:
    """A YAML scalar."""

    line: int
    exact: str
    bare: bool  # Written without quotes.

    @property
    def value(self) -> str:
        return self.exact.strip()


@dataclass(frozen=True, slots=True)
class Items:
    """A YAML sequence."""

    line: int
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Fields:
    """A YAML mapping, in the order written and with any repeated keys."""

    line: int
    pairs: tuple[tuple["Node", "Node"], ...]


Node = Text | Items | Fields


def read(data: bytes | str, if_empty: str) -> Node:
    """`if_empty` is the fix for a file with nothing in it."""
    if len(data) > POLICY_BYTES:
        raise Mistake(1, f"the file is larger than {POLICY_BYTES} bytes; fold rules together with wildcards")
    text = data if isinstance(data, str) else decode(data)
    if found := _UNREADABLE.search(text):
        line = len(_LINE_BREAK.findall(text, 0, found.start())) + 1
        raise Mistake(line, f"the line holds the control character {quoted(found[0])}; remove it")
    # libyaml, because PyYAML's own scanner refuses the tabs that YAML and JSON allow between values.
    events: Iterator[yaml.Event] = yaml.parse(text, Loader=yaml.CBaseLoader)
    try:
        roots = [_node(next(events), events, 0) for e in events if isinstance(e, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        raise _explain(error, _LINE_BREAK.split(text)) from None
    except UnicodeDecodeError:  # From a %-escape in a tag.
        raise Mistake(1, _NO_TAGS) from None
    roots = [root for root in roots if not isinstance(root, Text) or root.value]
    if not roots:
        raise Mistake(1, f"the file is empty; {if_empty}")
    if len(roots) > 1:
        raise Mistake(roots[1].line, "a second document starts here; remove the --- and merge the two")
    return roots[0]


def _lookalike(unquoted: str) -> str | None:
    """The mistake, if the text holds a character that its writer probably took for a space or a quotation mark."""
    otherwise = "or put the whole value in straight quotes if that is meant"
    if found := _ODD_SPACE.search(unquoted):
        return f"the line holds the special space {quoted(found[0])}; type an ordinary one, {otherwise}"
    if _CURLY_QUOTE.match(unquoted):
        return f'the value begins with curly quotes; type straight ones ("), {otherwise}'
    return None


def _node(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Node:
    line = event.start_mark.line + 1 if event.start_mark else 1
    if isinstance(event, yaml.AliasEvent):
        raise Mistake(line, _QUOTE_STARS)
    if getattr(event, "anchor", None) or getattr(event, "tag", None):
        raise Mistake(line, _NO_TAGS)
    if isinstance(event, yaml.ScalarEvent):
        if not event.style and (problem := _lookalike(event.value)):
            raise Mistake(line, problem)
        return Text(line, event.value, bare=not event.style)
    if depth >= DEPTH:
        raise Mistake(line, _TOO_DEEP)
    children = []
    while not isinstance(child := next(events), yaml.CollectionEndEvent):
        children.append(_node(child, events, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return Items(line, tuple(children))
    return Fields(line, tuple(zip(children[::2], children[1::2], strict=True)))


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> Mistake:
    context = error.context or ""
    # An unclosed quote or bracket, or a key without its colon, is noticed only further down.
    opened = any(word in context for word in ("quoted", "flow", "simple key"))
    mark = (error.context_mark if opened else None) or error.problem_mark
    line = min(mark.line + 1, len(lines)) if mark else 1
    if "alias" in context:
        return Mistake(line, _QUOTE_STARS)
    if "nesting" in str(error.problem):
        return Mistake(line, _TOO_DEEP)
    noticed = min(error.problem_mark.line + 1, len(lines)) if error.problem_mark else line
    if "quoted" not in context and re.match(r"[ -]*\t", lines[noticed - 1]):
        return Mistake(noticed, "the line is indented with a tab; indent with spaces")
    if problem := _lookalike(lines[line - 1]):
        return Mistake(line, problem)
    if lines[line - 1].lstrip().startswith("```"):
        return Mistake(line, "this is a Markdown fence; remove the lines with ```")
    if re.search(r"\](:|/)[0-9]", lines[line - 1]):
        return Mistake(line, 'YAML reads the brackets as a list; put it in quotes: "[2001:db8::1]:443"')
    fix = "line it up with its neighbours, put a space after each key's colon, and close quotes and brackets"
    return Mistake(line, f"this is not valid YAML ({error.problem}); {fix}")
