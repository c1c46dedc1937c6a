"""The work that every contender does. To add one, list it in WORKLOADS."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import sdk_requests
from bench.origin import DIRECT_HOST, HOST
from bench.processes import BenchError

OURS = ("stockade", "uncompiled", "rootless")
_AUTHORIZED = '-H "Authorization: Bearer $TOKEN"'


@dataclass(frozen=True)
class Sample:
    rate: float
    injections: int


@dataclass(frozen=True)
class Workload:
    title: str
    script: str  # For sh, which finds the token or its placeholder in $TOKEN and the length in $DURATION.
    parse: Callable[[str], Sample]
    targets: dict[str, float]  # How many times each peer's rate Stockade must reach.
    contenders: tuple[str, ...] = ("no-proxy", "mitmproxy", "squid", *OURS)
    over_http1: tuple[str, float] | None = None  # The same work over HTTP/1.1, and how many times its own rate there.


def wrk(path: str, connections: int, more: str = "") -> str:
    options = f'--threads 1 --connections {connections} --duration "$DURATION" --timeout 10 {more}'
    return f"wrk {options} {_AUTHORIZED} https://{HOST}{path}"


def parse_wrk(output: str) -> Sample:
    requests = re.search(r"([1-9]\d*) requests in", output)
    rate = re.search(r"Requests/sec:\s*([\d.]+)", output)
    if not requests or not rate or "Socket errors" in output or "Non-2xx" in output:
        raise BenchError(f"not every request succeeded:\n{output}")
    return Sample(float(rate[1]), int(requests[1]))


def sdk_over_http1(connections: int) -> str:
    """wrk, with a script that numbers the requests."""
    fields = "".join(f"{name}: {value}\\r\\n" for name, value in sdk_requests.HEADERS.items())
    head = f"GET {sdk_requests.PATH} HTTP/1.1\\r\\nHost: {HOST}\\r\\n{fields}Authorization: Bearer $TOKEN\\r\\n"
    head += f"{sdk_requests.ID_HEADER}: {sdk_requests.ID}\\r\\n\\r\\n"
    script = f"n = 0; function request() n = n + 1; return string.format('{head}', n, n) end"
    run = wrk("/", connections, '--script "$file"')
    return f"""file=$(mktemp); trap 'rm "$file"' EXIT; printf %s "{script}" >"$file"; {run}"""


def sdk_over_http2() -> str:
    source = Path(sdk_requests.__file__).read_text()
    return f"""/usr/bin/python3 - {HOST} "$TOKEN" "$DURATION" <<'SOURCE'\n{source}SOURCE"""


def parse_http2(output: str) -> Sample:
    requests, seconds = output.split()
    if not int(requests):
        raise BenchError("no request was answered over HTTP/2")
    return Sample(int(requests) / float(seconds), int(requests))


def curl(url: str, more: str = "") -> str:
    """One request after another until the time is up, with a line for each. Like wrk, it checks no certificate."""
    line = r"%{stderr}%{exitcode} %{http_code} %{num_connects} %{size_download} %{time_total}\n"
    command = f"curl --silent --insecure --http1.1 {more} {_AUTHORIZED} --write-out '{line}' '{url}?[1-1000000]'"
    return f'timeout "$DURATION" {command} 2>&1 >/dev/null; test $? = 124'


def _transfers(output: str) -> tuple[int, int, int, float]:
    """How many there were, and their connections, bytes and seconds."""
    lines = [line.split() for line in output.split("\n")[:-1]]
    if (failed := [line for line in lines if line[:2] != ["0", "200"]]) or not lines:
        raise BenchError(f"of {len(lines)} transfers, these failed: {failed[:5]}")
    connections, size, seconds = (sum(float(line[at]) for line in lines) for at in (2, 3, 4))
    return len(lines), int(connections), int(size), seconds


def parse_connections(output: str) -> Sample:
    count, connections, _, seconds = _transfers(output)
    if connections != count:
        raise BenchError(f"{count} requests took {connections} connections")
    return Sample(count / seconds, count)


def parse_download(output: str) -> Sample:
    count, _, size, seconds = _transfers(output)
    return Sample(size / seconds / 1e6, count)


WORKLOADS = {
    "requests": Workload(
        "1 KB requests a second, 16 connections", sdk_over_http1(16), parse_wrk, {"squid": 1.2, "mitmproxy": 8}
    ),
    "serial": Workload("1 KB requests a second, 1 connection", sdk_over_http1(1), parse_wrk, {"squid": 1.2}),
    "connections": Workload(
        "New connections a second",
        curl(f"https://{HOST}/1k", "--no-sessionid --curves X25519 -H 'Connection: close'"),
        parse_connections,
        {"squid": 2, "squid-peeking": 2},
        ("no-proxy", "mitmproxy", "squid", "squid-peeking", *OURS),
    ),
    "download": Workload("Intercepted download, MB/s", curl(f"https://{HOST}/large"), parse_download, {"squid": 2}),
    "direct": Workload(
        "Direct download, MB/s",
        curl(f"https://{DIRECT_HOST}/large"),
        lambda output: Sample(parse_download(output).rate, 0),
        {"no-proxy": 0.8},
        ("no-proxy", *OURS),
    ),
    "http2": Workload(
        "HTTP/2 requests a second",
        sdk_over_http2(),
        parse_http2,
        {"mitmproxy": 5},
        ("no-proxy", "mitmproxy", *OURS),
        ("requests", 0.7),
    ),
}
