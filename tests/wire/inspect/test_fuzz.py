"""Whatever a sandbox or an origin sends, a parser gives facts that a record can hold, or a refusal."""

import contextlib
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model.model_apis import ENDPOINTS
from stockade.wire.inspect import graphql_requests, mcp_messages, model_requests
from stockade.wire.inspect.model_replies import report_in
from stockade.wire.inspect.strict_json import Ambiguous, Effort
from stockade.wire.websocket_messages import BadFrames, MessageReader

WORDS = (
    "model models tools type source url content messages input environment execution file_id prompt stream n "
    "stream_options stream_id max_tokens generationConfig definition fallbacks query extensions persistedQuery "
    "sha256Hash method params name id result usage usageMetadata message response choices input_tokens shell "
    "tools/call response.create"
).split()
GRAPHQL = st.lists(st.sampled_from('{ } ... on a F fragment mutation : ( ) " """ # \n \\u{ @ $ \ud800'.split(" ")))
TEXTS = st.sampled_from(WORDS) | st.text(max_size=5) | GRAPHQL.map(" ".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(1e400) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=10,
)
OBJECTS = st.dictionaries(st.sampled_from(WORDS), VALUES, max_size=4) | st.fixed_dictionaries({"query": TEXTS})
BODIES = (OBJECTS | VALUES).map(lambda each: json.dumps(each).replace("Infinity", "1e999").encode()) | st.binary()
PARSERS = {
    "graphql": lambda _, *arguments: graphql_requests.read(*arguments),
    "mcp": lambda _, *arguments: mcp_messages.read(*arguments),
    "model": model_requests.read,
    "socket": lambda endpoint, _, data, effort: model_requests.read_message(endpoint, data, effort),
}


@pytest.mark.parametrize("name", PARSERS)
@given(body=BODIES, endpoint=st.sampled_from(ENDPOINTS), query=st.none() | TEXTS.map("query={}".format))
def test_a_request_is_read_or_refused(post, name, body, endpoint, query):
    method = "POST" if query is None else "GET"
    request, data, _ = post(body * (query is None), "/v1/models/m:x", query, method)
    try:
        found = PARSERS[name](endpoint, request, data, Effort())
    except Ambiguous as refusal:
        assert 0 < len(str(refusal).encode()) < 2000
    else:
        assert msgspec.json.decode(msgspec.json.encode(found.facts), type=type(found.facts)) == found.facts


@given(BODIES)
def test_any_reply_passes(body):
    assert (usage := report_in(body).usage) is None or usage.total >= 0
    assert mcp_messages.without_tools(body, lambda _: False) is None


@given(st.lists(st.binary(max_size=40)), st.booleans())
def test_a_websocket_holds_no_more_than_it_was_sent(pieces, from_client):
    reader = MessageReader(from_client)
    with contextlib.suppress(BadFrames):
        given = sum(len(message.data) for each in pieces for message in reader.feed(each))
        assert given + reader.held <= sum(map(len, pieces))
