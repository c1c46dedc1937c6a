"""Ties a sandbox's life to this process, for `run --rm` and the SDK."""

import contextlib
import os
import threading
import weakref

from stockade.client.api import Api, path
from stockade.client.http import Reply
from stockade.client.waiting import BLOCKING, Waiter, finish
from stockade.model.errors import StockadeError


class Lease:
    """An open connection whose end makes the server delete the sandbox. `take` opens it.

    A patient lease reconnects after a restart of the server, in a thread of its own: that has to happen while its owner
    is busy, and after an event loop has ended.
    """

    _reply: Reply

    def __init__(self, api: Api, patient: bool) -> None:
        self.request = {"id": (lease_id := os.urandom(12).hex()), "patient": patient}
        self.is_inherited = False
        self._api, self._path = api, path("leases", lease_id)
        self._released = threading.Event()

    async def take(self) -> None:
        await self._hold(self._api, start=True)
        _leases.add(self)
        if self.request["patient"]:
            threading.Thread(target=self._keep, name="stockade-lease", daemon=True).start()

    def release(self) -> None:
        self._released.set()
        self._reply.close()

    def disown(self) -> None:
        """In a forked child, whose copy of the connection would keep the sandbox after the parent's death."""
        self.is_inherited = True
        self._released = threading.Event()  # Another thread may have held its lock.
        self._reply.connection.disown()

    async def _hold(self, api: Api, start: bool) -> None:
        reply = await api.aopen("PUT", self._path, start=start)
        try:
            await reply.next_piece()
        except BaseException:
            reply.close()
            raise
        reply.connection.waiter, reply.connection.probe = BLOCKING, _never_given_up
        self._reply = reply

    def _keep(self) -> None:
        while True:
            with contextlib.suppress(StockadeError), self._reply:
                while not self._released.is_set() and finish(self._reply.next_piece()):
                    pass
            if self._released.wait(0.5):
                return
            with contextlib.suppress(StockadeError):
                finish(self._hold(self._api.using(BLOCKING), start=False))


async def _never_given_up(_: Waiter) -> bool:
    """A frozen server that comes back would delete the sandbox if the connection had ended meanwhile."""
    return True


def _disown_all() -> None:
    for lease in _leases:
        lease.disown()


_leases: weakref.WeakSet[Lease] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
