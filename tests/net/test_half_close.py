"""A link that has ended its sending side."""

import asyncio
import socket

import uvloop

from stockade.net.link import SocketLink


def test_a_write_after_the_end_is_dropped_and_what_came_before_arrives():
    """TLS writes its close_notify when a relay closes a link that it has already ended."""
    sent = b"x" * 4_000_000  # More than the socket takes at once.

    async def exchange():
        ours, theirs = socket.socketpair()
        link = await SocketLink.of(ours)
        link.write(sent)
        link.end()
        link.write(b"close_notify")
        with theirs, theirs.makefile("rb") as stream:
            received = await asyncio.to_thread(stream.read)
        link.close()
        return received

    assert uvloop.run(exchange()) == sent
