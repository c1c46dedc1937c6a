"""A connection that stands for this process's life. When it ends, the server deletes the sandbox."""

import contextlib
import os
import socket
import threading
import weakref

from stockade.client.api import Api, path
from stockade.client.http import Reply
from stockade.model.errors import StockadeError


class Lease:
    def __init__(self, api: Api, patient: bool) -> None:
        """A patient one is taken up again after a restart of the server."""
        self.request = {"id": (lease_id := os.urandom(12).hex()), "patient": patient}
        self._api, self._path = api, path("leases", lease_id)
        self._released = threading.Event()
        self._reply = self._take(start=True)
        self.is_inherited = False
        _leases.add(self)
        if patient:
            threading.Thread(target=self._keep, daemon=True).start()

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(OSError):
            self._reply.connection.shutdown(socket.SHUT_RDWR)
        self._reply.close()

    def disown(self) -> None:
        """In a forked child, whose copy of the connection would keep the sandbox after the parent's death."""
        self.is_inherited = True
        self._released = threading.Event()  # Another thread may have held its lock.
        self._reply.close()

    def _take(self, start: bool) -> Reply:
        reply = self._api.open("PUT", self._path, start=start)
        self._heartbeats = reply.pieces()
        next(self._heartbeats, None)
        return reply

    def _keep(self) -> None:
        while True:
            with contextlib.suppress(StockadeError), self._reply:
                for _ in self._heartbeats:
                    if self._released.is_set():
                        return
            if self._released.wait(0.5):
                return
            with contextlib.suppress(StockadeError):
                self._reply = self._take(start=False)


def _disown_all() -> None:
    for lease in _leases:
        lease.disown()


_leases: weakref.WeakSet[Lease] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
