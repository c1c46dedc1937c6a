"""A cluster's servers, gateways and database with 10,000 sandboxes, whose pods are simulated."""

import argparse
import asyncio
import contextlib
import gc
import os
import random
import resource
import signal
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import aiohttp
import dns.message
import psycopg
import uvloop

import lab
from bench import origin, page
from bench.fleet import chain
from bench.fleet import install as installs
from bench.fleet.kubernetes import Kubernetes
from bench.fleet.sidecars import Sidecars
from bench.processes import BenchError, resident
from bench.running import exit_with, publish

BUSY, SAMPLE, CREATORS = 200, 100, 16
LOAD_SECONDS, IDLE_SECONDS, PATIENCE_SECONDS = 15, 10, 180
OTHER_HOST = "docs.example.org"
POLICY = f"""rules:
  - allow: {origin.HOST}
    credentials: [token]
    http: [deny: "* /v1/admin/**", allow: GET /**, allow: POST /v1/**]
  - allow: [packages.example.com, "*.cdn.example.com", git.example.com]
"""


class Fleet:
    """Each step adds its rows, and raises BenchError if what it timed has not happened."""

    def __init__(self, install: installs.Install, session: aiohttp.ClientSession) -> None:
        self.rows: list[list[str]] = []
        self._install, self._session = install, session
        self._ready: list[str] = []
        self._sidecars = Sidecars(self._ready, install.secret["gateway.crt"])
        self._kubernetes = Kubernetes(self._sidecars.start)

    async def start(self, servers: int, gateways: int, token: str) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._install.secrets / "api.crt", self._install.secrets / "api.key")
        await self._kubernetes.listen(installs.NODE, installs.KUBERNETES_PORT, context)
        await asyncio.gather(*map(self._add, ["server"] * servers + ["gateway"] * gateways))
        await self._api("PUT", "credentials/token", {"value": token, "env": "TOKEN", "hosts": [origin.HOST]})
        await self._api("PUT", "policies/fleet", {"text": POLICY})

    async def aclose(self) -> None:
        await self._kubernetes.close()

    async def create(self, count: int) -> None:
        numbers, empty = iter(range(count)), self._memory()

        async def create() -> None:
            for number in numbers:
                command = ["agent"] if number < BUSY else []  # Which shows the stand-in their placeholders.
                await self._api("POST", "sandboxes", {"policy": "fleet", "command": command}, number)
                if number % 1000 == 999:
                    print(f"{time.strftime('%X')} {number + 1:,} sandboxes", file=sys.stderr, flush=True)

        seconds = await _timed(asyncio.gather(*(create() for _ in range(CREATORS))))
        self._add_row(f"Creating them, {CREATORS} at a time", f"{count / seconds:.0f} a second")
        await self._until_served()
        for part, size in self._memory().items():
            self._add_row(f"Memory of a {part}", f"{size:.0f} MiB, from {empty[part]:.0f} with none")

    async def idle(self) -> None:
        before = self._cpu()
        await asyncio.sleep(IDLE_SECONDS)
        self._add_row("Cores in use while they are idle", self._cores(before, IDLE_SECONDS))

    async def load(self) -> None:
        statuses, stored, before, began = list[int](), self._stored(), self._cpu(), time.monotonic()
        calls = [
            self._sidecars.by_id[name].call(variables["TOKEN"], statuses, began + LOAD_SECONDS)
            for name, variables in self._kubernetes.variables.items()
        ]
        await asyncio.gather(*calls)
        lag = await _timed(self._api("GET", "audit?limit=1"))
        seconds, cores = time.monotonic() - began, self._cores(before, time.monotonic() - began)
        if set(statuses) != {200} or self._stored() - stored != len(statuses):
            raise BenchError(f"statuses {set(statuses)}, and {self._stored() - stored} records of {len(statuses)}")
        measured = f"{len(statuses) / seconds:,.0f} a second, the last stored after {lag:.1f} s. Cores: {cores}"
        self._add_row(f"Requests with a credential and a record, from {len(calls)} of them", measured)
        rate = await chain.records_a_second(
            [each.address for each in self._install.of("server")], self._install.secrets
        )
        self._add_row("Records alone, sent straight to the servers", f"{rate:,.0f} a second")

    async def change(self) -> None:
        wider = {"text": f"{POLICY}  - allow: {OTHER_HOST}\n"}
        await self._check(OTHER_HOST, False)
        await self._step("A change of the policy that all use", self._api("PUT", "policies/fleet", wider))
        await self._check(OTHER_HOST, True)
        await self._step("A change of a policy that none uses", self._api("PUT", "policies/other", wider))
        await self._step("`sandbox list`", self._api("GET", "sandboxes"))
        await self._step("`server status`", self._api("GET", "server"))

    async def halt(self) -> None:
        await self._step("`halt`", self._api("POST", "halt"))
        await self._check(origin.HOST, False)
        await self._step("`resume`", self._api("POST", "resume"))
        await self._check(origin.HOST, True)

    async def replace(self) -> None:
        """As a roll-out does: the new one is ready before the old one goes."""
        for part in ("gateway", "server"):
            await self._step(f"A new {part} is ready after", self._add(part))
            await self._step(f"A {part} leaves, and lookups are answered", self._end(part, signal.SIGTERM))
        await self._step("A server is killed, and lookups are answered", self._end("server", signal.SIGKILL))
        for part, size in self._memory().items():
            self._add_row(f"Memory of the largest {part} after all that", f"{size:.0f} MiB")

    async def _step(self, what: str, work: Awaitable[object]) -> None:
        before, seconds = self._sidecars.connections, await _timed(work)
        later = await self._until_served()
        cut = sum(count > before[name] for name, count in self._sidecars.connections.items())
        measured = f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
        measured += f"; {cut:,} sidecars reconnected" * bool(cut) + f", the last idle one {later:.0f} s later" * (
            later >= 0.5
        )
        self._add_row(what, measured)

    async def _add(self, part: str) -> None:
        pod = self._install.start(part)
        await _until(lambda: pod.is_ready, f"a {part} to be ready")
        self._ready += [pod.address] * (part == "gateway")

    async def _end(self, part: str, number: signal.Signals) -> None:
        self._install.end(pod := self._install.of(part)[0], number)
        if part == "gateway":
            self._ready.remove(pod.address)
        await _until(lambda: pod.process.poll() is not None, f"the {part} to end")
        kept = f"SELECT count(*) FROM sandboxes WHERE keeper = '{part}-{pod.address.rpartition('.')[2]}'"
        await _until(lambda: not self._sql(kept), "a takeover")
        await self._check(origin.HOST, True)

    async def _until_served(self) -> float:
        sidecars = self._sidecars.by_id.values()
        return await _timed(_until(lambda: all(each.is_served for each in sidecars), "every sidecar to be served"))

    async def _check(self, host: str, is_allowed: bool) -> None:
        sidecars, query = list(self._sidecars.by_id.values()), dns.message.make_query(host, "A").to_wire()
        sample = random.Random(0).sample(sidecars, min(SAMPLE, len(sidecars)))
        found = await asyncio.wait_for(asyncio.gather(*(each.resolves(query) for each in sample)), PATIENCE_SECONDS)
        if set(found) != {is_allowed}:
            raise BenchError(f"lookups of {host} gave {set(found)}, and should all give {is_allowed}")

    async def _api(self, method: str, path: str, body: object = None, turn: int = 0) -> Any:
        servers = self._install.of("server")
        url = f"https://{servers[turn % len(servers)].address}:8443/v1/{path}"
        async with self._session.request(method, url, json=body, server_hostname=installs.API_NAME) as reply:
            if reply.status >= 300:
                raise BenchError(f"{method} {path}: {await reply.text()}")
            return await reply.read()

    def _add_row(self, *cells: str) -> None:
        print(*cells, sep=": ", file=sys.stderr, flush=True)
        self.rows.append(list(cells))

    def _sql(self, query: str) -> int:
        with psycopg.connect(self._install.secret["database-url"]) as connection:
            return connection.execute(query).fetchone()[0]

    def _stored(self) -> int:
        return self._sql("SELECT count(*) FROM audit WHERE kind = 'http'")

    def _memory(self) -> dict[str, float]:
        parts = ("server", "gateway")
        return {part: max(resident(each.process.pid) for each in self._install.of(part)) / 2**20 for part in parts}

    def _cpu(self) -> dict[str, float]:
        database = self._install.database_pid
        pids = {f"{part}s": [each.process.pid for each in self._install.of(part)] for part in ("gateway", "server")}
        pids["database"] = [database, *Path(f"/proc/{database}/task/{database}/children").read_text().split()]
        pids["simulation"] = [os.getpid()]
        return {name: sum(map(_cpu_seconds, each)) for name, each in pids.items()}

    def _cores(self, before: dict[str, float], seconds: float) -> str:
        return ", ".join(f"{name} {(now - before[name]) / seconds:.2f}" for name, now in self._cpu().items())


def _cpu_seconds(pid: int | str) -> float:
    """With that of its children that have ended."""
    with contextlib.suppress(OSError):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return 0


async def _timed(work: Awaitable[object]) -> float:
    began = time.monotonic()
    await work
    return time.monotonic() - began


async def _until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {PATIENCE_SECONDS} seconds for {what}")
        await asyncio.sleep(0.2)


STEPS = ("idle", "load", "change", "halt", "replace")


async def measure(arguments: argparse.Namespace, install: installs.Install, token: str) -> list[list[str]]:
    connector = aiohttp.TCPConnector(
        ssl=ssl.create_default_context(cadata=install.secret["ca.crt"]), keepalive_timeout=2
    )
    headers = {"Authorization": f"Bearer {install.secret['admin-token']}"}
    session = aiohttp.ClientSession(connector=connector, headers=headers)
    async with session, contextlib.aclosing(Fleet(install, session)) as fleet:
        await fleet.start(arguments.servers, arguments.gateways, token)
        await fleet.create(arguments.sandboxes)
        for step in arguments.steps:
            await getattr(fleet, step)()
    return fleet.rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.fleet", description=__doc__)
    parser.add_argument("--sandboxes", type=int, default=10_000)
    parser.add_argument("--servers", type=int, default=3)
    parser.add_argument("--gateways", type=int, default=3)
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=STEPS)
    page.add_option(parser)
    arguments = parser.parse_args()
    lab.enter()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if most < arguments.sandboxes + 1000:
        raise BenchError(f"a process may open {most} files here; raise that, or ask for fewer --sandboxes")
    gc.set_threshold(1_000_000)  # A collection would hold up every sidecar at once.
    with lab.Internet() as internet, origin.serve(internet) as nginx, installs.running(internet) as install:
        rows = uvloop.run(measure(arguments, install, nginx.token))
    setting = f"{arguments.sandboxes:,} sandboxes, {arguments.servers} servers and {arguments.gateways} gateways."
    return publish("fleet", arguments, ["What", "Measured"], rows, f"{setting} One run.")


exit_with(main)
