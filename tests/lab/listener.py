"""Serves a bound socket on threads."""

import contextlib
import socket
import threading


def spawn(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def relay(client, origin):
    """Both ways, until the origin has ended."""
    spawn(_copy, client, origin)
    _copy(origin, client)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Listener:
    """Calls `serve(connection)` on a new thread for each connection, and closes the connection after."""

    def __init__(self, sock, serve):
        self._socket = sock
        self._serve = serve
        sock.listen(socket.SOMAXCONN)
        self._thread = spawn(self._accept)

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)  # Wakes `accept`, which closing alone does not.
        self._thread.join()
        self._socket.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                spawn(self._run, self._socket.accept()[0])

    def _run(self, connection):
        with connection, contextlib.suppress(OSError, EOFError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)
