"""A sidecar's link for lookups, against a gateway that does not know its sandbox at first, as during a takeover."""

import asyncio
import socket
import ssl
from pathlib import Path

import uvloop

from lab.authority import Authority
from stockade.linux.capture_listeners import Listeners
from stockade.model.secret import Secret
from stockade.net.link import SocketLink
from stockade.net.tls import WholeTlsLink
from stockade.sidecar.forwarder import Forwarder


def test_a_lookup_waits_until_a_gateway_knows_the_sandbox(tmp_path):
    authority, listeners = Authority(tmp_path), Listeners.bind(socket.AF_INET)
    (serving := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*authority.issue("gateway"))
    trusting = Path(authority.ca_file).read_text()

    async def line_from(link):
        link.skip(len(line := await link.peek(lambda data: data[: data.find(b"\n") + 1] or None)))
        return line.strip() or await line_from(link)

    async def accept(gateway):
        accepted, _ = await asyncio.get_running_loop().sock_accept(gateway)
        link = await WholeTlsLink.start(await SocketLink.of(accepted), serving)
        assert await line_from(link) == b"id password lookups"
        return link

    async def exchange(gateway, client):
        running = asyncio.create_task(
            Forwarder(gateway.getsockname(), trusting, Secret(b"id password")).run([listeners])
        )
        client.sendto(b"query", listeners.dns_udp.getsockname())
        for _ in range(2):
            (await accept(gateway)).abort()
        (link := await accept(gateway)).write(b"\n")
        number, query = (await line_from(link)).split()
        link.write(b"answer %b %b -\n" % (number, b"reply".hex().encode()))
        reply = await asyncio.get_running_loop().sock_recv(client, 100)
        running.cancel()
        return bytes.fromhex(query.decode()), reply

    with socket.create_server(("127.0.0.1", 0)) as gateway, socket.socket(type=socket.SOCK_DGRAM) as client:
        gateway.setblocking(False)
        client.setblocking(False)
        assert uvloop.run(asyncio.wait_for(exchange(gateway, client), 20)) == (b"query", b"reply")
    listeners.close()
