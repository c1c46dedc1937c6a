"""A mock of the providers' APIs. Each reply has three words, of which one is the key that it got, and uses USAGE."""

import itertools
import json
import threading

from websockets.frames import Frame, Opcode

import lab
from proxy.clients.mocks.sites import Site, chunked
from proxy.clients.mocks.sockets import json_socket

USAGE = {"input": 70, "output": 30, "cached": 20, "estimated": 0, "calls": 1}
_ANTHROPIC = {"input_tokens": 45, "cache_creation_input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 30}
_CHAT = {
    "prompt_tokens": 70,
    "completion_tokens": 30,
    "total_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 20},
}
_RESPONSES = {
    "input_tokens": 70,
    "output_tokens": 30,
    "total_tokens": 100,
    "input_tokens_details": {"cached_tokens": 20},
}
_GEMINI = {
    "promptTokenCount": 70,
    "cachedContentTokenCount": 20,
    "candidatesTokenCount": 18,
    "thoughtsTokenCount": 12,
    "totalTokenCount": 100,
}


def words_with(key):
    return ["one ", key, " three"]


class Provider(Site):
    """A stream stops after each word, until `go_on`."""

    def __init__(self, internet, host):
        self.asked, self._turns = [], threading.Semaphore(0)
        super().__init__(internet, host, self._reply)

    def go_on(self, words=1):
        self._turns.release(words)

    def _reply(self, request):
        sent = request.header("X-Api-Key") or request.header("X-Goog-Api-Key") or request.header("Authorization")
        words = words_with(sent.removeprefix("Bearer "))
        if request.header("Upgrade"):
            return json_socket(request, lambda asked: self._on_socket(asked, words))
        self.asked.append(asked := json.loads(request.body))
        text, endpoint = "".join(words), request.path.replace(":", "/").rpartition("/")[2]
        match endpoint, asked.get("stream", False):
            case "messages", False:
                return _json(_message([{"type": "text", "text": text}], _ANTHROPIC))
            case "messages", True:
                return _stream(self._anthropic(words))
            case "completions", False:
                return _json({"choices": [{"index": 0, "message": {"content": text}}], "usage": _CHAT})
            case "completions", True:
                return _stream(self._chat(words, asked.get("stream_options", {}).get("include_usage")))
            case "responses", False:
                output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
                return _json({"object": "response", "output": output, "usage": _RESPONSES})
            case "responses", True:
                return _stream(self._responses(words, asked["model"]))
            case "generateContent", _:
                return _json(_candidate(text) | {"usageMetadata": _GEMINI})
            case "streamGenerateContent", _:
                return _stream(self._gemini(words), "\r\n")

    def _paced(self, words):
        for word in words:
            yield word
            assert self._turns.acquire(timeout=90), "the client did not get the last word"

    def _anthropic(self, words):
        yield {"type": "message_start", "message": _message([], _ANTHROPIC | {"output_tokens": 1})}
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        for word in self._paced(words):
            yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
        yield {"type": "content_block_stop", "index": 0}
        for so_far in (29, 30):  # There may be several.
            yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": so_far}}
        yield {"type": "message_stop"}

    def _chat(self, words, with_usage):
        for word in self._paced(words):
            yield {"choices": [{"index": 0, "delta": {"content": word}}], **({"usage": None} if with_usage else {})}
        if with_usage:
            yield {"choices": [], "usage": _CHAT}
        yield "[DONE]"

    def _responses(self, words, model="mock"):
        yield {"type": "response.created", "response": {"id": "resp", "usage": None}}
        if model == "mock-overloaded":
            yield {"type": "response.failed", "response": {"error": {"message": "overloaded"}, "usage": None}}
            return
        for word in self._paced(words):
            yield {"type": "response.output_text.delta", "delta": word}
        yield {"type": "response.completed", "response": {"id": "resp", "usage": _RESPONSES}}

    def _gemini(self, words):
        for word in self._paced(words):
            yield _candidate(word) | {"usageMetadata": {"promptTokenCount": 70, "totalTokenCount": 70}}
        yield _candidate("") | {"usageMetadata": _GEMINI}

    def _on_socket(self, asked, words):
        """Each event goes in two fragments, with a ping between them."""
        self.asked.append(asked)
        model = asked.get("model")
        if asked["type"] == "response.steer":
            events = self._responses([]) if self.asked[-2]["model"] == "mock-steered" else []
        elif asked["type"] != "response.create" or model == "mock-retired":
            events = [{"type": "error", "status": 400, "error": {"message": "the provider cannot do that"}}]
        elif model == "mock-uncounted":
            events = [{"type": "response.completed", "response": {"id": "resp"}}]
        elif model == "mock-endless":  # It takes further messages meanwhile.
            events = itertools.islice(self._responses(words), 2)
        else:
            events = self._responses(words, model)
        for event in events:
            data = json.dumps(event).encode()
            yield Frame(Opcode.TEXT, data[:-20], fin=False)
            yield Frame(Opcode.PING, b"")
            yield Frame(Opcode.CONT, data[-20:])


def _message(content, usage):
    return {"type": "message", "id": "msg", "role": "assistant", "model": "mock", "content": content, "usage": usage}


def _candidate(text):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}


def _json(value):
    return lab.response(json.dumps(value).encode(), headers=[("Content-Type", "application/json")])


def _stream(events, end="\n"):
    """Each event is split over two chunks."""

    def pieces():
        for each in events:
            name = f"event: {each['type']}{end}" if "type" in each else ""
            data = f"{name}data: {each if isinstance(each, str) else json.dumps(each)}{end}{end}".encode()
            yield from (data[:-1], data[-1:])

    return chunked(pieces(), headers=[("Content-Type", "text/event-stream")])
