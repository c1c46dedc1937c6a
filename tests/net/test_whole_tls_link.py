"""The link between a sidecar and a gateway."""

import asyncio
import socket
import ssl

import uvloop

from lab.authority import Authority
from stockade.net.link import SocketLink
from stockade.net.tls import WholeTlsLink


def test_it_is_answered_after_its_own_end_and_reports_its_loss(tmp_path):
    authority = Authority(tmp_path)
    (serving := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*authority.issue("gateway"))
    trusting = ssl.create_default_context(cafile=authority.ca_file)

    async def exchange(listener):
        plain, accepted = await SocketLink.to(*listener.getsockname()), await SocketLink.of(listener.accept()[0])
        ours, theirs = await asyncio.gather(
            WholeTlsLink.start(plain, trusting, "gateway"), WholeTlsLink.start(accepted, serving)
        )
        assert (ours.was_used, ours.is_gone, ours.on_lost) == (True, False, None)
        ours.on_lost = (lost := asyncio.Event()).set
        ours.write(b"question")
        ours.end()
        await theirs.peek(lambda _: None)
        theirs.write(b"answer")
        theirs.close()
        await ours.peek(lambda _: None)
        ours.close()
        await lost.wait()
        return theirs.backlog, ours.backlog, ours.is_gone

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert uvloop.run(exchange(listener)) == (b"question", b"answer", True)
