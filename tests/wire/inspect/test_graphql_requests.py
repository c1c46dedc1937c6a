import hashlib
from urllib.parse import urlencode

import graphql
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.wire.inspect import graphql_requests
from stockade.wire.inspect.graphql_requests import Persisted
from stockade.wire.inspect.strict_json import Ambiguous

SCHEMA = graphql.build_schema("type Query {a: Int, b: Int, c: Int} type Mutation {a: Int, b: Int, c: Int}")
FIELDS = st.builds("{}{}".format, st.sampled_from(["", "x: ", "a: ", "# c\n"]), st.sampled_from("abc"))
SELECTIONS = st.recursive(
    FIELDS | st.just("...F"),
    lambda inner: (
        st.builds("{}, {}".format, inner, inner)
        | st.builds("... {} {{ {} }}".format, st.sampled_from(["", "on Mutation", "@include(if: true)"]), inner)
    ),
    max_leaves=5,
)


def fields(arguments):
    return [str(each) for each in graphql_requests.read(*arguments).facts.items]


@given(SELECTIONS, SELECTIONS)
def test_every_field_that_a_server_would_run_is_found(post, own, of_fragment):
    text, ran = f"mutation {{ {own} }} fragment F on Mutation {{ {of_fragment} }}", set()
    graphql.execute_sync(
        SCHEMA, graphql.parse(text), field_resolver=lambda _, info: ran.add(f"mutation {info.field_name}")
    )
    assert ran <= set(fields(post({"query": text})))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("{ __typename viewer { deleteRef } }", ["query viewer"]),
        ("mutation { viewer: deleteRef }", ["mutation deleteRef"]),
        ("query A { a } mutation B { b } subscription C { c }", ["query a", "mutation b", "subscription c"]),
        ("mutation { ...F } fragment F on Mutation { ...G } fragment G on Mutation { b ...F }", ["mutation b"]),
        ('mutation { x: a(t: """two\r\nlines""") y: a @skip(if: true) }', ["mutation a", "mutation a"]),
    ],
)
def test_root_fields_go_by_their_own_names(post, text, found):
    assert fields(post({"query": text, "operationName": "A", "variables": {"a": 1, "A": 2}})) == found
    assert fields(post(b"", method="GET", query=urlencode({"query": text, "variables": "{}"}))) == found
    assert fields(post([{"query": "{z}"}, {"query": text}])) == ["query z", *found]


@pytest.mark.parametrize(
    "text",
    [
        "{ ...Unknown }",
        "{ ...F } fragment F on Q { a } fragment F on Q { b }",
        "type Query { a: Int }",
        "{ a } # \r mutation { b }",
        "{ a } # \u2028 mutation { b }",
        '{ a(t: """\\""" ") } mutation { b } #""") }',
        "{ a } }",
        pytest.param('{ a # \ud800\n b(t: "\u000a") }', id="half a pair"),
        pytest.param("{ a " * 3000 + "}" * 3000, id="deep"),
        pytest.param("{" + " a" * 1001 + "}", id="wide"),
    ],
)
def test_a_document_that_servers_could_read_differently_is_refused(post, text):
    with pytest.raises(Ambiguous):
        fields(post({"query": text}))


@pytest.mark.parametrize(
    "query", ["query=%7Bb%7D", "Query[]=x", "id=7", "a=1;query=x", "%71uery=x", "_method=GET", "[query]=x"]
)
def test_the_url_cannot_bring_another_query(post, query):
    assert fields(post({"query": "{a}"}, query="op=Viewer")) == ["query a"]
    with pytest.raises(Ambiguous):
        fields(post({"query": "{a}"}, query=query))
    with pytest.raises(Ambiguous):
        fields(post(b"", method="GET", query=f"query=%7Ba%7D&{query}"))


def test_a_syntax_error_gives_its_place_and_none_of_the_querys_text(post):
    with pytest.raises(Ambiguous, match="line 1, column 8") as refused:
        fields(post({"query": '{ a(to "private") }'}))
    assert "private" not in str(refused.value)


def test_an_argument_with_half_a_surrogate_pair_has_no_value(post):
    body = {"query": "query($x: ID, $y: ID) { a(x: $x, y: $y) }", "variables": {"x": "a\ud800/b", "y": "a/b"}}
    assert graphql_requests.read(*post(body)).facts.selections[0].arguments == (("y", "a/b"),)


def test_a_persisted_query_passes_only_with_its_own_text(post):
    def by_hash(text):
        return {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": hashlib.sha256(text).hexdigest()}}}

    assert fields(post({"query": "{a}"} | by_hash(b"{a}"))) == ["query a"]
    for body in (
        by_hash(b"{a}"),
        {"query": "{a}"} | by_hash(b"mutation {b}"),
        {"query": "{a}", "documentId": "7"},
        {"query": "{a}", "extensions": {"operationId": "7"}},
        {"query": "{a}", "extensions": {"persistedQuery": "7"}},
        {"id": "7"},
    ):
        with pytest.raises(Persisted):
            fields(post(body))
