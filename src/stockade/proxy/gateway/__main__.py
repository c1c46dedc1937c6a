"""The entry point of a gateway: the proxy process on a cluster. It has no root, no database and no key of the
install's, and serves any sandbox.
"""

import asyncio
import contextlib
import gc
import os
import signal
import socket

import uvloop

from stockade.install import chart, home, upstream
from stockade.model import limits
from stockade.net.link import Link
from stockade.net.listening import listen_on_all
from stockade.policy.corporate_proxy import CorporateProxy
from stockade.proxy.egress.connections import Connections
from stockade.proxy.exposed_ports import ExposedPort, PortsByName
from stockade.proxy.gateway.platform_addresses import PlatformAddresses
from stockade.proxy.gateway.servers import ServerLinks
from stockade.proxy.gateway.shipping import SpoolShipper
from stockade.proxy.gateway.sidecars import Sidecars
from stockade.proxy.service import ProxyService

_LOOK_SECONDS = 0.5


class Replica:
    """Connects a `ProxyService` to the servers, the sidecars and the gateway's listeners."""

    def __init__(self, cluster: chart.Config, roots: str, corporate_proxy: CorporateProxy | None) -> None:
        self._cluster = cluster
        self._servers = servers = ServerLinks(cluster.release)
        self._shipper = SpoolShipper(chart.STATE / "spools", servers)
        self._own = own = PlatformAddresses(cluster.platform, cluster.refused, servers.is_of_the_cluster)
        self._service = service = ProxyService(self, self._shipper.create(), roots, corporate_proxy, own)
        self._sidecars = Sidecars(service, roots, os.environ["POD_ADDRESS"], own.is_pod_or_service)
        servers.service, servers.flush, servers.request_connection = (
            service,
            self._flush,
            self._sidecars.request_connection,
        )

    async def run(self, stopping: asyncio.Event) -> None:
        service = self._service
        visitors = Connections(service.anonymous, service.capacity, limits.ANONYMOUS_CONNECTIONS)
        async with asyncio.TaskGroup() as group:
            for work in (
                self._find_servers(),
                self._shipper.run(),
                self._show_readiness(),
                self._sidecars.run(_listener(chart.SIDECAR_PORT)),
                service.forward_proxy.run(_listener(chart.PROXY_PORT)),
                PortsByName(self._port_named, service.anonymous, visitors).run(_listener(chart.VISITOR_PORT)),
            ):
                group.create_task(work)
            await stopping.wait()
            service.dormant.clear()
            for sandbox in service.sandboxes.values():
                sandbox.close()
            while await self._flush():  # Until Kubernetes loses patience: the spool ends with the pod.
                await asyncio.sleep(_LOOK_SECONDS)
            os._exit(0)  # Without waiting for threads that are at the resolver.

    async def _find_servers(self) -> None:
        while True:
            await self._own.look_up(self._servers.reported)
            found = self._own.by_name.get(self._cluster.servers, ())
            # On a dual-stack cluster each has two addresses, and calls itself by the one of the first family.
            self._servers.reach({each for each in found if (":" in each) == (":" in os.environ["POD_ADDRESS"])})
            await asyncio.sleep(_LOOK_SECONDS)

    async def _show_readiness(self) -> None:
        """From when it has the grants of every server, for as long as it is in touch with one."""
        while True:
            while not self._servers.has_all:
                await asyncio.sleep(0.1)
            with _listener(chart.READY_PORT) as listener:
                while self._servers.has_any:
                    await asyncio.sleep(_LOOK_SECONDS)
                    with contextlib.suppress(OSError):
                        while True:
                            listener.accept()[0].close()

    async def _flush(self) -> str | None:
        failure = self._service.flush()
        return await self._shipper.ship() or failure

    def _port_named(self, label: str) -> ExposedPort | None:
        port, _, sandbox_id = label.partition("-")
        sandbox = self._service.sandboxes.get(sandbox_id)
        return next((each for number, each in sandbox.ports.items() if str(number) == port), None) if sandbox else None

    # OwningServer

    async def connect(self, sandbox_id: str, port: int) -> Link:
        return await self._sidecars.connect(sandbox_id, port, self._servers.ask_owner)

    async def open_file(self) -> int:
        return os.open(chart.STATE, os.O_RDWR | os.O_TMPFILE, 0o600)

    async def renew(self, sandbox_id: str, name: str) -> None:
        await self._servers.ask_owner("renew", sandbox_id, name)

    async def ask(self, sandbox_id: str, question: object) -> tuple[str, str | None]:
        answer, actor = await self._servers.ask_owner("ask", sandbox_id, question)
        return answer, actor

    async def admit(self, sandbox_id: str, admission: object) -> object:
        return await self._servers.ask_owner("admit", sandbox_id, admission)

    async def spend(self, sandbox_id: str, spending: object) -> None:
        await self._servers.ask_owner("spend", sandbox_id, spending)


def _listener(port: int) -> socket.socket:
    listener = listen_on_all(port)
    listener.setblocking(False)
    return listener


async def _serve() -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    variables = home.server_variables()
    replica = Replica(chart.Config.load(), upstream.trusted_roots(variables), upstream.corporate_proxy(variables))
    gc.freeze()
    gc.set_threshold(20_000)
    await replica.run(stopping)


if __name__ == "__main__":
    chart.prepare_process("gateway")
    uvloop.run(_serve())
