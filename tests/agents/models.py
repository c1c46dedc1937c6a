"""A mock of the APIs of Anthropic, OpenAI and Gemini. Asked for TASK, its model calls the agent's shell tool once, and
then says DONE. An agent with no tools gets EDIT, in Aider's format."""

import json

import lab
from integrations.scripted_model import DONE, anthropic_reply
from proxy.clients.mocks.sites import Site, chunked
from proxy.clients.mocks.sockets import json_socket

TASK = "Mend the adder"
EDIT = f"add.py\n```\n<<<<<<< SEARCH\n    return a - b\n=======\n    return a + b\n>>>>>>> REPLACE\n```\n{DONE}"
_SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "run_shell_command": "command"}


class Model(Site):
    def __init__(self, internet, host, script, call=None):
        """`call` is a tool's name and input, in place of the shell's."""
        self.script, self.call, self.asked, self.results = script, call, [], []
        super().__init__(internet, host, self._reply)

    def _reply(self, request):
        if request.header("Upgrade"):
            return json_socket(request, self._message)
        if request.method != "POST":
            return lab.response(status=404)
        self.asked.append(asked := json.loads(request.body))
        if request.path.endswith("/alpha/search"):
            return _json({"output": "Nothing was found."})
        if request.path.endswith("/messages"):
            return self._anthropic(asked)
        if request.path.endswith("/responses"):
            return _stream(self._responses(asked))
        if request.path.endswith("/chat/completions"):
            return self._chat(asked)
        return self._gemini(asked, request.path.rpartition(":")[2])

    def _turn(self, conversation, tools, results):
        """A text, or a tool's name and input."""
        shell = next((each for each in tools if each in _SHELLS), None)
        self.results += map(json.dumps, results)
        if TASK not in json.dumps(conversation) or results:
            return DONE
        if shell is None:
            return EDIT if "SEARCH" in json.dumps(conversation) else "A title"
        if self.call:
            return self.call
        return shell, {_SHELLS[shell]: self.script, **({} if shell == "exec_command" else {"description": "Mend it"})}

    def _anthropic(self, asked):
        blocks = [each for message in asked["messages"] for each in message["content"] if isinstance(each, dict)]
        results = [each for each in blocks if each["type"] == "tool_result"]
        turn = self._turn(
            [asked["messages"], asked.get("system")], [x.get("name") for x in asked.get("tools", ())], results
        )
        if isinstance(turn, str):
            return anthropic_reply(asked, {"type": "text", "text": turn}, len(self.asked))
        return anthropic_reply(
            asked, {"type": "tool_use", "id": "toolu_0", "name": turn[0], "input": turn[1]}, len(self.asked)
        )

    def _responses(self, asked):
        results = [each for each in asked["input"] if each.get("type", "").endswith("call_output")]
        is_codex = "client_metadata" in asked and "text" in asked and "format" not in asked["text"]
        tools = ["exec_command"] if is_codex else [each.get("name") for each in asked.get("tools", ())]
        turn = self._turn(asked["input"], tools, results)
        number = len(self.asked)
        response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": asked["model"]}
        yield {"type": "response.created", "response": response}
        if asked.get("generate") is not False:  # Else Codex only warms the connection up.
            at = {"output_index": 0, "item_id": f"item_{number}"}
            if isinstance(turn, str):
                item = {"type": "message", "id": at["item_id"], "role": "assistant", "content": []}
                yield {"type": "response.output_item.added", "item": item, **at}
                yield {"type": "response.output_text.delta", "content_index": 0, "delta": turn, **at}
                item = item | {"content": [{"type": "output_text", "text": turn, "annotations": []}]}
            elif is_codex:  # It calls its tools from JavaScript.
                code = f"text(await tools.{turn[0]}({json.dumps(turn[1])}))"
                item = {
                    "type": "custom_tool_call",
                    "id": at["item_id"],
                    "call_id": "call_0",
                    "name": "exec",
                    "input": code,
                }
            else:
                item = {"type": "function_call", "id": at["item_id"], "call_id": "call_0", "name": turn[0]}
                yield {"type": "response.output_item.added", "item": item | {"arguments": ""}, **at}
                item = item | {"arguments": json.dumps(turn[1]), "status": "completed"}
            yield {"type": "response.output_item.done", "item": item, **at}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        yield {"type": "response.completed", "response": response | {"usage": usage}}

    def _message(self, asked):
        self.asked.append(asked)
        return self._responses(asked)

    def _chat(self, asked):
        said = {"role": "assistant", "content": self._turn(asked["messages"], (), [])}
        whole = {"id": "chat", "created": 1, "model": asked["model"]}
        usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
        if asked.get("stream"):
            chunk, choice = (
                whole | {"object": "chat.completion.chunk"},
                {"index": 0, "delta": said, "finish_reason": "stop"},
            )
            last = [chunk | usage | {"choices": []}] if asked.get("stream_options", {}).get("include_usage") else []
            return _stream([chunk | {"choices": [choice]}, *last])
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        return _json(whole | usage | {"object": "chat.completion", "choices": [choice]})

    def _gemini(self, asked, method):
        if method == "countTokens":
            return _json({"totalTokens": 1})
        parts = [each for content in asked["contents"] for each in content["parts"]]
        tools = [each["name"] for tool in asked.get("tools", ()) for each in tool.get("functionDeclarations", ())]
        turn = self._turn(asked, tools, [each for each in parts if "functionResponse" in each])
        if asked.get("generationConfig", {}).get("responseMimeType") == "application/json":  # Its choice of a model.
            turn = json.dumps(
                {"complexity_reasoning": "", "complexity_score": 1, "reasoning": "", "next_speaker": "user"}
            )
        part = {"text": turn} if isinstance(turn, str) else {"functionCall": {"name": turn[0], "args": turn[1]}}
        answer = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
        }
        return _stream([answer]) if method == "streamGenerateContent" else _json(answer)


def _json(value):
    return lab.response(json.dumps(value).encode(), headers=[("Content-Type", "application/json")])


def _stream(events):
    pieces = (f"data: {json.dumps(each)}\n\n".encode() for each in events)
    return chunked(pieces, headers=[("Content-Type", "text/event-stream")])
