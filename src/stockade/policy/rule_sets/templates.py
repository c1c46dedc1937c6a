"""Finds a rule set by its name, and fills its parameters in. For the loader and `stockade policy rule-set`.

Values go into the parsed file, each into one scalar. So none can add a key, an entry or a rule.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from string import Template

from stockade.model.errors import InvalidInput
from stockade.model.text import did_you_mean, quoted
from stockade.policy import syntax
from stockade.policy.rule_sets import github
from stockade.text.document import Fields, Items, Node, Text, read

PARAMETERS = {"github": (github.KEYS, github.values)}


def checked_name(name: str) -> str:
    if name not in PARAMETERS:
        fix = did_you_mean(name.lower(), list(PARAMETERS), f"write {' or '.join(PARAMETERS)}; no file can be included")
        raise InvalidInput(f"there is no rule set {quoted(name)}; {fix}")
    return name


def text_of(name: str) -> str:
    return files("stockade.policy.rule_sets").joinpath(f"{checked_name(name)}.yaml").read_text()


def filled_rules(name: str, values: Mapping[str, Sequence[str]]) -> list[Node]:
    return [node for rule in _rules(name) for node in _filled(rule, values)]


@functools.cache
def _rules(name: str) -> tuple[Node, ...]:
    root = read(text_of(name), "install Stockade again")
    rules = syntax.fields_of(root, ("rules",))["rules"] if isinstance(root, Fields) else root
    assert isinstance(rules, Items)
    return rules.items


def _filled(node: Node, values: Mapping[str, Sequence[str]]) -> Iterator[Node]:
    """A scalar comes once for each value of its parameters. An entry whose `when` has none is left out."""
    if isinstance(node, Text):
        names = (template := Template(node.exact)).get_identifiers()
        for chosen in itertools.product(*(values[each] for each in names)):
            yield Text(node.line, template.substitute(dict(zip(names, chosen, strict=True))), bare=False)
    elif isinstance(node, Items):
        yield replace(node, items=tuple(each for item in node.items for each in _filled(item, values)))
    else:
        pairs = []
        for key, value in node.pairs:
            if isinstance(key, Text) and key.value == "when" and isinstance(value, Text):
                if not values[value.value]:
                    return
            else:
                (only,) = _filled(value, values)
                pairs.append((key, only))
        yield replace(node, pairs=tuple(pairs))
