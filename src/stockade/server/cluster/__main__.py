"""The entry point of a server replica. It runs the sandboxes that it created or took over, and forwards requests for
others.
"""

import asyncio
import contextlib
import functools
import hashlib
import logging
import os
import signal
import socket
import ssl
import sys
import time
from typing import NoReturn

import uvloop

from stockade.drivers.kubernetes.api import Api
from stockade.drivers.kubernetes.cluster_addresses import ClusterAddresses
from stockade.drivers.kubernetes.driver import KubernetesDriver, Servers
from stockade.drivers.kubernetes.manifest import GatewayContact
from stockade.drivers.kubernetes.snapshots import ClusterSnapshots
from stockade.install import chart
from stockade.model.errors import StockadeError, Unavailable
from stockade.model.quantities import parse_size
from stockade.net.listening import listen_on_all
from stockade.net.pinned_names import certificates_in
from stockade.net.tls import pinned
from stockade.server import listeners
from stockade.server.app import make_app
from stockade.server.callers import THE_SERVER
from stockade.server.certificates import Certificates, ServedPair
from stockade.server.cluster.forwarding import Forwarding
from stockade.server.cluster.gateways import Gateways
from stockade.server.cluster.replication import Fenced, Replication
from stockade.server.platform import Platform
from stockade.server.proxies.halt import HALT_SETTING
from stockade.server.sandboxes.warm_pool import WarmPool, specs_of
from stockade.server.settings import Settings
from stockade.server.store.keyring import WrongKey
from stockade.server.store.policies import CEILING
from stockade.server.store.store import SharedDatabase, Store

log = logging.getLogger("stockade.server")

_API_PORT = 8443


async def serve(cluster: chart.Config, settings: Settings, store: Store) -> None:
    gateways = Gateways(cluster.release, store.spools, store.setting(HALT_SETTING) is not None)
    pin = certificates_in(chart.certificate("gateway"))[0]
    contact = GatewayContact(_address_of(cluster.gateway), chart.SIDECAR_PORT, chart.PROXY_PORT, pin)
    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(Api.in_cluster(cluster.placement.namespace))
        snapshots = ClusterSnapshots(store.snapshots, parse_size(cluster.snapshot_space, "snapshots.space"))
        servers = Servers(socket.gethostname(), lambda: {each.id for each in store.replicas.look()[1]})
        driver = KubernetesDriver(
            api, cluster.placement, contact, store.sealed_values, snapshots, gateways.revoke, servers
        )
        pool = WarmPool(await specs_of(cluster.warm_pool, settings, driver), driver, gateways, settings.roots)
        platform = Platform(
            chart.STATE, settings, store, driver, gateways, cluster.proxy_address, pool, cluster.ports_url
        )
        for_peers, for_clients = _pairs(platform.certificates, pin)
        on_change = gateways.announce_change, driver.images.reload, snapshots.reload
        replication = Replication(platform, socket.gethostname(), os.environ["POD_ADDRESS"], on_change)
        gateways.services, gateways.replication = platform, replication
        group = await stack.enter_async_context(asyncio.TaskGroup())
        cluster_addresses = ClusterAddresses(api, gateways.refuse)
        stack.callback(group.create_task(cluster_addresses.watch()).cancel)
        await cluster_addresses.until_known()  # The guard needs them, so until then this server grants nothing.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, platform.stopping.set)
        await replication.join()
        chores = (
            replication.stay_alive(_start_afresh),
            replication.follow(),
            driver.watch(),
            gateways.run(listen_on_all(chart.CHANNEL_PORT)),
        )
        for chore in chores:
            stack.callback(group.create_task(chore).cancel)
        stack.push_async_callback(replication.leave)
        stack.push_async_callback(gateways.leave)
        await stack.enter_async_context(platform.running())
        stack.callback(group.create_task(replication.take_over()).cancel)
        await _apply_values(platform, cluster)
        app = listeners.guarded(platform, replication.settling(make_app(platform)))
        to_peers = pinned(ssl.PROTOCOL_TLS_CLIENT, chart.certificate("server"))
        forwarding = await stack.enter_async_context(Forwarding(app, replication, chart.PEER_PORT, to_peers))
        for served, port, pair in ((app, chart.PEER_PORT, for_peers), (forwarding, _API_PORT, for_clients)):
            await stack.enter_async_context(listeners.with_tokens(platform, served, listen_on_all(port), pair))
        log.info("ready")
        await platform.stopping.wait()


def _pairs(certificates: Certificates, gateways: str) -> tuple[ServedPair, ServedPair]:
    """For the other servers, and for clients. What is pinned is watched as it was at the start: that is in use."""
    for_peers, for_clients = (
        ServedPair(name, chart.SECRETS / f"{name}.crt", chart.SECRETS / f"{name}.key") for name in ("server", "api")
    )
    own = chart.certificate("server")
    certificates.watch("server", lambda: own)
    certificates.watch("gateway", lambda: gateways)
    certificates.watch("database", lambda: chart.certificate("database"))  # Only the bundled one has that file.
    return for_peers, certificates.serve(for_clients)


async def _apply_values(platform: Platform, cluster: chart.Config) -> None:
    """Each once, so that what an admin has changed since stays until the value itself changes."""
    # An old pod's server that restarts during a roll-out still has the old ceiling, and must not put it back.
    has_run = await asyncio.to_thread((applied := chart.STATE / "values-applied").exists)
    store, token = platform.store, chart.secret("admin-token")

    async def is_new(name: str, value: bytes) -> bool:
        return await asyncio.to_thread(store.setting, name) != hashlib.sha256(value).hexdigest()

    async def remember(name: str, value: bytes) -> None:
        await asyncio.to_thread(store.set_setting, name, hashlib.sha256(value).hexdigest())

    async with store.database.exclusively("values"):
        if await is_new("first-token", token.reveal()):
            await platform.tokens.adopt_first(token)
            await remember("first-token", token.reveal())
        if not has_run and await is_new("given-ceiling", cluster.ceiling.encode()):
            if cluster.ceiling:
                loaded = await platform.policies.parse(cluster.ceiling, CEILING)
                await platform.policies.set(THE_SERVER, CEILING, cluster.ceiling, loaded.policy)
            else:
                await platform.policies.delete(THE_SERVER, CEILING)
            await remember("given-ceiling", cluster.ceiling.encode())
    await asyncio.to_thread(applied.touch)


def _address_of(service: str) -> str:
    try:
        found = socket.getaddrinfo(service, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Unavailable(f"cannot resolve {service}: {error.strerror}; check the value clusterDomain") from None
    return str(min(found)[4][0])


def _start_afresh(cause: Fenced) -> NoReturn:
    """Others may run its sandboxes by now. Exiting would do too, but Kubernetes waits ever longer to restart."""
    log.error("%s; starting afresh", cause)
    os.execv(sys.executable, sys.orig_argv)


def _open_store() -> Store:
    url, key = chart.secret("database-url"), chart.secret("key")
    read_next_key, read_key = (functools.partial(chart.optional_secret, each) for each in ("next-key", "key"))
    sharing = SharedDatabase(url, key, socket.gethostname(), read_next_key, read_key)
    while True:
        try:
            return Store(chart.STATE, sharing)
        except WrongKey:
            raise
        except Unavailable as error:
            log.warning("waiting: %s", error)
            time.sleep(1)


if __name__ == "__main__":
    chart.prepare_process("server")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Until there is something to hand over.
    try:
        uvloop.run(serve(chart.Config.load(), Settings.from_environment(), _open_store()))
    except* StockadeError as failures:
        sys.exit(str(failures.exceptions[0]))
    os._exit(0)
