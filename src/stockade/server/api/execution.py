"""`exec` and `attach`, each over a WebSocket. docs/guides/api.md describes the messages."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from stockade.concurrency.tasks import race
from stockade.drivers.driver import Process
from stockade.model import limits
from stockade.model.errors import InvalidInput, StockadeError
from stockade.policy.question_text import describe
from stockade.server.api import errors
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.callers import BeyondRole, Caller
from stockade.server.platform import Platform
from stockade.server.requests import AttachRequest, ExecControl, ExecRequest, parsed
from stockade.server.sandboxes.approvals import Approval
from stockade.server.sandboxes.commands import Execution, Outcome
from stockade.server.sandboxes.denial_watch import DenialWatch
from stockade.server.sandboxes.lasting_terminal import LastingTerminal, Viewer

router = APIRouter()

Resize = Callable[[int, int], None]


@router.websocket("/sandboxes/{name}/exec")
async def exec_command(platform: ThePlatform, caller: TheCaller, name: str, socket: WebSocket) -> None:
    async with _answering(platform, caller, socket, "exec"):
        request = parsed(ExecRequest, await _receive(socket))
        sandbox = platform.sandboxes.control(caller, name)
        questions = platform.approvals.arriving(sandbox)
        if request.lasting:
            lasting = platform.terminals.start(caller, sandbox, request)
            return await _view(socket, lasting, questions, is_first=True)
        async with platform.commands.exec(caller, sandbox, request) as execution:
            with contextlib.suppress(WebSocketDisconnect):  # `_converse` deals with a client that has left.
                await _send(socket, {"type": "started", "warnings": execution.warnings})
            speaking = _speak(socket, execution.process.output(), execution.outcome)
            first = await _converse(socket, execution, execution.process.resize, questions, speaking)
            await execution.client_left()
            first.result()


@router.websocket("/sandboxes/{name}/attach")
async def attach_terminal(platform: ThePlatform, caller: TheCaller, name: str, socket: WebSocket) -> None:
    async with _answering(platform, caller, socket, "attach"):
        request = parsed(AttachRequest, await _receive(socket))
        sandbox = platform.sandboxes.control(caller, name)

        async def questions() -> AsyncIterator[Approval]:
            for each in [each for each in platform.approvals.visible(caller) if each.sandbox is sandbox]:
                yield each
            async for each in platform.approvals.arriving(sandbox):
                yield each

        await _view(socket, platform.terminals.attach(caller, sandbox, request.terminal), questions(), is_first=False)


@contextlib.asynccontextmanager
async def _answering(platform: Platform, caller: Caller, socket: WebSocket, route: str) -> AsyncIterator[None]:
    """Accepts the socket, sends a failure as its last message, and closes it."""
    await socket.accept()
    with contextlib.suppress(WebSocketDisconnect):
        try:
            yield
        except ValidationError as error:
            await _send(socket, {"type": "error", **errors.as_json(errors.invalid(error.errors()))})
        except StockadeError as error:
            if isinstance(error, BeyondRole):
                await platform.trail.refusal(caller.user, f"{route}: {error}")
            await _send(socket, {"type": "error", **errors.as_json(error)})
        with contextlib.suppress(RuntimeError):
            await socket.close()


async def _view(
    socket: WebSocket,
    viewing: contextlib.AbstractAsyncContextManager[tuple[LastingTerminal, Viewer]],
    questions: AsyncIterator[Approval],
    is_first: bool,
) -> None:
    """A lasting command, until it has ended, the client has left, or another has taken over."""
    async with viewing as (terminal, viewer):

        async def until_replaced() -> None:
            await viewer.replaced.wait()

        await _send(socket, {"type": "started", "warnings": terminal.execution.warnings if is_first else []})
        speaking = _speak(socket, terminal.output_for(viewer), terminal.outcome)
        (await _converse(socket, terminal.execution, terminal.resize, questions, speaking, until_replaced())).result()
    if viewer.replaced.is_set():
        await _send(socket, {"type": "detached"})


async def _converse(
    socket: WebSocket,
    execution: Execution,
    resize: Resize,
    questions: AsyncIterator[Approval],
    *parts: Coroutine[None, None, None],
) -> asyncio.Task[None]:
    """Until one of the `parts` has ended or the client has left. Returns whichever it was."""
    pending = _Input(socket, execution.process)
    denials = [_tell_denials(socket, execution.denial_watch)] if execution.denial_watch else []
    return await race(
        *parts, _listen(socket, execution, resize, pending), pending.feed(), _tell(socket, questions), *denials
    )


async def _speak(
    socket: WebSocket, output: AsyncIterator[tuple[int, bytes]], outcome: Callable[[], Awaitable[Outcome]]
) -> None:
    async for stream, data in output:
        await _send(socket, bytes([stream]) + data)
    await _send(socket, {"type": "exit", **dataclasses.asdict(await outcome())})


async def _tell_denials(socket: WebSocket, watch: DenialWatch) -> None:
    async for text in watch.arriving():
        await _send(socket, {"type": "denied", "text": text})


async def _tell(socket: WebSocket, questions: AsyncIterator[Approval]) -> None:
    async for each in questions:
        await _send(socket, {"type": "waiting", "id": each.id, "call": describe(each.question.call, each.request)})


async def _listen(socket: WebSocket, execution: Execution, resize: Resize, pending: "_Input") -> None:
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
                resize(*control.size)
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
