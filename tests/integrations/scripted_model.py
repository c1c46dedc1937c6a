"""A mock of Anthropic's Messages API and OpenAI's Responses API. It makes the given tool calls, one a turn, and then
says DONE.
"""

import json

import lab
from proxy.clients.mocks.sites import Site, chunked

DONE = "The script has ended."


class ScriptedModel(Site):
    def __init__(self, internet, host, *calls):
        """A call is a tool's name and its input."""
        self.calls = calls
        self.results = {}  # What the agent reported, as JSON text, by the call's index.
        super().__init__(internet, host, self._reply)

    def _reply(self, request):
        if request.path == "/v1/responses":
            return self._openai_reply(json.loads(request.body))
        if request.path != "/v1/messages":
            return lab.response(status=404)
        asked = json.loads(request.body)
        for message in asked["messages"]:
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] == "tool_result":
                    self.results[int(block["tool_use_id"].removeprefix("toolu_"))] = json.dumps(block["content"])
        block = {"type": "text", "text": DONE}
        if asked.get("tools") and (turn := len(self.results)) < len(self.calls):
            name, given = self.calls[turn]
            block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": given}
        return anthropic_reply(asked, block, len(self.requests))

    def _openai_reply(self, asked):
        for item in asked["input"]:
            if item.get("type", "").endswith("_call_output"):
                self.results[int(item["call_id"].removeprefix("call_"))] = json.dumps(item["output"])
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
        if (turn := len(self.results)) < len(self.calls):
            name, given = self.calls[turn]
            item = {"name": name, "call_id": f"call_{turn}"}
            if isinstance(given, str):
                item |= {"type": "custom_tool_call", "input": given}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(given)}
        item |= {"id": f"item_{turn}", "status": "completed"}
        whole = {"id": f"resp_{turn}", "object": "response", "model": asked["model"], "output": [item]}
        return lab.response(json.dumps(whole).encode(), headers=[("Content-Type", "application/json")])


def anthropic_reply(asked, block, number):
    stop = "end_turn" if block["type"] == "text" else "tool_use"
    message = {
        "type": "message",
        "id": f"msg_{number}",
        "role": "assistant",
        "model": asked["model"],
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
    if asked.get("stream"):
        return chunked(_events(message, block, stop), headers=[("Content-Type", "text/event-stream")])
    whole = json.dumps({**message, "content": [block], "stop_reason": stop})
    return lab.response(whole.encode(), headers=[("Content-Type", "application/json")])


def _events(message, block, stop):
    if block["type"] == "text":
        empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    for kind, fields in {
        "message_start": {"message": {**message, "content": []}},
        "content_block_start": {"index": 0, "content_block": block | empty},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": message["usage"]},
        "message_stop": {},
    }.items():
        yield f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
