"""A policy's or profile's bytes as a tree of text with line numbers.

Only YAML's syntax is used. Its types, tags and aliases are not, so `no` never turns into false and
a small file never turns into a large one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from stockade.model.limits import POLICY_BYTES
from stockade.model.text import Mistake, decode, quoted

DEPTH = 10  # A policy nests six deep.

_ODD_SPACE = re.compile("[\t\xa0\u2000-\u200a\u202f\u205f\u3000]")
_TAB_INDENT = re.compile(r"^ *+\t[ \t]*+[^#\n]", re.MULTILINE)
# With the separators that YAML takes for a line break and editors do not, and the marks that reorder text.
_UNREADABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CURLY_QUOTE = re.compile("[\u2018-\u201f\xab\xbb]")
_QUOTE_STARS = 'a value that starts with * is an alias in YAML; put it in quotes: "*.example.com"'


@dataclass(frozen=True, slots=True)
class Text:
    line: int
    exact: str
    bare: bool  # Written without quotes.

    @property
    def value(self) -> str:
        return self.exact.strip()


@dataclass(frozen=True, slots=True)
class Items:
    line: int
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Fields:
    line: int
    pairs: tuple[tuple["Node", "Node"], ...]


Node = Text | Items | Fields


def read(data: bytes | str, if_empty: str) -> Node:
    """`if_empty` is the fix for a file with nothing in it."""
    if len(data) > POLICY_BYTES:
        raise Mistake(1, f"the file is larger than {POLICY_BYTES} bytes; fold rules together with wildcards")
    text = _tidy(data if isinstance(data, str) else decode(data))
    events: Iterator[yaml.Event] = yaml.parse(text, Loader=yaml.BaseLoader)
    try:
        roots = [_node(next(events), events, 0) for e in events if isinstance(e, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text.split("\n")) from None
    except (ValueError, OverflowError):  # How PyYAML reports a number that it cannot convert.
        raise Mistake(1, "an escape or a %YAML version in the file is out of range; remove it") from None
    roots = [root for root in roots if not isinstance(root, Text) or root.value]
    if not roots:
        raise Mistake(1, f"the file is empty; {if_empty}")
    if len(roots) > 1:
        raise Mistake(roots[1].line, "a second document starts here; remove the --- and merge the two")
    return roots[0]


def _tidy(text: str) -> str:
    """Undo what editors and web pages do to text, where that leaves no doubt about its meaning."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if found := _UNREADABLE.search(text):
        raise Mistake(_line_of(found), f"the line holds the control character {quoted(found[0])}; remove it")
    if not text.lstrip().startswith("{") and (found := _TAB_INDENT.search(text)):
        raise Mistake(_line_of(found), "the line is indented with a tab; indent with spaces")
    return _ODD_SPACE.sub(" ", text)


def _line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def _node(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Node:
    line = event.start_mark.line + 1 if event.start_mark else 1
    if isinstance(event, yaml.AliasEvent):
        raise Mistake(line, _QUOTE_STARS)
    if getattr(event, "anchor", None) or getattr(event, "tag", None):
        raise Mistake(line, "YAML anchors (&) and tags (!) are not read; write the value out plainly")
    if isinstance(event, yaml.ScalarEvent):
        if _CURLY_QUOTE.search(event.value):
            raise Mistake(line, f'{quoted(event.value)} holds curly quotes; type straight ones (")')
        return Text(line, event.value, bare=event.style is None)
    if depth >= DEPTH:
        raise Mistake(line, "this is nested too deep; check the brackets and the indentation")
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
    if lines[line - 1].lstrip().startswith("```"):
        return Mistake(line, "this is a Markdown fence; remove the lines with ```")
    if re.search(r"\](:|/)[0-9]", lines[line - 1]):
        return Mistake(line, 'YAML reads the brackets as a list; put it in quotes: "[2001:db8::1]:443"')
    fix = "line it up with its neighbours, put a space after each key's colon, and close quotes and brackets"
    return Mistake(line, f"this is not valid YAML ({error.problem}); {fix}")
