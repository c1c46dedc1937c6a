"""The work that every contender does. To add one, list it in WORKLOADS."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from bench.origin import HOST
from bench.processes import BenchError


@dataclass(frozen=True)
class Sample:
    rate: float
    requests: int


@dataclass(frozen=True)
class Workload:
    title: str
    script: str  # For sh, which finds the token or its placeholder in $TOKEN and the length in $DURATION.
    parse: Callable[[str], Sample]
    targets: dict[str, float]  # How many times each peer's rate Stockade must reach.


def wrk(path: str, connections: int) -> str:
    options = f'--threads 1 --connections {connections} --duration "$DURATION" --timeout 10'
    return f'wrk {options} -H "Authorization: Bearer $TOKEN" https://{HOST}{path}'


def parse_wrk(output: str) -> Sample:
    requests = re.search(r"([1-9]\d*) requests in", output)
    rate = re.search(r"Requests/sec:\s*([\d.]+)", output)
    if not requests or not rate or "Socket errors" in output or "Non-2xx" in output:
        raise BenchError(f"not every request succeeded:\n{output}")
    return Sample(float(rate[1]), int(requests[1]))


WORKLOADS = {
    "requests": Workload("1 KB HTTPS requests a second, 16 connections", wrk("/1k", 16), parse_wrk, {"mitmproxy": 8}),
}
