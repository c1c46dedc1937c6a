"""One install beside nginx, and what the parts do with it."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import lab
from bench import page, workloads
from bench.origin import HOST, Origin
from bench.processes import BenchError
from lab import sdk
from stockade import Sandbox

Row = list[str]

SECONDS = 2
_MICROSECONDS = {"us": 1, "ms": 1000, "s": 1_000_000}


@dataclass(frozen=True)
class Install:
    stockade: lab.Stockade
    origin: Origin

    def create(self, **options: object) -> Sandbox:
        return sdk.create(self.stockade, secrets={f"TOKEN@{HOST}": self.origin.token}, **options)

    @contextlib.contextmanager
    def boxes(self, count: int) -> Iterator[list[Sandbox]]:
        """Consecutive ones are on different workers."""
        made = [self.create() for _ in range(count)]
        yield made
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(Sandbox.delete, made))

    @property
    def workers(self) -> list[int]:
        return self.stockade.json("server", "status")["workers"]

    def halt_seconds(self) -> float:
        began = time.monotonic()
        self.stockade.ok("halt")
        took = time.monotonic() - began
        self.stockade.ok("resume")
        return took


def load(box: Sandbox, connections: int, seconds: int = SECONDS, more: str = "", first: str = "") -> str:
    return sdk.output(box, f"{first}DURATION={seconds}; {workloads.wrk('/1k', connections, more)}")


def rate(output: str) -> float:
    return workloads.parse_wrk(output).rate


def slowest_percent(output: str) -> float:
    """The 99th percentile, in milliseconds."""
    rate(output)
    if not (found := re.search(r"99%\s+([\d.]+)(\w+)", output)):
        raise BenchError(f"wrk gave no latency:\n{output}")
    return float(found[1]) * _MICROSECONDS[found[2]] / 1000


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def grown(what: str, usual: float, tenfold: float, most: float) -> Row:
    """`what` is a cost, which may grow `most` times."""
    ratio = tenfold / usual
    return [
        what,
        f"{usual:,.1f}",
        f"{tenfold:,.1f}",
        f"{ratio:.2f}" + page.verdict(f"at most {most:g}", ratio <= most),
    ]
