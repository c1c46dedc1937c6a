"""Finds the root fields that a GraphQL request would run: by GET or POST, in batches, and through fragments."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import graphql
from graphql.language import ast

from stockade.model import limits
from stockade.model.bodies import Language, Operation, Operations, Selection
from stockade.model.text import quoted
from stockade.wire.events import Request
from stockade.wire.inspect import strict_json
from stockade.wire.inspect.graphql_selections import Selections
from stockade.wire.inspect.strict_json import Ambiguous, Effort, TooLarge

_KEYS = ("query", "variables", "operationname", "extensions")
# A server may take these from the URL before the body, or look a stored query up by them. Rack reads `[id]` as `id`.
_CHOOSES_THE_QUERY = re.compile(r"\W*(?:\w*query\w*|variables|extensions|id|doc\w*|operationid|\w*hash|json|method)\b")
# Lexers disagree on whether these end a comment or a string. U+FFFD may stand for half a surrogate pair, which some
# parsers of JSON join with the next character, even a quote or a line's end.
_ODD_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029\ufffd]|\r(?!\n)")
_STEPS_PER_CHARACTER = 2
_PERSISTED = "a persisted query cannot be judged; send the query's text, and no id in its place"


class Persisted(Ambiguous):
    """The request names a query that only the server has."""


class GraphqlRequest(NamedTuple):
    """What was read of one HTTP request."""

    facts: Operations
    batch: int | None  # Its size, if it is a list.


def read(request: Request, data: bytes, effort: Effort) -> GraphqlRequest:
    """Every operation of a document counts, whichever `operationName` picks. Raises Ambiguous."""
    parameters = _parameters(request.query or "")
    if request.method == "GET":
        if data:
            raise Ambiguous("a GET with a body can be read in two ways; use POST")
        body: Any = _from_url(parameters, effort)
    else:
        if chosen := [name for name in parameters if _CHOOSES_THE_QUERY.match(strict_json.fold(name))]:
            raise Ambiguous(f"the URL has {quoted(chosen[0])} beside a body, and a server may read either; drop one")
        body = strict_json.body_of(request, data, effort)
    batch = body if isinstance(body, list) else [body]
    if not 0 < len(batch) <= limits.OPERATIONS:
        raise TooLarge(f"a batch holds from 1 to {limits.OPERATIONS} requests")
    found: list[Operation] = []
    selected: list[Selection] = []
    tokens_left, selections = limits.GRAPHQL_TOKENS, Selections(effort)
    for each in batch:
        document, tokens = _document(_text_of(each, effort), tokens_left, effort)
        tokens_left -= tokens
        for field, operation, fragments in _root_fields(document, effort):
            found.append(Operation(operation.operation.value, field.name.value))
            selected.append(selections.of(field, operation, fragments, each))
            if len(found) > limits.OPERATIONS:
                raise TooLarge(f"the request has over {limits.OPERATIONS} root fields")
    facts = Operations(Language.GRAPHQL, tuple(found), tuple(selected))
    return GraphqlRequest(facts, len(batch) if batch is body else None)


def _parameters(query: str) -> dict[str, str]:
    if ";" in query:
        raise Ambiguous("the URL's query has a bare `;`, at which some servers split it; write %3B")
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=limits.HEADER_COUNT)
    except ValueError:
        raise Ambiguous("the URL's query is not UTF-8, or has too many parameters") from None
    if not query.isascii() or len(parameters := dict(pairs)) < len(pairs):
        raise Ambiguous("the URL's query repeats a parameter, or has bytes that are not percent-encoded")
    strict_json.folded(parameters)
    return parameters


def _from_url(parameters: dict[str, str], effort: Effort) -> dict[str, Any]:
    body: dict[str, Any] = {}
    for name, value in parameters.items():
        if (key := strict_json.fold(name)) == "extensions":
            body[name] = strict_json.parse(value.encode(), effort)
        elif key in _KEYS or _CHOOSES_THE_QUERY.match(key):
            body[name] = value
    return body


def _text_of(body: Any, effort: Effort) -> str:
    if not isinstance(body, dict):
        raise Ambiguous('the body is not a GraphQL request; send {"query": "..."}')
    top, *inner = strict_json.nodes(body, ("variables",), effort)
    text = top.fields.get("query")
    for node in inner:
        if node.parent == "persistedquery":  # A server may go by the hash alone, so it must be this text's.
            digest = hashlib.sha256(text.encode()).hexdigest() if isinstance(text, str) else None
            if node.fields.get("sha256hash") != digest or node.fields.keys() - {"sha256hash", "version"}:
                raise Persisted(_PERSISTED)
        elif node.parent == "extensions":
            others = (key for key, each in node.fields.items() if key != "persistedquery" or type(each) is not dict)
            if any(map(_CHOOSES_THE_QUERY.match, others)):
                raise Persisted(_PERSISTED)
    for key in top.fields.keys() - _KEYS:
        if _CHOOSES_THE_QUERY.match(key):
            raise Persisted(_PERSISTED)
        raise Ambiguous(f"the body has {quoted(key)}, which is no part of a GraphQL request; remove it")
    if not isinstance(top.fields.get("extensions"), dict | None):
        raise Ambiguous("`extensions` is not an object; remove it")
    if not isinstance(text, str):
        raise Persisted(_PERSISTED) if inner else Ambiguous('the request has no query; send {"query": "..."}')
    return text


def _document(text: str, most_tokens: int, effort: Effort) -> tuple[ast.DocumentNode, int]:
    """And how many tokens it has."""
    effort.spend(len(text) * _STEPS_PER_CHARACTER)
    if _ODD_CHARACTER.search(text):
        raise Ambiguous("the query holds a control or broken character, or an odd line end; pass it in a variable")
    try:
        document = graphql.parse(text, max_tokens=max(most_tokens, 1))
    except graphql.GraphQLError as error:  # Its message quotes the query's strings, which no record may hold.
        place = "".join(f" at line {each.line}, column {each.column}" for each in error.locations or ())
        raise Ambiguous(
            f"the query cannot be parsed{place}: its syntax is wrong, or it has over {limits.GRAPHQL_TOKENS:,} tokens"
        ) from None
    except RecursionError:
        raise TooLarge("the query is nested too deeply") from None
    token, count = document.loc.start_token if document.loc else None, 0
    while token is not None:
        # Older servers know no block strings, or not their escape, and would see one end early.
        if token.kind is graphql.TokenKind.BLOCK_STRING and re.search(r'["\\]', text[token.start + 3 : token.end - 3]):
            raise Ambiguous("a block string holds a quote or a backslash; pass that text as a variable")
        token, count = token.next, count + 1
    return document, count


def _root_fields(
    document: ast.DocumentNode, effort: Effort
) -> Iterator[tuple[ast.FieldNode, ast.OperationDefinitionNode, dict[str, ast.FragmentDefinitionNode]]]:
    """Each with its operation and the document's fragments. One under @skip counts too."""
    fragments, operations = {}, []
    for each in document.definitions:
        if isinstance(each, ast.OperationDefinitionNode):
            operations.append(each)
        elif isinstance(each, ast.FragmentDefinitionNode) and each.name.value not in fragments:
            fragments[each.name.value] = each
        else:
            raise Ambiguous("the query defines a type, or one fragment twice")
    if not 0 < len(operations) <= limits.OPERATIONS:
        raise Ambiguous(f"a query holds from 1 to {limits.OPERATIONS} operations")
    for operation in operations:
        pending, spread = list(reversed(operation.selection_set.selections)), set[str]()
        while pending:
            effort.spend(1)
            match pending.pop():
                case ast.FieldNode(name=name) if len(name.value) > limits.INSPECTED_NAME:
                    raise TooLarge(f"a field's name has over {limits.INSPECTED_NAME} characters")
                case ast.FieldNode(name=name) as field if name.value != "__typename":
                    yield field, operation, fragments
                case ast.InlineFragmentNode(selection_set=inner):
                    pending += reversed(inner.selections)
                case ast.FragmentSpreadNode(name=name) if name.value not in spread:
                    if name.value not in fragments:
                        raise Ambiguous(f"the query spreads {quoted(name.value)}, and does not define it")
                    spread.add(name.value)
                    pending += reversed(fragments[name.value].selection_set.selections)
