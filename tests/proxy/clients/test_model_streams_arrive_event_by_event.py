"""The mock sends a word only when the client has printed the one before, so any buffering is a stall."""

import json
import queue

import pytest

from proxy.clients.mocks.sites import chunked

pytestmark = pytest.mark.slow
HOST = "models.example.com"
WORDS = ["one", "two", "three"]
OPENAI = f"""
import openai
client = openai.OpenAI(base_url="https://{HOST}/v1")
for chunk in client.chat.completions.create(model="mock", messages=[dict(role="user", content="Count")], stream=True):
    print(chunk.choices[0].delta.content, flush=True)
"""
ANTHROPIC = f"""
import anthropic
client = anthropic.Anthropic(base_url="https://{HOST}")
with client.messages.stream(model="mock", max_tokens=9, messages=[dict(role="user", content="Count")]) as stream:
    for text in stream.text_stream:
        print(text, flush=True)
"""


def openai_events(words):
    for word in words:
        chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": word}}]}
        yield f"data: {json.dumps(chunk)}\n\n".encode()
    yield b"data: [DONE]\n\n"


def anthropic_events(words):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    usage = {"input_tokens": 1, "output_tokens": 1}
    yield event("message_start", message={"type": "message", "role": "assistant", "content": [], "usage": usage})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for word in words:
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
    yield event("content_block_stop", index=0)
    yield event("message_stop")


@pytest.mark.parametrize(
    ("source", "events", "variable", "path"),
    [
        (OPENAI, openai_events, "OPENAI_API_KEY", "/v1/chat/completions"),
        (ANTHROPIC, anthropic_events, "ANTHROPIC_API_KEY", "/v1/messages"),
    ],
    ids=["openai", "anthropic"],
)
def test_sdk_streams(python_box, site, real, source, events, variable, path):
    words = queue.Queue()
    headers = [("Content-Type", "text/event-stream")]
    mock = site(HOST, lambda _: chunked(events(iter(words.get, None)), headers=headers))
    argv = ["timeout", "90", "env", f"{variable}={python_box.placeholder}", "python3", "-c", source]
    with python_box.popen(*argv) as client:
        for word in WORDS:
            words.put(word)
            assert client.stdout.readline() == f"{word}\n", client.stderr.read()
        words.put(None)
        assert client.wait() == 0, client.stderr.read()
    assert mock.seen() == {path: f"Bearer {real}"}
