"""Sandboxes that share an event loop take turns, and no byte is lost or reordered by that."""

import asyncio
import socket

import uvloop

from stockade.model import limits
from stockade.net.fair_scheduling import Contention, FairShare
from stockade.net.link import SocketLink


class Heard:
    def __init__(self, name, order):
        self.name, self.order, self.data, self.done = name, order, b"", asyncio.Event()

    def received(self, data):
        self.order.append(self.name)
        self.data += data

    def ended(self):
        self.done.set()

    lost = ended


async def connect(share, name, order):
    theirs, ours = socket.socketpair()
    link = await SocketLink.of(ours)
    link.schedule_reads(share)
    link.attach(heard := Heard(name, order))
    theirs.setblocking(False)
    return theirs, heard


def test_one_connection_does_not_wait_for_anothers_hundreds():
    async def main():
        contention, order = Contention(), []
        busy, quiet = FairShare(contention), FairShare(contention)
        pairs = [await connect(busy, "busy", order) for _ in range(200)] + [await connect(quiet, "quiet", order)]
        for theirs, _ in pairs:
            theirs.send(b"x")
        while len(order) < len(pairs):
            await asyncio.sleep(0)
        return order

    assert uvloop.run(main()).index("quiet") <= 2 * limits.READS_UNCONTENDED


def test_what_waits_for_its_turn_arrives_whole_and_before_the_end():
    content = bytes(range(256)) * 2000

    async def send(theirs):
        with theirs:
            await asyncio.get_running_loop().sock_sendall(theirs, content)

    async def main():
        contention = Contention()
        pairs = [
            await connect(share, "", []) for share in (FairShare(contention), FairShare(contention)) for _ in range(20)
        ]
        await asyncio.gather(*(send(theirs) for theirs, _ in pairs), *(heard.done.wait() for _, heard in pairs))
        return {heard.data for _, heard in pairs}

    assert uvloop.run(main()) == {content}
