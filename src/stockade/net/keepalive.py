"""Keeps a quiet TCP connection alive through NATs, which forget one long before the kernel's default two hours."""

import socket

from stockade.model import limits


def keep_alive(sock: socket.socket) -> None:
    """The connections that a listener accepts inherit this."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, limits.KEEPALIVE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, limits.KEEPALIVE_SECONDS)
