import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.wire import server_events
from stockade.wire.inspect import mcp_messages
from stockade.wire.inspect.strict_json import Ambiguous


def call(name, **more):
    return {
        "jsonrpc": "2.0",
        "id": 4,
        "method": "tools/call",
        "params": {"name": name, "arguments": {"name": "x"}},
    } | more


def test_tools_and_methods_are_found_in_a_batch(post):
    batch = [
        call("one"),
        {"method": "notifications/initialized"},
        {"id": 9, "result": {}},
        {"Method": "Tools/Call", "PARAMS": {"Name": "two"}},
    ]
    found = mcp_messages.read(*post(batch))
    assert (str(found.facts), found.ids) == ("mcp one, method notifications/initialized, two", (4,))


@pytest.mark.parametrize(
    "body",
    [
        *(call(each) for each in (None, ["one"], "", "one ", "one\0", "one\u200b", "\ud800", "x" * 201)),
        call("one", params=["one"]),
        call("one", params={"name": "one", "Name": "two"}),
        call("one", Method="ping"),
        call("one", method="tool\u017f/call"),
        [[call("one")]],
        [],
    ],
)
def test_a_call_whose_tool_is_in_doubt_is_refused(post, body):
    with pytest.raises(Ambiguous):
        mcp_messages.read(*post(body))


def test_the_routing_headers_agree_with_the_body(post):
    assert mcp_messages.read(*post(call("é"), mcp_method="tools/call", mcp_name="=?base64?w6k=?=")).ids == (4,)
    for body, headers in ((call("one"), {"mcp_name": "two"}), ({"method": "ping"}, {"mcp_method": "tools/call"})):
        with pytest.raises(Ambiguous, match="does not say what the body says"):
            mcp_messages.read(*post(body, **headers))


def test_a_list_loses_its_hidden_tools_and_nothing_else():
    answer = {"id": 1, "result": {"tools": [{"name": "a", "x": 1.5}, {"name": "b"}], "nextCursor": "c"}}
    kept = mcp_messages.without_tools(json.dumps(answer).encode(), "b".__eq__)
    assert json.loads(kept) == {"id": 1, "result": {"tools": [{"name": "a", "x": 1.5}], "nextCursor": "c"}}
    assert mcp_messages.without_tools(json.dumps(answer).encode(), "z".__eq__) is None


@given(
    st.lists(st.lists(st.sampled_from([b"a", b"{}", b""]), min_size=1, max_size=2)),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(1, 9),
)
def test_events_come_whole_however_the_stream_is_cut(events, end, size):
    stream = b"".join(b"id: 1" + end + b"".join(b"data: " + line + end for line in each) + end for each in events)
    splitter = server_events.EventSplitter()
    found = [each for at in range(0, len(stream), size) for each in splitter.feed(stream[at : at + size])]
    assert b"".join(found) == stream
    assert list(map(server_events.data_of, found)) == list(map(b"\n".join, events))
    assert all(server_events.with_data(each, b"x") == b"data: x\nid: 1" + end * 2 for each in found)
