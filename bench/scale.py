"""Many idle sandboxes, a halt among them, and what many short-lived ones leave behind."""

import argparse
import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
from bench import page
from bench.processes import BenchError, resident, settle
from bench.running import exit_with, publish
from stockade import Sandbox
from stockade.drivers.local.runtimes.cgroups import group_of

MIB = 1024 * 1024
MEMORY_EACH = 10 * MIB
HALT_SECONDS = 1.0
HALTS = 5
WARM_UP_CYCLES = 500  # Fills the thread pools, the database's page caches and the allocator's arenas.
DRIFT = 4 * MIB  # Resident memory wanders with those. Keeping each sandbox would cost many times this.
SPARE_DESCRIPTORS = 10  # The database's pool opens up to five connections, with two files each.
TIDYING_SECONDS = 5  # The platform frees an ended sandbox's memory a moment later.
AT_ONCE = 4
HOST = "api.example.com"


class Install:
    def __init__(self, stockade: lab.Stockade) -> None:
        self.stockade = stockade

    def create(self, _: int = 0) -> Sandbox:
        return Sandbox.create(secrets={f"TOKEN@{HOST}": "a-secret-value"}, ports=[8000], keep=True)

    def cycle(self, _: int) -> None:
        """A whole short life, with one intercepted request."""
        box = self.create()
        result = box.exec(f'curl -fsS -H "Authorization: Bearer $TOKEN" https://{HOST}/')
        box.delete()
        if result.stdout != b"ok\n":
            raise BenchError(f"a sandbox's request failed: {result}")

    def memory(self) -> dict[str, int]:
        status = self.stockade.json("server", "status")
        first = [pid for pid in _processes() if _read(f"/proc/{pid}/cmdline").startswith("/.stockade/init")]
        groups = {"server": [status["pid"]], "workers": status["workers"], "first processes": first}
        return {name: sum(map(resident, pids)) for name, pids in groups.items()}

    def holdings(self) -> dict[str, int]:
        time.sleep(TIDYING_SECONDS)
        settle()
        status, home = self.stockade.json("server", "status"), self.stockade.home
        pids = [status["pid"], *status["workers"]]
        threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
        # Loop devices and cgroups are the machine's, so only this install's are counted, with its spares'.
        backing_files = map(_read, Path("/sys/block").glob("loop*/loop/backing_file"))
        cgroups = (folder for folder, _, _ in os.walk("/sys/fs/cgroup"))
        return {
            "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
            "mounts": len(_read(f"/proc/{status['pid']}/mountinfo").splitlines()),
            "namespaces": len({os.readlink(thread / "ns" / kind) for thread in threads for kind in ("mnt", "net")}),
            "loop devices": sum(home.name in file for file in backing_files),
            "cgroups": sum(group_of(home) in folder for folder in cgroups),
            "processes": len(_processes()),
            "folders": sum(len(os.listdir(home / name)) for name in ("sandboxes", "runtime")),
            "memory, KiB": sum(self.memory().values()) // 1024,
        }


def idle(install: Install, count: int) -> list[list[str]]:
    install.cycle(0)
    settle()
    before, began = install.memory(), time.monotonic()
    boxes = _repeat(install.create, count)
    print(f"\n{count} idle sandboxes, made in {time.monotonic() - began:.1f} s, {AT_ONCE} at a time")
    time.sleep(2)
    after, views = install.memory(), install.stockade.json("sandbox", "list")
    if [view["state"] for view in views] != ["running"] * count:
        raise BenchError("not every sandbox is running")
    before["all"], after["all"] = sum(before.values()), sum(after.values())
    print(f"{'resident, MiB':18}{'before':>10}{'after':>10}{'for each':>10}")
    for name in before:
        growth = (after[name] - before[name]) / count
        print(f"{name:18}{before[name] / MIB:10.1f}{after[name] / MIB:10.1f}{growth / MIB:10.2f}")
    charged = sum(view["usage"]["memory"] for view in views) / count
    print(f"Charged to each sandbox's cgroup, kernel memory included: {charged / MIB:.2f} MiB")
    each = (after["all"] - before["all"]) / count
    small = _row(f"Memory for each of {count} idle sandboxes", f"{each / MIB:.2f} MiB", "Under 10", each < MEMORY_EACH)
    quick = halt(install, boxes)
    _repeat(lambda number: boxes[number].delete(), count)
    return [small, quick]


def halt(install: Install, boxes: list[Sandbox]) -> list[str]:
    """The command returns once every worker has cut its connections."""
    times = []
    for _ in range(HALTS):
        began = time.monotonic()
        install.stockade.ok("halt")
        times.append(time.monotonic() - began)
        during = boxes[-1].exec(["curl", "-fsS", f"https://{HOST}/"])
        install.stockade.ok("resume")
        if during.exit_code == 0 or boxes[-1].exec(["curl", "-fsS", f"https://{HOST}/"]).exit_code != 0:
            raise BenchError("a request passed during the halt, or none after it")
    print(f"\n`stockade halt`, from start to exit: {', '.join(f'{each:.2f}' for each in times)} s")
    return _row(
        f"`stockade halt` among them, the slowest of {HALTS}",
        f"{max(times):.2f} s",
        "Under 1",
        max(times) < HALT_SECONDS,
    )


def cycles(install: Install, count: int) -> list[list[str]]:
    _repeat(install.cycle, WARM_UP_CYCLES)
    looks, began = {0: install.holdings()}, time.monotonic()
    for done in sorted({max(count * quarter // 4, 1) for quarter in (1, 2, 3, 4)}):
        _repeat(install.cycle, done - max(looks))
        looks[done] = install.holdings()
    print(f"\n{count} cycles of create, request and delete in {time.monotonic() - began:.0f} s, after a warm-up")
    print(f"{'after cycle':18}" + "".join(f"{done:10}" for done in looks))
    for name in looks[0]:
        print(f"{name:18}" + "".join(f"{look[name]:10}" for look in looks.values()))
    allowed = {"descriptors": SPARE_DESCRIPTORS, "memory, KiB": DRIFT // 1024}
    grown = [name for name, first in looks[0].items() if looks[count][name] - first > allowed.get(name, 0)]
    changes = ", ".join(f"{name} {looks[count][name] - first:+,}" for name, first in looks[0].items())
    return [
        _row(f"Change after {count:,} cycles", changes, f"No leak; memory may drift by {DRIFT // MIB} MiB", not grown)
    ]


def _row(what: str, measured: str, target: str, met: bool) -> list[str]:
    return [what, measured + page.verdict(target, met)]


def _repeat(step: Callable[[int], object], count: int) -> list:
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return list(threads.map(step, range(count)))


def _processes() -> list[int]:
    """The lab's /proc shows its own processes alone."""
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _read(file: str | Path) -> str:
    with contextlib.suppress(OSError):  # It has gone meanwhile.
        return Path(file).read_text(errors="replace")
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.scale", description="Exits with 1 if a target is missed.")
    parser.add_argument("--sandboxes", type=int, default=200, help="idle at once; 0 leaves that part out")
    parser.add_argument("--cycles", type=int, default=1000, help="0 leaves that part out")
    page.add_option(parser)
    arguments = parser.parse_args()
    lab.enter()
    rows = []
    with lab.Internet() as internet:
        # An install for each, or the memory that the first part freed would hide a leak in the second.
        for part, count in ((idle, arguments.sandboxes), (cycles, arguments.cycles)):
            if count > 0:
                with lab.Stockade(internet.ca_file) as stockade:
                    os.environ.update(stockade.env)
                    rows += part(Install(stockade), count)
    return publish("scale", arguments, ["What", "Measured"], rows)


exit_with(main)
