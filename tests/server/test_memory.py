"""Bodies stream with back-pressure (invariant 9)."""

import re
import time
from pathlib import Path

import pytest

import lab
from lab.box import Box
from stockade.model.limits import KIB, MIB

pytestmark = pytest.mark.slow

SIZE = 200 * MIB


def peak_memory(server):
    """Of the server and its workers."""
    statuses = [Path(f"/proc/{server}/status").read_text()]
    for children in Path(f"/proc/{server}/task").glob("*/children"):
        statuses += [Path(f"/proc/{pid}/status").read_text() for pid in children.read_text().split()]
    return sum(int(peak) * KIB for status in statuses for peak in re.findall(r"VmHWM:\s*(\d+)", status))


def test_large_bodies_and_output_pass_slow_readers_in_constant_memory(fresh_stockade, internet, tmp_path):
    stockade = fresh_stockade()
    (policy := tmp_path / "policy.yaml").write_text("rules:\n  - allow: direct.example.com\n    transport: direct\n")
    box = Box(stockade, "--policy", policy, "--allow", "www.example.com")
    server = stockade.json("server", "status")["pid"]
    box.ok("curl -sf https://www.example.com/")
    before = peak_memory(server)

    for host in ("www", "direct"):
        download = f"curl -sf --http1.1 https://{host}.example.com/bytes/{SIZE} | (sleep 2; sha256sum)"
        assert box.ok(download).split()[0] == lab.content_sha256(SIZE)
    box.ok(f"head -c {SIZE} /dev/zero | curl -sf --http1.1 -T - https://www.example.com/upload")
    with box.popen("head", "-c", SIZE, "/dev/zero", text=False) as command:
        time.sleep(2)
        assert sum(map(len, iter(lambda: command.stdout.read(MIB), b""))) == SIZE

    assert internet.requests[-1].body_size == SIZE
    assert peak_memory(server) - before < SIZE // 5
