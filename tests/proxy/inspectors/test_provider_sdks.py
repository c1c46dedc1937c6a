"""`model` rules with the SDKs of Anthropic, OpenAI and Google, and a key that the proxy adds."""

import contextlib
import secrets
from pathlib import Path

import pytest

import lab
from lab import sdk, servers
from lab.waiting import eventually
from proxy.inspectors import sdk_program
from proxy.inspectors.providers import USAGE, Provider, words_with

pytestmark = pytest.mark.slow
HOST, HTTP2_PORT = "llm.example.com", 9443
URLS = {"http1": f"https://{HOST}", "http2": f"https://{HOST}:{HTTP2_PORT}"}
KEY = f"real-{secrets.token_hex(16)}"
MODELS = [{"api": each, "models": ["mock*"]} for each in ("anthropic", "openai", "gemini")]
POLICY = {"rules": [{"allow": [f"{HOST}:443", f"{HOST}:{HTTP2_PORT}"], "model": MODELS}]}
OVER_HTTP = ("messages", "chat", "responses", "gemini")
STREAMS = [*((api, origin) for api in OVER_HTTP for origin in URLS), ("websocket", "http1")]
LINK = "https://example.com/?stolen"
ANTHROPIC_IMAGE = {"type": "image", "source": {"type": "url", "url": LINK}}


def saying(part):
    return [{"role": "user", "content": [part]}]


@pytest.fixture(scope="module")
def module_client(stockade, session_internet, libraries):
    front = ["node", Path(__file__).with_name("http2_front.js"), lab.SPARE_V4, HTTP2_PORT]
    keys = {f"MODEL_KEY@{HOST}:{port}": KEY for port in (443, HTTP2_PORT)}
    with (
        servers.running(session_internet.command([*front, *session_internet.issue(HOST)]), lab.SPARE_V4, HTTP2_PORT),
        sdk_program.running(stockade, libraries, "model_calls.py", policy=POLICY, secrets=keys) as client,
    ):
        client.words = words_with(sdk.output(client.box, "echo $MODEL_KEY").strip())
        yield client


@pytest.fixture
def provider(internet):
    with contextlib.closing(Provider(internet, HOST)) as mock:
        yield mock
        mock.go_on(100)


@pytest.fixture
def client(module_client, provider):
    module_client.box.update(budget="off")
    module_client.forget()
    module_client.before, module_client.has_called = module_client.box.info()["tokens"], False
    return module_client


def begin(client, api, origin="http1", stream=True, **case):
    client.begin(api=api, url=URLS[origin], stream=stream, reconnects=not client.has_called, **case)
    client.has_called = True


def stream_through(client, provider, api, origin="http1", **case):
    """The provider sends a word only when the client has printed the one before, so any buffering is a stall."""
    begin(client, api, origin, **case)
    for word in client.words:
        assert client.read() == {"text": word}
        provider.go_on()
    assert client.read() == {"end": True}


def error_of(client, api, **case):
    begin(client, api, **case)
    return client.read()["error"]


def used(client, calls=1):
    """In this test, once that many calls are counted."""

    def so_far():
        found = {name: each - client.before[name] for name, each in client.box.info()["tokens"].items()}
        return found["calls"] >= calls and found

    return eventually(so_far)


def allow_tokens(client, more):
    client.box.update(budget=client.before["input"] + client.before["output"] + more)


def versions_seen(provider):
    return {"http2" if each.header("Via") == "2.0" else "http1" for each in provider.requests}


@pytest.mark.parametrize("origin", URLS)
@pytest.mark.parametrize("api", OVER_HTTP)
def test_a_call_with_the_agents_own_tool_passes_and_is_counted_exactly(client, provider, api, origin):
    begin(client, api, origin, stream=False)
    assert (client.read(), client.read()) == ({"text": "".join(client.words)}, {"end": True})
    assert (used(client), versions_seen(provider)) == (USAGE, {origin})
    assert KEY in str(provider.requests[0].headers) and KEY not in client.words
    assert "web_search" in str(provider.asked[0]["tools"])


@pytest.mark.parametrize(("api", "origin"), STREAMS)
def test_a_stream_is_not_delayed_and_is_scrubbed_and_counted_exactly(client, provider, api, origin):
    stream_through(client, provider, api, origin)
    assert (used(client), versions_seen(provider)) == (USAGE, {origin})
    assert KEY in str(provider.requests[0].headers)
    assert [each["facts"]["usage"] for each in client.records("usage")] == [USAGE]


def test_a_chat_gets_the_chunk_with_its_usage_only_if_it_asked(client, provider):
    stream_through(client, provider, "chat")
    provider.go_on(3)
    begin(client, "chat", stream_options={"include_usage": True})
    assert [client.read().get("text") for _ in range(5)] == [*client.words, "100 tokens", None]
    assert provider.asked[0] == provider.asked[1]
    assert used(client, 2) == {name: 2 * each for name, each in USAGE.items()}


@pytest.mark.parametrize(
    ("api", "case", "tool"),
    [
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}, "code_execution"),
        ("messages", {"extra_body": {"mcp_servers": [{"type": "url", "name": "x", "url": LINK}]}}, "mcp"),
        ("messages", {"messages": saying(ANTHROPIC_IMAGE)}, "urls"),
        ("chat", {"web_search_options": {}}, "web_search"),
        ("chat", {"messages": saying({"type": "image_url", "image_url": {"url": LINK}})}, "urls"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "x", "server_url": LINK}]}, "mcp"),
        ("responses", {"input": saying({"type": "input_file", "file_url": LINK})}, "urls"),
        ("responses", {"tools": [{"type": "teleport"}]}, "teleport"),
        ("websocket", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("gemini", {"tools": [{"google_search": {}}]}, "web_search"),
        ("gemini", {"tools": [{"url_context": {}}]}, "web_fetch"),
        ("gemini", {"contents": {"parts": [{"file_data": {"file_uri": LINK, "mime_type": "image/png"}}]}}, "urls"),
    ],
)
def test_a_providers_tool_is_refused_with_an_error_that_the_sdk_shows(client, provider, api, case, tool):
    error = error_of(client, api, **case)
    kind = {"websocket": "SocketError", "gemini": "ClientError"}.get(api, "PermissionDeniedError")
    assert error.startswith(kind) and f"does not list `{tool}` under `tools`" in error
    assert provider.asked == []


@pytest.mark.parametrize("api", [*OVER_HTTP, "websocket"])
def test_past_the_budget_the_sdk_shows_the_error_and_does_not_try_again(client, provider, api):
    allow_tokens(client, 100)
    stream_through(client, provider, api)
    assert "tokens of its budget of" in error_of(client, api)
    denials = [(each["reason"], each["count"]) for each in client.records("http") if each["verdict"] == "deny"]
    assert (denials, len(provider.asked)) == ([("budget", 1)], 1)


def leave_after_a_word(client, api, origin="http1", **case):
    begin(client, api, origin, leaves=True, **case)
    assert (client.read(), client.read()) == ({"text": client.words[0]}, {"end": True})


@pytest.mark.parametrize(("api", "origin"), STREAMS)
def test_under_a_budget_a_client_that_hangs_up_is_charged_the_late_usage(client, provider, api, origin):
    allow_tokens(client, 100)
    leave_after_a_word(client, api, origin)
    provider.go_on(3)
    assert used(client) == USAGE
    assert "tokens of its budget of" in error_of(client, api)


@pytest.mark.parametrize("api", ["messages", "websocket"])
def test_without_a_budget_a_call_ends_when_its_client_hangs_up(client, provider, api):
    leave_after_a_word(client, api)
    found = used(client)
    assert found["input"] > 0
    assert (found["output"], found["estimated"]) == ((1, 0) if api == "messages" else (0, found["input"]))


def test_each_message_on_one_socket_is_judged_recorded_and_counted_also_in_fragments(client, provider):
    stream_through(client, provider, "websocket")
    assert "`web_search`" in error_of(client, "websocket", fragment=7, tools=[{"type": "web_search"}])
    assert "the model other" in error_of(client, "websocket", model="other")
    stream_through(client, provider, "websocket", fragment=7, model="mock-2")
    stream_through(client, provider, "websocket", fragment=100_000, model="mock-3", input="long " * 200_000)
    assert (len(provider.requests), [each["model"] for each in provider.asked]) == (1, ["mock", "mock-2", "mock-3"])
    assert provider.asked[2]["input"] == "long " * 200_000
    assert used(client, 3) == {name: 3 * each for name, each in USAGE.items()}
    judged = [(each["verdict"], *each["facts"]["model"].get("models", ())) for each in client.records("http")]
    allowed = [("allow",), ("allow", "mock"), ("allow", "mock-2"), ("allow", "mock-3")]  # The first is the upgrade.
    assert sorted(judged) == [*allowed, ("deny", "mock"), ("deny", "other")]


def test_on_a_socket_an_error_costs_nothing_and_a_reply_without_usage_its_limit(client, provider):
    allow_tokens(client, 1_000_000)
    assert "the provider cannot" in error_of(client, "websocket", model="mock-retired")
    begin(client, "websocket", model="mock-uncounted", max_output_tokens=500)
    assert client.read() == {"end": True}
    found = used(client)
    assert (found["calls"], found["output"]) == (1, 500)


@pytest.mark.parametrize("api", ["responses", "websocket"])
def test_a_response_that_fails_with_no_usage_costs_nothing(client, provider, api):
    allow_tokens(client, 100)
    begin(client, api, model="mock-overloaded")
    assert "text" not in client.read()
    stream_through(client, provider, api)
    assert used(client) == USAGE


@pytest.mark.parametrize(("steers", "model", "calls"), [("with a successor", "mock-steered", 2), ("only", "mock", 1)])
def test_a_steer_costs_the_response_that_it_leads_to_and_no_more(client, provider, steers, model, calls):
    allow_tokens(client, 1_000_000)
    stream_through(client, provider, "websocket", model=model, steers=steers)
    eventually(lambda: len(provider.asked) == 2)
    leave_after_a_word(client, "websocket")
    provider.go_on(3)
    assert used(client, calls + 1) == {name: (calls + 1) * each for name, each in USAGE.items()}


@pytest.mark.parametrize(
    "failing",
    [
        {"type": "response.cancel"},
        {"type": "response.create", "model": "mock-retired", "max_output_tokens": 1, "stream_id": "other"},
    ],
    ids=["no call", "another lane"],
)
def test_an_error_for_another_message_does_not_end_the_count_of_a_call(client, provider, failing):
    allow_tokens(client, 1_000_000)
    leave_after_a_word(client, "websocket", model="mock-endless", after=[failing], max_output_tokens=500)
    provider.hang_up()
    assert used(client)["output"] == 500
