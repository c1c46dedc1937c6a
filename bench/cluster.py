"""What a sandbox costs on a cluster: its start beside a bare pod's, and memory. Exits with 1 if a target is missed."""

import argparse
import json
import os
import time
from pathlib import Path
from statistics import median

import lab
from bench import page
from bench.processes import BenchError
from bench.running import exit_with, publish
from lab import sdk
from lab.cluster import Cluster, Release

LATER_SECONDS, WARM_RATIO, SIDECAR_MIB = 2, 0.3, 40
IDLE = 30
HOST = "api.example.com"


def bare_pod(cluster: Cluster) -> float:
    """From the request until a watch shows it running, which is how the server learns it too."""
    name = f"bare-{os.urandom(3).hex()}"
    container = {"name": "bare", "image": "localhost/stockade:local", "command": ["sleep", "600"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}}
    path = f"/api/v1/namespaces/default/pods?watch=1&fieldSelector=metadata.name={name}"
    with cluster.popen("kubectl", "get", "--raw", path) as watch:
        time.sleep(0.5)
        cluster.kubectl("create", "--raw", path.partition("?")[0], "-f", "-", input=json.dumps(pod))
        began = time.perf_counter()  # After kubectl's own start, which is in the pod's favour.
        next(line for line in watch.stdout if json.loads(line)["object"]["status"]["phase"] == "Running")
        took = time.perf_counter() - began
        watch.kill()
    cluster.kubectl("delete", "pod", name, "--force", "--grace-period=0")
    return took


def sandbox(release: Release, is_warm: bool) -> float:
    """The pool's pods have the default limits, so another limit gets an ordinary pod."""
    began = time.perf_counter()
    box = sdk.create(release, allow=[HOST], memory=None if is_warm else "1000Mi")
    took = time.perf_counter() - began
    if ("stockade/made-ahead-by" in release.pod_of(box)["metadata"]["annotations"]) != is_warm:
        raise BenchError("a sandbox got the wrong kind of pod; run this on a quieter machine")
    box.delete()
    return took


_MODULES = {"server": "stockade.server.cluster", "gateway": "stockade.proxy.gateway", "sidecar": "stockade.sidecar"}


def resident_mib(part: str) -> list[float]:
    """Of each process of that part. Pages that they share count in full for each."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cmdline").read_text().endswith(f"{_MODULES[part]}\0"):
                found.append(int((process / "smaps_rollup").read_text().partition("Rss:")[2].split()[0]) / 1024)
        except OSError:  # It has gone meanwhile.
            continue
    return found


def memory(release: Release) -> tuple[float, list[list[str]]]:
    before = {part: resident_mib(part) for part in ("server", "gateway")}
    for _ in range(IDLE):
        sdk.output(sdk.create(release, secrets={f"TOKEN@{HOST}": "a-secret-value"}), f"curl -fsS https://{HOST}/")
    rows = []
    for part, sizes in before.items():
        each = (sum(resident_mib(part)) - sum(sizes)) / IDLE / (len(sizes) if part == "gateway" else 1)
        rows.append([f"A {part}", f"{median(sizes):.0f} MiB, and {each:.2f} for each sandbox that it serves"])
    return max(resident_mib("sidecar")), rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.cluster", description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    page.add_option(parser)
    arguments = parser.parse_args()
    lab.enter()
    bare, ours, warm = [], [], []
    with lab.Internet() as internet, Cluster(internet) as cluster, cluster.install() as release:
        release.upgrade(sandbox={"warmPool": [{"size": 1}]})
        for _ in range(arguments.rounds):
            release.await_spares(2)
            bare.append(bare_pod(cluster))
            time.sleep(3)  # The node is still removing the last one.
            ours.append(sandbox(release, is_warm=False))
            time.sleep(3)
            warm.append(sandbox(release, is_warm=True))
            time.sleep(3)
        release.upgrade()
        sidecar, more = memory(release)
    later, ratio = median(ours) - median(bare), median(warm) / median(bare)
    verdicts = {
        f"At most {LATER_SECONDS} s later": later <= LATER_SECONDS,
        f"At most {WARM_RATIO}": ratio <= WARM_RATIO,
        f"Under {SIDECAR_MIB}": sidecar < SIDECAR_MIB,
    }
    in_time, is_quick, is_small = (page.verdict(*each) for each in verdicts.items())
    rows = [
        ["A bare pod runs after", _spread(bare)],
        ["A sandbox of the same image is ready after", f"{_spread(ours)}, {later:.1f} s later{in_time}"],
        ["One from the warm pool is ready after", f"{_spread(warm)}, {ratio:.2f} times the bare pod's time{is_quick}"],
        [f"The largest of {IDLE} idle sidecars", f"{sidecar:.1f} MiB{is_small}"],
    ]
    setting = f"Medians of {arguments.rounds} interleaved rounds, with the lowest and highest."
    return publish("cluster", arguments, ["What", "Measured"], rows + more, setting)


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


exit_with(main)
