"""Memory does not follow the size of a body, or how long its reader stalls (invariant 9)."""

import json
import re
import zlib
from pathlib import Path

import pytest

from lab.box import Box
from stockade.model.limits import GIB, KIB, MIB

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOM = 40 * MIB


@pytest.fixture
def measured(fresh_stockade, node):
    stockade = fresh_stockade()
    hosts = ["--secret", "TOKEN@node.example.com", "--secret", "TOKEN@api.example.com"]
    box = Box(stockade, *hosts, env={"TOKEN": "real-0123456789abcdef"})
    box.ok("curl -sSf https://node.example.com:9101/")
    status = Path(f"/proc/{stockade.json('server', 'status')['workers'][0]}/status")

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * KIB

    before = peak()
    yield box
    assert peak() - before < ROOM


def transfer(box, version, port, mib):
    curl = f"curl -sSf --http{version} https://node.example.com:{port}"
    uploaded = box.ok(f"head -c {mib}M /dev/zero | {curl}'/upload?stall=1500' -T -", timeout=300)
    downloaded = box.ok(f"{curl}'/zeros?mib={mib}' | (sleep 1.5; wc -c)", timeout=300)
    return json.loads(uploaded)["size"], int(downloaded)


def test_two_gibibytes_pass_each_way_and_every_pairing_holds_a_stalled_reader(measured):
    assert transfer(measured, "1.1", 9100, 2048) == (2 * GIB, 2 * GIB)
    for version, port in [("2", 9101), ("2", 9100), ("1.1", 9101)]:
        assert transfer(measured, version, port, 200) == (200 * MIB, 200 * MIB)


def test_a_small_response_that_inflates_to_a_huge_one_is_scrubbed_in_steps(measured, internet):
    deflater = zlib.compressobj(wbits=31)
    bomb = b"".join(deflater.compress(bytes(MIB)) for _ in range(200)) + deflater.flush()
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(bomb)
    internet.route("/bomb", lambda _, sock: sock.sendall(head + bomb))

    assert int(measured.ok("curl -sSf --compressed https://api.example.com/bomb | wc -c")) == 200 * MIB
