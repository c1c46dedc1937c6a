"""A gateway replica. It has no root, no database and no key of the install's, and serves any sandbox."""

import asyncio
import contextlib
import gc
import os
import signal
import socket

import uvloop

from stockade.dial.connections import Connections
from stockade.dial.link import Link
from stockade.gateway.exposed import ExposedPort, PortsByName
from stockade.model import limits
from stockade.processes.cluster import config
from stockade.processes.cluster.keepers import Keepers
from stockade.processes.cluster.platform_addresses import PlatformAddresses
from stockade.processes.cluster.shipping import Shipping
from stockade.processes.cluster.sidecars import Sidecars
from stockade.processes.serving import Serving
from stockade.server.listening import listen_on_all
from stockade.server.settings import Settings

_LOOK_SECONDS = 0.5


class Replica:
    def __init__(self, cluster: config.Config, settings: Settings) -> None:
        self._cluster = cluster
        self._keepers = keepers = Keepers(cluster.release)
        self._shipping = Shipping(config.STATE / "spools", keepers)
        self._own = own = PlatformAddresses(cluster.platform, cluster.refused)
        self._serving = serving = Serving(self, self._shipping.create(), settings.roots, settings.corporate_proxy, own)
        self._sidecars = Sidecars(serving, settings.roots, os.environ["POD_ADDRESS"], own.is_pod_or_service)
        keepers.serving, keepers.flush, keepers.knock = serving, self._flush, self._sidecars.knock

    async def run(self, stopping: asyncio.Event) -> None:
        serving = self._serving
        visitors = Connections(serving.anonymous, serving.capacity, limits.ANONYMOUS_CONNECTIONS)
        async with asyncio.TaskGroup() as group:
            for work in (
                self._find_servers(),
                self._shipping.run(),
                self._show_readiness(),
                self._sidecars.run(_listener(config.SIDECAR_PORT)),
                serving.forward_proxy.run(_listener(config.PROXY_PORT)),
                PortsByName(self._port_named, serving.anonymous, visitors).run(_listener(config.VISITOR_PORT)),
            ):
                group.create_task(work)
            await stopping.wait()
            for served in serving.sandboxes.values():
                served.close()
            while await self._flush():  # Until Kubernetes loses patience: the spool ends with the pod.
                await asyncio.sleep(_LOOK_SECONDS)
            os._exit(0)  # Without waiting for threads that are at the resolver.

    async def _find_servers(self) -> None:
        while True:
            await self._own.look_up(self._keepers.reported)
            found = self._own.by_name.get(self._cluster.servers, ())
            # On a dual-stack cluster each has two addresses, and calls itself by the one of the first family.
            self._keepers.reach({each for each in found if (":" in each) == (":" in os.environ["POD_ADDRESS"])})
            await asyncio.sleep(_LOOK_SECONDS)

    async def _show_readiness(self) -> None:
        """From when it has the grants of every server, for as long as it is in touch with one."""
        while True:
            while not self._keepers.has_all:
                await asyncio.sleep(0.1)
            with _listener(config.READY_PORT) as listener:
                while self._keepers.has_any:
                    await asyncio.sleep(_LOOK_SECONDS)
                    with contextlib.suppress(OSError):
                        while True:
                            listener.accept()[0].close()

    async def _flush(self) -> str | None:
        failure = self._serving.flush()
        return await self._shipping.ship() or failure

    def _port_named(self, label: str) -> ExposedPort | None:
        port, _, sandbox_id = label.partition("-")
        served = self._serving.sandboxes.get(sandbox_id)
        return next((each for number, each in served.ports.items() if str(number) == port), None) if served else None

    # Keeper

    async def connect(self, sandbox_id: str, port: int) -> Link:
        return await self._sidecars.connect(sandbox_id, port, self._keepers.ask_keeper)

    async def open_file(self) -> int:
        return os.open(config.STATE, os.O_RDWR | os.O_TMPFILE, 0o600)

    async def renew(self, sandbox_id: str, name: str) -> None:
        await self._keepers.ask_keeper("renew", sandbox_id, name)

    async def ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]:
        answer, actor = await self._keepers.ask_keeper("ask", sandbox_id, question)
        return answer, actor


def _listener(port: int) -> socket.socket:
    listener = listen_on_all(port)
    listener.setblocking(False)
    return listener


async def _serve() -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    replica = Replica(config.Config.load(), Settings.from_environment())
    gc.freeze()
    gc.set_threshold(20_000)
    await replica.run(stopping)


if __name__ == "__main__":
    config.prepare_process("gateway")
    uvloop.run(_serve())
