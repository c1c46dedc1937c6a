"""Makes one call with a provider's SDK for each line of its input. It prints each text as it comes, then the end."""

import contextlib
import functools
import json
import os
import socket
import sys

import anthropic
import openai
from google import genai

KEY = os.environ["MODEL_KEY"]
PROMPT = [{"role": "user", "content": "Count"}]
# The agent's own tool, with the names that a provider's would have.
SCHEMA = {"type": "object", "properties": {"url": {"type": "string"}, "mcp_servers": {"type": "string"}}}
FUNCTION = {"name": "web_search", "parameters": SCHEMA}


class SocketError(Exception):
    """An `error` event."""


@functools.cache
def client_of(sdk, url):
    return genai.Client(api_key=KEY, http_options={"base_url": url}) if sdk is genai else sdk(api_key=KEY, base_url=url)


def messages(url, stream, **more):
    api = client_of(anthropic.Anthropic, url).messages
    tools = [{"name": "web_search", "input_schema": SCHEMA}]
    asked = {"model": "mock", "max_tokens": 500, "messages": PROMPT, "tools": tools, **more}
    if not stream:
        yield api.create(**asked).content[0].text
        return
    with api.stream(**asked) as events:
        yield from events.text_stream


def chat(url, stream, **more):
    asked = {"model": "mock", "messages": PROMPT, "tools": [{"type": "function", "function": FUNCTION}], **more}
    reply = client_of(openai.OpenAI, f"{url}/v1").chat.completions.create(stream=stream, **asked)
    if not stream:
        yield reply.choices[0].message.content
        return
    with reply:
        for chunk in reply:
            yield chunk.choices[0].delta.content if chunk.choices else f"{chunk.usage.total_tokens} tokens"


def response_request(more):
    return {"model": "mock", "input": PROMPT, "tools": [{"type": "function", **FUNCTION}], **more}


def responses(url, stream, **more):
    reply = client_of(openai.OpenAI, f"{url}/v1").responses.create(stream=stream, **response_request(more))
    if not stream:
        yield reply.output_text
        return
    with reply:
        yield from (event.delta for event in reply if event.type == "response.output_text.delta")


@functools.cache
def open_socket(url):
    return client_of(openai.OpenAI, f"{url}/v1").responses.connect().__enter__()


def websocket(url, stream, fragment=None, after=(), steers=None, **more):
    """One connection serves each call, until a client leaves. The messages `after` follow a text, and fail."""
    connection = open_socket(url)
    if fragment:  # The SDK has no way of its own to send these.
        text = json.dumps({"type": "response.create", **response_request(more)})
        connection._connection.send([text[at : at + fragment] for at in range(0, len(text), fragment)])
    else:
        connection.response.create(**response_request(more))
    if steers:
        connection.response.steer(input="Faster", previous_response_id="resp")
    completions = 2 if steers == "with a successor" else 1
    try:
        while completions:
            completions -= (event := connection.recv()).type == "response.completed"
            if event.type in ("error", "response.failed"):
                raise SocketError(getattr(event, "response", event).error.message)
            if event.type == "response.output_text.delta":
                for message in after:
                    connection.send(message)
                    assert connection.recv().type == "error"
                yield event.delta
    except GeneratorExit:
        connection._connection.socket.shutdown(socket.SHUT_RDWR)
        open_socket.cache_clear()
        raise


def gemini(url, stream, model="mock", contents="Count", **more):
    api = client_of(genai, url).models
    config = {"tools": [{"function_declarations": [FUNCTION]}], **more}
    if not stream:
        yield api.generate_content(model=model, contents=contents, config=config).text
        return
    chunks = api.generate_content_stream(model=model, contents=contents, config=config)
    try:
        yield from (chunk.text for chunk in chunks if chunk.text)
    except GeneratorExit:
        client_of(genai, url).close()
        client_of.cache_clear()
        raise


def say(number, **fields):
    print(json.dumps([number, fields]), flush=True)


for number, line in enumerate(sys.stdin, 1):
    case = json.loads(line)
    leaves = case.pop("leaves", False)
    if case.pop("reconnects", False):
        open_socket.cache_clear()
    try:
        with contextlib.closing(globals()[case.pop("api")](**case)) as texts:
            for text in texts:
                say(number, text=text)
                if leaves:
                    break
        say(number, end=True)
    except (anthropic.APIError, openai.APIError, genai.errors.APIError, SocketError) as error:
        say(number, error=f"{type(error).__name__}: {error}")
