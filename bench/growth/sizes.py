"""Rules, busy sandboxes and open connections."""

import contextlib
import functools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import page
from bench.growth.install import Install, Row, cpu_seconds, grown, load, rate
from bench.origin import HOST
from bench.processes import BenchError, resident, settle
from bench.running import take_turns
from bench.workloads import parse_wrk

STEADY = 1.5  # What a cost that should not grow may grow by, with the machine's noise.
BUSY_SECONDS = 25  # Two hundred clients take several seconds just to start.
HOLDERS = 10
HOLD = f"""
import os, socket, ssl, sys
context, held = ssl.create_default_context(), []
request = f"GET /1k HTTP/1.1\\r\\nHost: {HOST}\\r\\nAuthorization: Bearer {{os.environ['TOKEN']}}\\r\\n\\r\\n".encode()
address = socket.gethostbyname("{HOST}")
for _ in range(int(sys.argv[1])):
    held.append(context.wrap_socket(socket.create_connection((address, 443)), server_hostname="{HOST}"))
    held[-1].sendall(request)
    assert held[-1].recv(4096).startswith(b"HTTP/1.1 200")
print("open", flush=True)
input()
"""


def rules(install: Install) -> list[Row]:
    """Half are for hosts and half for paths, and the last of each decides."""

    def trial(count: int) -> tuple[float, float]:
        paths = [{"allow" if n % 4 else "deny": f"GET /v{n}/*/items/**"} for n in range(count // 2)]
        hosts = [{"allow": f"*.team{n}.example.com"} for n in range(count // 2)]
        began = time.perf_counter()
        box = install.create(policy={"rules": [*hosts, {"allow": HOST, "http": [*paths, {"allow": "GET /1k"}]}]})
        costs = 1000 * (time.perf_counter() - began), 1e6 / rate(load(box, 16))
        box.delete()
        return costs

    found = take_turns({count: functools.partial(trial, count) for count in (100, 1000)}, 3, settle)
    (start, request), (tenfold_start, tenfold_request) = (
        map(median, zip(*each, strict=True)) for each in found.values()
    )
    return [
        grown("100 rules: ms to create a sandbox", start, tenfold_start, 10),
        grown("100 rules: µs for a request", request, tenfold_request, STEADY),
    ]


def busy_sandboxes(install: Install) -> list[Row]:
    def trial(count: int) -> tuple[float, list[float]]:
        with install.boxes(count) as boxes, ThreadPoolExecutor(count) as threads:
            settle()
            workers, at = install.workers, int(time.time() + 2 + count / 20)  # When all have started.
            wait = f"sleep $(({at} - $(date +%s))); "
            before = list(map(cpu_seconds, workers))
            outputs = list(threads.map(lambda box: load(box, 1, BUSY_SECONDS, "--timeout 30", wait), boxes))
            used = [cpu_seconds(pid) - then for pid, then in zip(workers, before, strict=True)]
        return 1e6 * sum(used) / sum(parse_wrk(each).injections for each in outputs), used

    (usual, _), (tenfold, used) = trial(20), trial(200)
    cores, shares = len(os.sched_getaffinity(0)), ", ".join(f"{each / sum(used):.0%}" for each in used)
    even = page.verdict(f"A fair share for each of {cores} cores", len(used) == cores and min(used) > max(used) / 2)
    return [
        grown("20 busy sandboxes: µs of a worker's time for a request", usual, tenfold, STEADY),
        ["Each worker's share of that", "", shares + even, ""],
    ]


def open_connections(install: Install) -> list[Row]:
    def trial(count: int) -> tuple[float, ...]:
        install.stockade.ok("server", "stop")  # Or memory that was freed before would be used again, and not be seen.
        with install.boxes(HOLDERS + 1) as (other, *boxes), contextlib.ExitStack() as stack:
            load(other, 1, 1)
            workers, began = install.workers, time.perf_counter()
            before = sum(map(resident, workers))
            holders = [stack.enter_context(box.stream(["python3", "-c", HOLD, count // HOLDERS])) for box in boxes]
            if any(not next(iter(each)).data.startswith(b"open") for each in holders):
                raise BenchError("a sandbox could not open its connections")
            opening, memory = time.perf_counter() - began, sum(map(resident, workers)) - before
            settle()
            request = median(1e6 / rate(load(other, 16)) for _ in range(3))
            return 1000 * opening / count, memory / count / 1024, request, install.halt_seconds()

    usual, tenfold = trial(1000), trial(10_000)
    costs = ("ms to open each", "KiB for each", "µs for another sandbox's request")
    return [
        *(grown(f"1,000 open connections: {what}", usual[at], tenfold[at], STEADY) for at, what in enumerate(costs)),
        ["Seconds to halt them", f"{usual[3]:.2f}", f"{tenfold[3]:.2f}" + page.verdict("Under 1", tenfold[3] < 1), ""],
    ]
