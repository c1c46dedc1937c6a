import gzip
import json
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import limits
from stockade.model.model_apis import ENDPOINTS
from stockade.model.usage import TokenUsage
from stockade.wire.inspect import model_requests, provider_tools, strict_json
from stockade.wire.inspect.model_replies import report_in
from stockade.wire.inspect.strict_json import Ambiguous, Effort, TakesLong

ANTHROPIC, CHAT, RESPONSES, GEMINI = "/messages", "/chat/completions", "/responses", "/models/m:generateContent"
URL = "https://elsewhere.example.com/?stolen"
# A schema, arguments and a result of the agent's own, which look like all that is refused.
OWN = {"url": URL, "URL": URL, "tools": [{"type": "mcp"}], "source": {"type": "url"}, "model": "a b"}


def said(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def parts(*each):
    return {"contents": [{"parts": list(each)}]}


HARMLESS = [
    (ANTHROPIC, {"tools": [{"name": "fetch", "description": URL, "input_schema": OWN}, {"type": "bash_20250124"}]}),
    (ANTHROPIC, said({"type": "tool_use", "input": OWN}, {"type": "tool_result", "content": URL})),
    (ANTHROPIC, said({"type": "image", "source": {"type": "base64", "data": "AAAA"}}, {"type": "text", "text": URL})),
    (ANTHROPIC, said({"type": "text", "citations": [{"type": "web_search_result_location", "url": URL}]})),
    (ANTHROPIC, {"mcp_servers": [], "container": None, "speed": "fast", "system": URL, "a_new_setting": {"level": 2}}),
    (CHAT, {"tools": [{"type": "function", "function": {"name": "web_search", "parameters": OWN}}], "n": 2}),
    (CHAT, said({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})),
    (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "custom"}]}, {"type": "shell"}], "store": True}),
    (RESPONSES, {"input": [{"type": "function_call_output", "output": URL}], "previous_response_id": "r"}),
    (GEMINI, {"tools": [{"functionDeclarations": [{"parametersJsonSchema": OWN}]}]}),
    (GEMINI, parts({"functionCall": {"args": OWN}}, {"functionResponse": {"response": OWN}}, {"inlineData": {}})),
]
WAYS_OUT = [
    (ANTHROPIC, {"tools": [{"type": "web_fetch_20260318"}]}, "web_fetch"),
    (ANTHROPIC, {"tools": [{"type": "web_search_20250305"}]}, "web_search"),
    (ANTHROPIC, {"tools": [{"type": "code_execution_20260521"}]}, "code_execution"),
    (ANTHROPIC, {"tools": [{"type": "teleport_20270101"}]}, "teleport"),
    (ANTHROPIC, {"mcp_servers": [{"type": "url", "url": URL}]}, "mcp"),
    (ANTHROPIC, {"container": "container_1"}, "code_execution"),
    (ANTHROPIC, said({"type": "document", "source": {"type": "url", "url": URL}}), "urls"),
    (ANTHROPIC, said({"type": "tool_result", "content": [{"type": "image", "source": {"type": "url"}}]}), "urls"),
    (ANTHROPIC, said({"type": "image", "source": {"type": "base64", "url": URL}}), "urls"),
    (ANTHROPIC, said({"type": "image", "source": {"type": "file", "file_id": "f"}}), "files"),
    (ANTHROPIC, said({"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_20250910"}}}), "web_fetch"),
    (CHAT, {"web_search_options": {}}, "web_search"),
    (CHAT, {"model": "gpt-search-preview"}, "web_search"),
    (CHAT, {"plugins": [{"id": "web"}]}, "plugins"),
    (CHAT, {"report_to": URL}, "report_to"),
    (CHAT, {"tools": [{"googleSearch": {}}]}, "web_search"),
    (CHAT, {"tools": ["web_search"]}, "web_search"),
    (CHAT, said({"type": "image_url", "image_url": {"url": URL}}), "urls"),
    (CHAT, said({"type": "image_url", "image_url": {"type": "url_citation", "url": URL}}), "urls"),
    (CHAT, said({"type": "file", "file": {"file_id": URL}}), "urls"),
    (CHAT, said({"type": "file", "file": {"file_data": [URL]}}), "urls"),
    (RESPONSES, {"tools": [{"type": "mcp", "server_url": URL}]}, "mcp"),
    (RESPONSES, {"tools": [{"type": "web_search_preview_2025_03_11"}]}, "web_search"),
    (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "code_execution"),
    (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "image_generation"}]}]}, "image_generation"),
    (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "file_search"}]}]}, "files"),
    (RESPONSES, {"input": [{"tools": {"replace": [{"definition": {"type": "teleport"}}]}}]}, "teleport"),
    (RESPONSES, {"input": [{"content": [{"type": "input_file", "file_url": URL}]}]}, "urls"),
    (RESPONSES, {"input": [{"output": [{"type": "input_image", "image_url": URL}]}]}, "urls"),
    (RESPONSES, {"input": [{"type": "web_search_call", "results": [{"image_url": URL}]}]}, "web_search"),
    (RESPONSES, {"input": [{"type": "code_interpreter_call", "outputs": [{"url": URL}]}]}, "code_execution"),
    (RESPONSES, {"prompt": {"id": "stored"}}, "prompt"),
    (RESPONSES, {"background": True}, "background"),
    (RESPONSES, {"conversation": "c"}, "conversation"),
    (GEMINI, {"tools": [{"urlContext": {}}]}, "web_fetch"),
    (GEMINI, {"tools": {"function_declarations": [], "google_search": {}}}, "web_search"),
    (GEMINI, {"tools": [{"googleMaps": {}}]}, "google_maps"),
    (GEMINI, {"tools": [{"type": "function", "teleport": {}}]}, "teleport"),
    (GEMINI, {"generateContentRequest": {"tools": [{"codeExecution": {}}]}}, "code_execution"),
    (GEMINI, {"cachedContent": "cachedContents/1"}, "files"),
    (GEMINI, parts({"file_data": {"file_uri": URL}}), "urls"),
    (GEMINI, parts({"functionResponse": {"parts": [{"fileData": {"fileUri": URL}}]}}), "urls"),
]


@pytest.fixture(scope="session")
def read(post):
    def call(path, body, **more):
        endpoint = next(each for each in ENDPOINTS if each.method == "POST" and fnmatchcase(path, each.path))
        return model_requests.read(endpoint, *post(body, f"/v1{path}", **more))

    return call


@pytest.mark.parametrize(("path", "body"), HARMLESS)
def test_the_agents_own_tools_and_texts_name_no_tool_of_the_providers(read, path, body):
    assert read(path, {"model": "m"} | body).facts.tools == ()


@pytest.mark.parametrize(("path", "body", "tool"), WAYS_OUT)
def test_each_way_out_is_named(read, path, body, tool):
    assert tool in read(path, {"model": "m"} | body).facts.tools


@given(st.sampled_from(WAYS_OUT), st.randoms())
def test_no_spelling_of_the_keys_hides_one(read, case, random):
    def respelled(value):
        if isinstance(value, dict):
            changes = (str.upper, str.title, str, lambda key: key.replace("_", ""))
            return {random.choice(changes)(key): respelled(each) for key, each in value.items()}
        return list(map(respelled, value)) if isinstance(value, list) else value

    assert read(case[0], respelled(case[1])).facts.tools


def test_the_fast_path_passes_over_only_what_holds_nothing():
    for _, body, *_ in HARMLESS + WAYS_OUT:
        for api, opaque in provider_tools.OPAQUE.items():
            nodes = strict_json.nodes(body, opaque | {"input", "args", "response", "parametersjsonschema"}, Effort())
            assert not [
                tool
                for x in filter(provider_tools.is_plain, nodes)
                for tool in provider_tools.tools_in(x, api, Effort())
            ]


@pytest.mark.parametrize(
    ("path", "body", "models"),
    [
        (ANTHROPIC, {"model": "a", "fallbacks": [{"model": "b"}], "tools": [{"type": "advisor", "model": "c"}]}, "abc"),
        (CHAT, {"model": "a", "models": ["b"]}, "ab"),
        (CHAT, {"MODEL": "a"}, ["a", "unnamed"]),
        (GEMINI, {"model": "models/a", "requests": [{"model": "models/b"}]}, "abm"),
    ],
)
def test_every_model_that_could_run_is_named(read, path, body, models):
    assert read(path, body).facts.models == tuple(models)


def test_the_url_adds_nothing(read):
    assert read(GEMINI, {}, query="alt=sse&key=abc").facts.models == ("m",)
    for query in ("tools.urlContext=1", "$httpMethod=GET", "fields=candidates", "alt=sse;model=x"):
        with pytest.raises(Ambiguous):
            read(GEMINI, {}, query=query)


def test_the_most_that_a_call_could_use_goes_by_the_keys_that_its_provider_reads(read):
    assert read(CHAT, {"max_tokens": 10, "n": 3}).most.output == 30
    assert read(CHAT, {"max_output_tokens": 1, "MAX_TOKENS": 1}).most.output == 64_000
    assert read(GEMINI, {"generationConfig": {"maxOutputTokens": 5}}).most.output == 5
    assert (
        read(ANTHROPIC, said({"type": "image", "source": {"type": "base64", "data": "A" * 400_000}})).most.input < 2000
    )
    assert read(f"{ANTHROPIC}/count_tokens", {}).most.calls == 0


@pytest.mark.parametrize(
    ("path", "body", "output"),
    [
        (CHAT, {"max_tokens": 10, "generate": False}, 10),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 500.0, "n": "3"}, 1500),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": -1}, 64_000),
        ("/completions", {"max_tokens": 10, "best_of": 4, "prompt": ["a", "b"]}, 80),
        ("/completions", {"max_tokens": 10, "prompt": [1, 2, 3]}, 10),
        (ANTHROPIC, {"max_tokens": 1, "fallbacks": [{"model": "b", "max_tokens": 900}]}, 900),
    ],
)
def test_no_other_field_or_spelling_hides_output(read, path, body, output):
    assert read(path, body).most.output == output


def test_text_counts_in_full_when_compressed_or_in_a_document(read):
    body = said({"type": "document", "source": {"type": "text", "data": "word " * 8000}})
    assert read(ANTHROPIC, body).most.input > 10_000
    assert read(ANTHROPIC, gzip.compress(json.dumps(body).encode()), content_encoding="gzip").most.input > 10_000


def test_the_list_of_models_takes_the_sdks_filters(post):
    listing = next(each for each in ENDPOINTS if each.path == "/models")
    for query in ("lifecycle%5B%5D=active&lifecycle%5B%5D=retired", "filter=a%3Ab&pageSize=5"):
        assert not model_requests.read(listing, *post(b"", "/v1/models", query, "GET")).most.calls


def test_a_small_body_that_is_slow_to_look_into_leaves_the_event_loop(post, monkeypatch):
    def at_once(body):
        return model_requests.read(ENDPOINTS[0], *post(body)[:2], Effort(limits.READ_AT_ONCE_STEPS))

    nested = {"metadata": "a" * 400_000}
    assert at_once({"tools": [{"other": nested}]})
    for _ in range(50):
        nested = {"tools": {"other": nested}}
    with pytest.raises(TakesLong):
        at_once(nested)
    monkeypatch.setattr(model_requests, "_name", pytest.fail)
    for key in ("tools", "models"):
        with pytest.raises(TakesLong):
            at_once({key: ["a"] * 50_000})


def test_a_chat_stream_is_made_to_report_its_usage(read):
    body = {"model": "m", "stream": True, "stream_options": {"include_usage": False, "other": 1}}
    asking = json.loads(read(CHAT, body).replacement)
    assert asking == body | {"stream_options": {"include_usage": True, "other": 1}}
    assert read(CHAT, asking).replacement is None


@pytest.mark.parametrize(
    ("reply", "usage"),
    [
        (
            {
                "usage": {
                    "input_tokens": 1,
                    "cache_creation_input_tokens": 2,
                    "cache_read_input_tokens": 4,
                    "output_tokens": 8,
                }
            },
            (7, 8, 4),
        ),
        (
            {
                "usage": {
                    "input_tokens": 1,
                    "iterations": [{"input_tokens": 1}, {"input_tokens": 9, "output_tokens": 2}],
                }
            },
            (10, 2),
        ),
        (
            {"usage": {"prompt_tokens": 5, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 3}}},
            (5, 2, 3),
        ),
        ({"type": "response.completed", "response": {"usage": {"input_tokens": 5, "output_tokens": 2}}}, (5, 2)),
        ([{"usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 1, "totalTokenCount": 9}}], (5, 4)),
        ({"usageMetadata": {"promptTokenCount": 5}}, None),
        ({"content": [{"input": {"usage": {"output_tokens": 0}}}]}, None),
    ],
)
def test_usage_is_read_where_the_provider_puts_it_and_nowhere_else(reply, usage):
    assert report_in(json.dumps(reply).encode()).usage == (usage and TokenUsage(*usage))
