"""`exec` over a WebSocket. docs/guides/api.md describes the messages."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from stockade.concurrency.tasks import race
from stockade.drivers.driver import Process
from stockade.model import limits
from stockade.model.errors import InvalidInput, StockadeError
from stockade.policy.question_text import describe
from stockade.server.api import errors
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.callers import BeyondRole
from stockade.server.requests import ExecControl, ExecRequest, parsed
from stockade.server.sandboxes.approvals import Approval
from stockade.server.sandboxes.commands import Execution

router = APIRouter()


@router.websocket("/sandboxes/{name}/exec")
async def exec_command(platform: ThePlatform, caller: TheCaller, name: str, socket: WebSocket) -> None:
    await socket.accept()
    with contextlib.suppress(WebSocketDisconnect):
        try:
            request = parsed(ExecRequest, await _receive(socket))
            sandbox = platform.sandboxes.control(caller, name)
            async with platform.commands.exec(caller, sandbox, request) as execution:
                with contextlib.suppress(WebSocketDisconnect):  # `_converse` deals with a client that has left.
                    await _send(socket, {"type": "started", "warnings": execution.warnings})
                await _converse(socket, execution, platform.approvals.arriving(sandbox))
        except ValidationError as error:
            await _send(socket, {"type": "error", **errors.as_json(errors.invalid(error.errors()))})
        except StockadeError as error:
            if isinstance(error, BeyondRole):
                await platform.trail.refusal(caller.user, f"exec: {error}")
            await _send(socket, {"type": "error", **errors.as_json(error)})
        with contextlib.suppress(RuntimeError):
            await socket.close()


async def _converse(socket: WebSocket, execution: Execution, questions: AsyncIterator[Approval]) -> None:
    """Until the command has ended or the client has left."""
    pending = _Input(socket, execution.process)
    first = await race(
        _speak(socket, execution), _listen(socket, execution, pending), pending.feed(), _tell(socket, questions)
    )
    await execution.client_left()
    first.result()


async def _speak(socket: WebSocket, execution: Execution) -> None:
    async for stream, data in execution.process.output():
        await _send(socket, bytes([stream]) + data)
    await _send(socket, {"type": "exit", **dataclasses.asdict(await execution.outcome())})


async def _tell(socket: WebSocket, questions: AsyncIterator[Approval]) -> None:
    async for each in questions:
        await _send(socket, {"type": "waiting", "id": each.id, "call": describe(each.question.call, each.request)})


async def _listen(socket: WebSocket, execution: Execution, pending: "_Input") -> None:
    while True:
        if isinstance(message := await _receive(socket), bytes):
            await pending.add(message)
            continue
        control = parsed(ExecControl, message)
        match control.type:
            case "eof":
                await pending.add(None)
            case "signal":
                execution.signal(control.number)
            case "resize":
                execution.process.resize(*control.size)
            case "kill":
                await execution.kill()


class _Input:
    """Buffers the input that a command has not read yet. A client that keeps to the window can always still signal."""

    def __init__(self, socket: WebSocket, process: Process) -> None:
        self._socket, self._process = socket, process
        self._pieces: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._size = 0
        self._shrunk = asyncio.Event()
        self._ended = False

    async def add(self, piece: bytes | None) -> None:
        if self._ended:
            raise InvalidInput("input came after its end")
        self._ended = piece is None
        self._size += len(piece or b"")
        if piece != b"":
            self._pieces.put_nowait(piece)
        while self._size > limits.STREAM_WINDOW + limits.STREAM_CHUNK:
            self._shrunk.clear()
            await self._shrunk.wait()

    async def feed(self) -> None:
        while True:
            if (piece := await self._pieces.get()) is None:
                self._process.end_input()
                continue
            await self._process.write(piece)
            self._size -= len(piece)
            self._shrunk.set()
            await _send(self._socket, {"type": "read", "bytes": len(piece)})


async def _receive(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    received: str | bytes = message["bytes"] if message.get("text") is None else message["text"]
    return received


async def _send(socket: WebSocket, message: bytes | dict[str, object]) -> None:
    try:
        await (socket.send_bytes(message) if isinstance(message, bytes) else socket.send_json(message))
    except RuntimeError:  # How Starlette and uvicorn report a connection that has closed.
        raise WebSocketDisconnect from None
