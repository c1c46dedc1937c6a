"""How many records a second the servers and the database take, when no gateway has to judge the requests first."""

import asyncio
import base64
import os
import ssl
import tempfile
import time
from pathlib import Path

from bench import origin
from stockade.audit.spool_writer import LINE_FORMAT, Spool, SpoolSink
from stockade.install import chart
from stockade.model import limits
from stockade.model.record import Event, Kind, Reason, Subject, Transport, Verdict
from stockade.net.channel import TO_THE_SERVER
from stockade.net.link import SocketLink
from stockade.net.stream_channel import StreamChannel
from stockade.net.tls import TlsLink, pinned

_SECONDS = limits.GRANT_SECONDS - 1.5  # A server hangs up on one that asks for no lease.


async def records_a_second(servers: list[str], secrets: Path) -> float:
    context = pinned(ssl.PROTOCOL_TLS_CLIENT, (secrets / "server.crt").read_text(), f"{secrets}/gateway")
    lines, count = _full_batch()
    text, began = base64.b64encode(lines).decode(), time.monotonic()

    async def ship(address: str) -> int:
        link = await TlsLink.start(await SocketLink.to(address, chart.CHANNEL_PORT), context, "server")
        channel, name, stored = StreamChannel(link, TO_THE_SERVER, {}, lambda: None), os.urandom(8).hex(), 0
        while time.monotonic() < began + _SECONDS:
            stored = (await channel.call("records", name, stored, text, LINE_FORMAT)).value
        channel.close()
        return stored // len(lines) * count

    return sum(await asyncio.gather(*map(ship, servers))) / (time.monotonic() - began)


def _full_batch() -> tuple[bytes, int]:
    """Of requests with a credential and a status, from many sandboxes."""
    event = Event(Kind.HTTP, Verdict.ALLOW, Reason.RULE, host=origin.HOST, port=443, method="POST", path="/v1/messages")
    event = event._replace(transport=Transport.UPSTREAM, rule="fleet:2", credentials=("token",))
    with tempfile.TemporaryFile() as file:
        spool, count = Spool(file.fileno()), 0
        while os.fstat(file.fileno()).st_size < limits.DRAIN_BYTES - 1024:
            name = os.urandom(12).hex()
            sink = SpoolSink(spool, Subject(f"box-{name[:8]}", name, "admin", name[:16]))
            sink.complete(sink.allow(event), 200)
            spool.flush()
            count += 1
        file.seek(0)
        return file.read(), count
