"""Creates the throw-away sandboxes in which `stockade verify` runs `probe.py`."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import AsyncIterator
from importlib import resources
from typing import Any

from stockade.drivers.driver import STDOUT
from stockade.model import limits
from stockade.model.errors import CommandNotFound, SandboxFailed
from stockade.model.spec import GVISOR, HOST_IMAGE
from stockade.model.text import printable
from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.registry import Sandbox
from stockade.server.requests import CreateRequest
from stockade.server.sandboxes import environment
from stockade.server.store.records import Filter, Record

_PROBE_SECONDS = 60


class Killed(SandboxFailed):
    """The probe was killed, as by a memory limit."""


class Trial:
    """One such sandbox, with calls to the probe in it."""

    def __init__(self, platform: Platform, caller: Caller, sandbox: Sandbox, python: str) -> None:
        self.spec, self.is_gvisor = sandbox.stored.spec, sandbox.stored.spec.runtime == GVISOR
        self._platform, self._caller, self._sandbox, self._python = platform, caller, sandbox, python

    async def ask(self, function: str, *arguments: object) -> Any:
        command = environment.command_for(self._sandbox, (self._python, "-I", "-", function, json.dumps(arguments)))
        output, errors = b"", b""
        try:
            async with (
                self._platform.commands.process(
                    self._caller, self._sandbox, command, "sandbox.verify", function
                ) as probe,
                asyncio.timeout(_PROBE_SECONDS),
            ):
                await probe.write(await asyncio.to_thread(resources.files(__package__).joinpath("probe.py").read_bytes))
                probe.end_input()
                async for stream, data in probe.output():
                    if stream == STDOUT:
                        output += data[: limits.MIB - len(output)]
                    else:
                        errors = (errors + data)[-limits.RECORD_TEXT :]
                if await probe.wait() >= 128:
                    raise Killed(f"the probe was killed while it tried {function}")
            return json.loads(output)
        except CommandNotFound:
            raise SandboxFailed("the image has no python3, which the probes need; name another with --image") from None
        except (ValueError, TimeoutError):
            said = printable(errors.decode(errors="replace").strip().rpartition("\n")[2])
            raise SandboxFailed(f"the probe failed while it tried {function}: {said or 'it gave no answer'}") from None

    async def sync(self) -> None:
        """Returns when the workspace and its copy have each other's changes."""
        await self._platform.workspaces.sync(self._sandbox)

    async def cpu_seconds(self) -> float:
        self._sandbox.running()
        if monitor := self._sandbox.monitor:
            await monitor.refresh()
        if monitor is None or (usage := monitor.usage()) is None:
            raise SandboxFailed("the sandbox's use of the CPU cannot be read")
        return usage.cpu_seconds

    async def records(self) -> list[Record]:
        await self._platform.trail.catch_up()
        wanted = Filter(self._sandbox.stored.name, self._sandbox.stored.id)
        return await asyncio.to_thread(self._platform.store.records.page, wanted, 0, limits.AUDIT_PAGE, False)


@contextlib.asynccontextmanager
async def trial(platform: Platform, caller: Caller, **options: Any) -> AsyncIterator[Trial]:
    python = "python3"
    if (options.get("image") or platform.capabilities.default_image) == HOST_IMAGE and not os.path.exists(
        "/usr/bin/python3"
    ):
        python, options["mounts"] = os.path.realpath(sys.executable), [*options.get("mounts", ()), sys.base_prefix]
    # The timers remove it if the server dies meanwhile.
    request = CreateRequest(
        name=f"verify-{os.urandom(4).hex()}", auto_stop="5m", auto_delete="1s", background=False, **options
    )
    try:
        sandbox, _ = await platform.admission.create(caller, request)
        yield Trial(platform, caller, sandbox, python)
    finally:
        for each in platform.sandboxes:  # One that failed to start is there too.
            if each.stored.name == request.name:
                await platform.lifecycle.delete(caller, each)
