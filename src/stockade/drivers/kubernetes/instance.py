"""Runs commands in a sandbox's pod, reads its usage and ends it, for the Kubernetes driver."""

import asyncio
import contextlib
import dataclasses
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

from stockade.drivers.driver import STDOUT, Command, Usage
from stockade.drivers.kubernetes import causes
from stockade.drivers.kubernetes.api import Api
from stockade.drivers.kubernetes.pods import Pods
from stockade.drivers.kubernetes.process import PodProcess, Report
from stockade.install import pod_files
from stockade.model import limits
from stockade.model.errors import SandboxFailed, StockadeError
from stockade.model.spec import FILE_TOOLS, Image

_NOTHING = Command((), {}, "/")
_READ_LOGS = f"cd {pod_files.STATE}; $0 cat log.1 log"
_NOT_THE_IMAGES = re.compile("KUBERNETES_(SERVICE_)?(HOST|PORT).*|HOSTNAME|HOME")
_LOOK_SECONDS = (0.25, 30.0)  # Between two looks at a main command: at first, and at most.


class PodInstance:
    """The `Instance` of one running pod."""

    def __init__(self, api: Api, pods: Pods, name: str, release: Callable[[bytes], Awaitable[None]]) -> None:
        """`release` deletes the pod, and is given the last of its log."""
        self.name, self.warnings = name, list[str]()
        self.image: Image | None = None
        self._api, self._pods, self._release = api, pods, release
        self._report: Report = {}
        self._is_doomed = False
        self._may_start = asyncio.Event()
        self._may_start.set()
        self._lone: PodProcess | None = None
        self._starting = 0  # Commands.
        self._following: asyncio.Task[None] | None = None

    @property
    def main_running(self) -> bool:
        return self._report.get("main") == b""

    @property
    def main_status(self) -> int | None:
        return int(text) if (text := self._report.get("main", b"")[:3]).isdigit() else None

    async def exec(self, command: Command, mode: str = "") -> PodProcess:
        while command.argv and not self._may_start.is_set():
            await self._may_start.wait()
        self._starting += 1
        try:
            return await PodProcess.start(self._api, self.name, command, mode, self._take)
        finally:
            self._starting -= 1

    @contextlib.asynccontextmanager
    async def alone(self, command: Command) -> AsyncIterator[PodProcess]:
        """For one block at a time. New commands wait for its end."""
        self._may_start.clear()
        try:
            while self._starting:
                await asyncio.sleep(0.005)
            with contextlib.closing(await PodProcess.start(self._api, self.name, command, "", self._take)) as process:
                self._lone = process
                yield process
        finally:
            self._lone = None
            self._may_start.set()

    async def launch(self, command: Command) -> None:
        await self._run(dataclasses.replace(command, logged=True), "d")

    async def await_answer(self) -> None:
        """By trying: the pod's status says that its container runs only up to a second later."""
        await self._pods.until(self.name, lambda pod: (pod and causes.is_prepared(pod)) or None)
        pause = 0.1
        while not self._report:
            await asyncio.sleep(pause := min(1.1 * pause, limits.STOP_SECONDS))
            with contextlib.suppress(SandboxFailed):
                await self._run(_NOTHING, "i")

    async def answers(self) -> bool:
        """Now. The pod's status would tell of a lost node only after most of a minute."""
        self._report = {}
        with contextlib.suppress(SandboxFailed, TimeoutError):
            await asyncio.wait_for(self._run(_NOTHING, "i"), limits.STOP_SECONDS)
        return bool(self._report)

    def learn_image(self, unknown: Image) -> None:
        """From that first answer. Its ENV and WORKDIR show in the container. Its ENTRYPOINT and CMD do not."""
        found = {name[1:]: text.decode(errors="replace") for name, text in self._report.items() if name[:1] == "$"}
        env = {name: value for name, value in found.items() if not _NOT_THE_IMAGES.fullmatch(name)}
        workdir = self._report.get("workdir", b"/").decode(errors="replace")
        self.image = dataclasses.replace(unknown, env=env, workdir=None if workdir == "/" else workdir)

    async def connect(self, port: int) -> socket.socket:
        raise OSError("a gateway reaches a pod's ports through its sidecar")

    async def refresh(self) -> None:
        with contextlib.suppress(StockadeError):
            await self._run(_NOTHING, "")

    def usage(self) -> Usage | None:
        """From cgroup v2's files, or else from v1's."""

        def number(*places: tuple[str, bytes]) -> int:
            found = (re.search(rb"(?m)^%b(\d{1,20})$" % key, self._report.get(file, b"")) for file, key in places)
            return next((int(each[1]) for each in found if each), 0)

        if not self._report:
            return None
        return Usage(
            memory=number(("memory.current", b""), ("memory/memory.usage_in_bytes", b"")),
            pids=max(number(("pids.current", b""), ("pids/pids.current", b"")) - 1, 0),  # Less the one that counted.
            disk=None,
            cpu_seconds=number(("cpu.stat", b"usage_usec ")) / 1e6 or number(("cpuacct/cpuacct.usage", b"")) / 1e9,
            oom_kills=number(("memory.events", b"oom_kill "), ("memory/memory.oom_control", b"oom_kill ")),
            forks_refused=0,
            disk_full=False,
        )

    async def logs(self, most: int = 2 * limits.LOG_BYTES + limits.MIB) -> bytes:
        script = f"{_READ_LOGS} | $0 tail -c {most}"
        return await self._run(Command((FILE_TOOLS, "sh", "-c", script, FILE_TOOLS), {}, "/"), "", most)

    async def wait(self) -> str:
        cause = await self._pods.until(self.name, causes.of_ending)
        if cause != causes.KILLED:
            return cause
        with contextlib.suppress(StockadeError):  # A node that evicts a pod may say so in an event alone.
            selector = f"involvedObject.name={self.name},reason=Evicted"
            for event in await self._api.items("events", fieldSelector=selector):
                return causes.of_eviction(event.get("message", ""))
        return cause

    def kill(self) -> None:
        self._is_doomed = True
        if self._lone is not None:  # A snapshot, which would keep `end` waiting.
            self._lone.close()

    async def end(self, grace: float) -> None:
        """A pod that is deleted with no grace still gets SIGTERM and two seconds, so its processes are ended first."""
        log = b""
        if self._following is not None:
            self._following.cancel()
        with contextlib.suppress(StockadeError):
            if causes.of_ending(self._pods.get(self.name)) is None:
                await self._run(_NOTHING, "s" if grace and not self._is_doomed else "k")
                log = b"" if self._is_doomed else await self.logs(limits.KEPT_LOG_BYTES)
        if self.main_running:
            self._report["main"] = b"137"
        await self._release(log)

    async def _run(self, command: Command, mode: str, most: int = 0) -> bytes:
        output = bytearray()
        with contextlib.closing(await self.exec(command, mode)) as process, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.STOP_SECONDS * (3 if most or mode == "s" else 1)):
                async for stream, data in process.output():
                    output += data[: most - len(output)] if stream == STDOUT else b""
        return bytes(output)

    def _take(self, report: Report) -> None:
        self._report = report
        if self.main_running and self._following is None:
            self._following = asyncio.create_task(self._follow_main())

    async def _follow_main(self) -> None:
        """By looking now and then: a connection for each sandbox would burden the API server."""
        pause, longest = _LOOK_SECONDS
        while self.main_running:
            await asyncio.sleep(pause := min(2 * pause, longest))
            await self.refresh()
