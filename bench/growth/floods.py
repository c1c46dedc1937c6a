"""One sandbox floods the gateway, and another makes one request after another."""

import functools
import time
from statistics import median

from bench import page, workloads
from bench.growth.install import Install, Row, load, slowest_percent
from bench.origin import DIRECT_HOST, HOST
from bench.processes import BenchError, settle
from bench.running import take_turns
from stockade import Sandbox

MOST = 5
PORT = 9443  # The flood has an nginx of its own, so that the two sandboxes do not wait for each other there.
LOOKUPS = """
import itertools, os, socket
stub = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for number in itertools.count():
    name = b"\\3api" if number % 2 else b"\\10" + os.urandom(4).hex().encode()  # Allowed and denied, in turn.
    stub.sendto(b"\\0\\0\\1\\0\\0\\1" + bytes(6) + name + b"\\7example\\3com\\0\\0\\1\\0\\1", ("127.0.0.53", 53))
"""
FLOODS = {
    "requests": "DURATION=60; " + workloads.wrk(f":{PORT}/1k", 256),
    "denials": "DURATION=60; " + workloads.wrk("/1k", 256, f"-H 'Host: {DIRECT_HOST}'"),
    "lookups": ["python3", "-c", LOOKUPS],
}


def beside_a_flood(install: Install) -> list[Row]:
    with install.boxes(8):  # So that every worker has started.
        time.sleep(3)
        count = len(install.workers)
    rows, halts = [], []
    with install.boxes(count + 1) as (flooder, *others):
        for place, victim in {"another worker": others[0], "the same worker": others[-1]}.items():
            trials = {kind: functools.partial(_trial, install, victim, flooder, kind, halts) for kind in ("", *FLOODS)}
            found = {kind: median(each) for kind, each in take_turns(trials, 3, settle).items()}
            for kind in FLOODS:
                ratio = found[kind] / found[""]
                verdict = f"{ratio:.1f}" + page.verdict(f"at most {MOST}", ratio <= MOST)
                rows.append(
                    [
                        f"99th percentile in ms, with {kind} on {place}",
                        f"{found['']:.2f}",
                        f"{found[kind]:.2f}",
                        verdict,
                    ]
                )
    return [
        *rows,
        ["Seconds for the slowest halt", "", f"{max(halts):.2f}" + page.verdict("Under 1", max(halts) < 1), ""],
    ]


def _trial(install: Install, victim: Sandbox, flooder: Sandbox, kind: str, halts: list[float]) -> float:
    if not kind:
        return slowest_percent(load(victim, 1, more="--latency"))
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 1))
    with flooder.stream(FLOODS[kind]):
        time.sleep(1.5)
        latency = slowest_percent(load(victim, 1, more="--latency"))
        halts.append(install.halt_seconds())
    records = install.stockade.audit("--sandbox", flooder.name, "--since", since, "--last", 500)
    if sum(each["count"] for each in records) < 500:
        raise BenchError(f"the flood of {kind} did not reach the gateway at {HOST}")
    return latency
