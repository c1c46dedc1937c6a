"""Finds a GraphQL root field's arguments and the fields beneath it, for the rules that bound those.

What a server could read in another way is left out, and a rule that needs it then does not allow the field.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphql.language import ast

from stockade.model import limits
from stockade.model.bodies import Selection
from stockade.wire.inspect.strict_json import Effort, fold

_NAME = re.compile(r"\w+", re.ASCII)
_OF_A_CONNECTION = ("nodes", "edges", "node", "pageInfo")  # Relay's wrappers around a list, which lead nowhere else.


class _TooMany(Exception):
    """The request has more arguments and fields than are kept."""


class Selections:
    """Reads the root fields of one HTTP request, within one bound for all of them."""

    def __init__(self, effort: Effort) -> None:
        self._effort, self._left = effort, limits.GRAPHQL_FIELDS

    def of(
        self,
        field: ast.FieldNode,
        operation: ast.OperationDefinitionNode,
        fragments: Mapping[str, ast.FragmentDefinitionNode],
        body: dict[str, Any],
    ) -> Selection:
        try:
            self._spend(1)
            given = [(each.name.value, each.value) for each in field.arguments or ()]
            arguments = tuple(self._members("", given, self._variables(operation, body) if given else {}))
            return Selection(arguments, tuple(dict.fromkeys(self._leaves(field, fragments))))
        except _TooMany:
            return Selection(fields=None)

    def _spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise _TooMany
        self._effort.spend(steps)

    def _variables(self, operation: ast.OperationDefinitionNode, body: dict[str, Any]) -> dict[str, Any]:
        """A default counts only where no server could find a value: some also read variables from a string."""
        given = {} if body.get("variables") is None else body["variables"]
        if not isinstance(given, dict) or any(key != "variables" and fold(key) == "variables" for key in body):
            return {}
        defaults = [(each.variable.name.value, each.default_value) for each in operation.variable_definitions or ()]
        values, taken = self._distinct(list(given.items())), set(map(fold, given))
        return {
            name: values.get(name) if fold(name) in taken else each for name, each in self._distinct(defaults).items()
        }

    def _distinct(self, pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
        self._spend(len(pairs) + 1)
        if any(len(name) > limits.INSPECTED_NAME for name, _ in pairs):
            raise _TooMany
        counts = Counter(fold(name) for name, _ in pairs)
        return {name: value for name, value in pairs if counts[fold(name)] == 1 and _NAME.fullmatch(name)}

    def _members(
        self, prefix: str, pairs: Sequence[tuple[str, Any]], variables: dict[str, Any]
    ) -> Iterator[tuple[str, str]]:
        """Not lists and long texts, which no rule compares."""
        for name, value in self._distinct(pairs).items():
            if len(path := prefix + name) > limits.INSPECTED_NAME:
                continue
            match variables.get(value.name.value) if isinstance(value, ast.VariableNode) else value:
                case dict() as inner:
                    yield from self._members(f"{path}.", list(inner.items()), variables)
                case ast.ObjectValueNode(fields=inner):
                    yield from self._members(f"{path}.", [(each.name.value, each.value) for each in inner], variables)
                case (bool() as truth) | ast.BooleanValueNode(value=truth):
                    yield path, str(truth).lower()
                case ast.StringValueNode(block=True):
                    continue
                case (
                    ((str() | int()) as plain)
                    | ast.StringValueNode(value=plain)
                    | ast.IntValueNode(value=plain)
                    | ast.EnumValueNode(value=plain)
                ) if len(text := str(plain)) <= limits.INSPECTED_NAME and "\ufffd" not in text:
                    yield path, text

    def _leaves(self, root: ast.FieldNode, fragments: Mapping[str, ast.FragmentDefinitionNode]) -> Iterator[str]:
        """A fragment that spreads itself runs into the bound."""
        pending = [("", root.selection_set)] if root.selection_set else []
        while pending:
            prefix, selected = pending.pop()
            self._spend(len(selected.selections))
            for each in selected.selections:
                match each:
                    case ast.FieldNode(name=name) if len(prefix) + len(name.value) > limits.INSPECTED_NAME:
                        raise _TooMany
                    case ast.FieldNode(name=name, selection_set=ast.SelectionSetNode() as inner):
                        is_wrapper = name.value in _OF_A_CONNECTION and not each.arguments
                        pending.append((prefix if is_wrapper else f"{prefix}{name.value}.", inner))
                    case ast.FieldNode(name=name):
                        yield prefix + name.value
                    case ast.InlineFragmentNode(selection_set=inner):
                        pending.append((prefix, inner))
                    case ast.FragmentSpreadNode(name=name) if name.value in fragments:
                        pending.append((prefix, fragments[name.value].selection_set))
                    case _:
                        raise _TooMany
