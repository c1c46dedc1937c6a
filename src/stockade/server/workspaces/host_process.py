"""One process of `stockade.workspace`, and the server's conversation with it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Self

from stockade.linux.descriptors import WatchedProcess
from stockade.model import limits
from stockade.model.errors import Unavailable, error_for

Message = dict[str, Any]

_INHERITED = "PATH HOME PYTHONPATH XDG_CONFIG_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM".split()
_LINE_BYTES = 256 * limits.MIB


class Ended(Unavailable):
    def __init__(self) -> None:
        super().__init__("the process that serves the workspace has ended; the server's log says why")


class HostProcess:
    def __init__(self, watched: WatchedProcess, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.on_events: Callable[[list[Any]], None] = lambda _: None
        self._watched, self._reader, self._writer = watched, reader, writer
        self._answers: asyncio.Queue[Message | None] = asyncio.Queue()
        self._lock = asyncio.Lock()
        self.listening = asyncio.create_task(self._listen())  # Done when the process has ended.

    @classmethod
    async def start(cls) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.to_thread(
                subprocess.Popen,
                [sys.executable, "-P", "-m", "stockade.workspace"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                cwd="/",
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                start_new_session=True,
            )
        process.returncode = 0  # It is reaped through its descriptor.
        return cls(WatchedProcess(process.pid), *await asyncio.open_unix_connection(sock=ours, limit=_LINE_BYTES))

    async def ask(self, request: Message) -> Message:
        """It goes through even if the caller is cancelled, so that each answer finds its request."""
        asking = asyncio.create_task(self._ask(request))
        asking.add_done_callback(lambda _: asking.cancelled() or asking.exception())
        return await asyncio.shield(asking)

    def close(self) -> None:
        """It ends after the round that it is in."""
        self._writer.close()

    async def _ask(self, request: Message) -> Message:
        async with self._lock:
            if self.listening.done() or self._writer.is_closing():
                raise Ended
            self._writer.write(json.dumps(request).encode() + b"\n")
            if (answer := await self._answers.get()) is None:
                raise Ended
        if "code" in answer:
            raise error_for(answer["code"], answer["message"])
        return answer

    async def _listen(self) -> None:
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                message = await asyncio.to_thread(json.loads, line) if len(line) > limits.MIB else json.loads(line)
                self.on_events(message.pop("events", []))
                if not message.get("more"):
                    self._answers.put_nowait(message)
        except (ConnectionError, ValueError):
            pass
        finally:
            self._answers.put_nowait(None)
            self._writer.close()
