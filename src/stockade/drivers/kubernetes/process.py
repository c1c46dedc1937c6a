"""Runs a command in a pod, through the `exec` API and a helper program. `deploy/image/helper.c` describes their
protocol.
"""

import asyncio
import contextlib
import errno
import json
import os
import struct
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Self

import aiohttp

from stockade.drivers.driver import OUTPUT_CUT_SHORT, Command
from stockade.drivers.kubernetes import manifest
from stockade.drivers.kubernetes.api import Api
from stockade.install import pod_files
from stockade.model import limits
from stockade.model.errors import CommandNotExecutable, CommandNotFound, SandboxFailed, StockadeError, Unavailable
from stockade.model.text import printable

Report = dict[str, bytes]

_HEAD = struct.Struct(">cI")
_KILLED = 137
_HEARTBEAT_SECONDS = 15.0


class PodProcess:
    """The `Process` of a command in a pod. The agent can kill the helper, so all that it sends is bounded here."""

    def __init__(self, socket: "aiohttp.ClientWebSocketResponse[bool]", on_report: Callable[[Report], None]) -> None:
        self._socket, self._on_report, self.notices = socket, on_report, list[str]()
        self._unsent: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._output: deque[tuple[int, bytes]] = deque()
        self._unread_output, self._input_room = 0, limits.STREAM_WINDOW
        self._changed = asyncio.Event()
        self._has_started, self._said = False, b""
        self._failure: bytes | None = None
        self._early_status: int | None = None  # It has ended, and output may still be on its way.
        self._status: int | None = None
        self.has_all_output = False  # A status alone does not say that: the connection can break after it.
        self._conversation = asyncio.create_task(self._converse())
        _conversations.add(self._conversation)
        self._conversation.add_done_callback(_conversations.discard)

    @classmethod
    async def start(cls, api: Api, pod: str, command: Command, mode: str, on_report: Callable[[Report], None]) -> Self:
        process = None
        try:
            async with asyncio.timeout(limits.KUBERNETES_SECONDS):
                process = cls(await api.exec(pod, manifest.AGENT, [pod_files.HELPER, "run"]), on_report)
                rows, columns = command.terminal or (0, 0)
                mode += "t" * (command.terminal is not None) + "l" * command.logged
                variables = (f"{name}={value}" for name, value in command.env.items())
                fields = (mode, rows, columns, command.workdir, len(command.argv), *command.argv, *variables)
                process._send(b"C", "".join(f"{each}\0" for each in fields).encode())
                await process._until(lambda: process._has_started)
        except BaseException as error:
            if process is not None:
                process.close()
            if isinstance(error, TimeoutError | Unavailable):
                raise SandboxFailed(f"the command could not start: {str(error) or 'the node did not answer'}") from None
            raise
        if not process._has_started:
            raise process._explained(command)
        return process

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        while True:
            await self._until(lambda: bool(self._output))
            if not self._output:
                return
            stream, data = self._output.popleft()
            self._unread_output -= len(data)
            self._send(b"A", len(data).to_bytes(4))
            yield stream, data

    async def write(self, data: bytes) -> None:
        for at in range(0, len(data), limits.STREAM_CHUNK):
            await self._until(lambda: self._input_room >= limits.STREAM_CHUNK)
            self._input_room -= len(piece := data[at : at + limits.STREAM_CHUNK])
            self._send(b"I", piece)

    def end_input(self) -> None:
        self._send(b"E")

    def signal(self, number: int) -> None:
        self._send(b"S", number.to_bytes(4))

    def resize(self, rows: int, columns: int) -> None:
        self._send(b"W", rows.to_bytes(2) + columns.to_bytes(2))

    async def wait(self) -> int:
        await self._until(lambda: self._early_status is not None)
        return (self._status if self._early_status is None else self._early_status) or 0

    async def kill_tree(self) -> None:
        self._send(b"K")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: False), limits.STOP_SECONDS)
        if self._status is None:  # Its output is unread, or the agent has stopped the helper.
            self._conversation.cancel()

    def close(self) -> None:
        self._send(b"Q")
        self._unsent.put_nowait(None)

    def _send(self, kind: bytes, body: bytes = b"") -> None:
        if self._status is None:
            self._unsent.put_nowait(b"\0" + _HEAD.pack(kind, len(body)) + body)

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Or until it has ended."""
        while not condition() and self._status is None:
            self._changed.clear()
            await self._changed.wait()

    async def _converse(self) -> None:
        speaking = asyncio.create_task(self._speak())
        try:
            await self._listen()
        finally:
            speaking.cancel()
            self._status = _KILLED if self._status is None else self._status
            self._changed.set()
            await self._socket.close()

    async def _speak(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                try:
                    message = await asyncio.wait_for(self._unsent.get(), _HEARTBEAT_SECONDS)
                except TimeoutError:
                    message = b"\0" + _HEAD.pack(b"H", 0)
                if message is None:
                    return self._hang_up_soon()
                await self._socket.send_bytes(message)

    def _hang_up_soon(self) -> None:
        asyncio.get_running_loop().call_later(limits.STOP_SECONDS, self._conversation.cancel)

    async def _listen(self) -> None:
        unread = bytearray()
        async for message in self._socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                return
            if message.data[:1] != b"\1":
                self._said = (self._said + message.data[1:])[: 4 * limits.RECORD_TEXT]
                continue
            unread += message.data[1:]
            while len(unread) >= _HEAD.size:
                kind, size = _HEAD.unpack_from(unread)
                if size > limits.MIB or self._unread_output > 2 * limits.STREAM_WINDOW:
                    return
                if len(unread) < _HEAD.size + size:
                    break
                self._take(kind, bytes(unread[_HEAD.size : _HEAD.size + size]))
                del unread[: _HEAD.size + size]
                self._changed.set()
                if self._status is not None:
                    return

    def _take(self, kind: bytes, body: bytes) -> None:
        if kind in (b"1", b"2") and body:
            self._output.append((int(kind), body))
            self._unread_output += len(body)
        elif kind == b"A":
            self._input_room = min(self._input_room + int.from_bytes(body[:4]), limits.STREAM_WINDOW)
        elif kind == b"R":
            self._has_started = True
        elif kind == b"F":
            self._failure, self._status = body, 1
        elif kind == b"Z":
            self._early_status = int.from_bytes(body[:4]) % 256
        elif kind == b"L":
            self.notices = [OUTPUT_CUT_SHORT]
        elif kind == b"X":
            parts = body[4:].split(b"\0")
            self._on_report(
                {name.decode(errors="replace"): text for name, text in zip(parts[::2], parts[1::2], strict=False)}
            )
            self._status, self.has_all_output = int.from_bytes(body[:4]) % 256, True

    def _explained(self, command: Command) -> StockadeError:
        if self._failure is None:
            said = self._said.decode(errors="replace")
            with contextlib.suppress(ValueError, KeyError, TypeError):
                said = json.loads(said)["message"]
            return SandboxFailed(f"the command could not start: {printable(said) or 'its pod has ended'}")
        stage, number = self._failure[:1], int.from_bytes(self._failure[1:5]) % 256
        if stage == b"w":
            return SandboxFailed(f"cannot enter the working folder {command.workdir} in the sandbox; check -w")
        if stage != b"e":
            return SandboxFailed(f"the command could not start: {os.strerror(number)}")
        if number in (errno.ENOENT, errno.ENOTDIR):
            return CommandNotFound(f"{command.argv[0]}: command not found in the sandbox")
        cause = os.strerror(number).lower()
        if number == errno.EACCES and ":/root/" in f":{command.argv[0]}:{command.env.get('PATH')}":
            cause += "; a pod's user cannot enter /root, so build the image with `RUN chmod -R a+rX /root`"
        return CommandNotExecutable(f"{command.argv[0]}: cannot be run: {cause}")


_conversations: set[asyncio.Task[None]] = set()  # The loop keeps no task alive.
