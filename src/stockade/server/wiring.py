"""Assembles the server of one machine (store, workers, local driver and listeners), and runs it until it is stopped."""

import asyncio
import contextlib
import gc
import logging
import signal
from pathlib import Path

from stockade.drivers.local.driver import LocalDriver
from stockade.install.home import HALT_REQUEST
from stockade.server import addresses, listeners
from stockade.server.api import owner_socket
from stockade.server.app import make_app
from stockade.server.backup.writing import Backups
from stockade.server.callers import Caller, Role
from stockade.server.platform import Platform
from stockade.server.proxies.halt import HALT_SETTING
from stockade.server.proxies.workers import Workers
from stockade.server.sandboxes.spares import Spares
from stockade.server.settings import Settings
from stockade.server.store.store import Store

log = logging.getLogger(__name__)


async def serve(home: Path) -> None:
    settings = Settings.from_environment()
    async with contextlib.AsyncExitStack() as stack:
        store = Store(home)
        stack.callback(store.database.close)
        proxy = stack.enter_context(addresses.proxy_listener(settings.gateway_listen, store))
        workers = Workers(settings, proxy, store.spools.create, store.setting(HALT_SETTING) is not None)
        workers.open()
        stack.push_async_callback(workers.close)
        driver = LocalDriver(home, workers, settings.roots, settings.required_runtime)
        address = addresses.address_of(proxy)
        spares = Spares(driver, settings.roots)
        platform = workers.services = Platform(home, settings, store, driver, workers, address, spares)
        platform.back_up = Backups(platform, driver).write
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, platform.stopping.set)
        app = make_app(platform)
        gc.freeze()
        gc.enable()
        request = home / HALT_REQUEST, Caller(owner_socket.own_name(), Role.ADMIN)
        await platform.halt.take_request(*request)  # Before any sandbox is adopted.
        await stack.enter_async_context(platform.running())
        stack.callback(asyncio.create_task(platform.halt.watch_requests(*request)).cancel)
        await stack.enter_async_context(listeners.opened(home, platform, app))
        log.info("ready in %s", home)
        await platform.stopping.wait()
