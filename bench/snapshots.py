"""What snapshots and forks cost in time and disk, beside a plain create. Exits with 1 if a target is missed."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import lab
from bench import page
from bench.processes import BenchError, output_of
from bench.running import exit_with, publish, take_turns
from lab import ordinary_user, sdk
from stockade import Sandbox

MIB = 2**20
FILES = 1024
WARM_UPS = 1
PAUSE_SECONDS = 0.25  # Before each trial, so that clean-up which one contender put off does not slow the next.


def milliseconds(make: Callable[[], Sandbox]) -> float:
    began = time.perf_counter()
    box = make()
    took = 1000 * (time.perf_counter() - began)
    box.delete()
    return took


def fork_of(box: Sandbox) -> Sandbox:
    return box.fork(keep=True)[0]


def end_of_chain(install: lab.Stockade, length: int) -> str:
    """Each snapshot is of a sandbox that was made from the one before, which is then deleted."""
    name = "full"
    for number in range(length):
        box = sdk.create(install, snapshot=name)
        sdk.output(box, f"echo {number} >>chain")
        name = box.snapshot()
        box.delete()
    if install.sh("cat chain", "--from", name).stdout.split() != [str(each) for each in range(length)]:
        raise BenchError("the end of the chain lacks some of its changes")
    return name


def disk_of_ten_forks(install: lab.Stockade, parent: Sandbox) -> float:
    """In MiB: new layers, and their own disks. Not the space that the host sets aside for any sandbox to write in."""

    def layers() -> int:
        return int(output_of(["du", "-sk", str(install.home / "snapshots")]).split()[0]) * 1024

    before, forks = layers(), parent.fork(10, keep=True)
    return float(layers() - before + sum(each.info()["usage"]["disk"] for each in forks)) / MIB


def compare(how: str, arguments: argparse.Namespace) -> list[list[str]]:
    with lab.Stockade() as install:
        source = sdk.create(install)
        sdk.output(source, f"head -c {arguments.mib}M /dev/urandom | split -b {arguments.mib * MIB // FILES}")
        began = time.perf_counter()
        source.snapshot("full")
        first = 1000 * (time.perf_counter() - began)
        child, last = fork_of(source), end_of_chain(install, arguments.chain)
        makers = {
            "A plain create": partial(sdk.create, install),
            "A create from the snapshot": partial(sdk.create, install, snapshot="full"),
            "A later fork of the sandbox": partial(fork_of, source),
            "A fork of a fork": partial(fork_of, child),
            f"A create from the last of {arguments.chain} snapshots": partial(sdk.create, install, snapshot=last),
        }
        trials = {title: partial(milliseconds, make) for title, make in makers.items()}
        times = take_turns(trials, WARM_UPS + arguments.rounds, partial(time.sleep, PAUSE_SECONDS))
        written = disk_of_ten_forks(install, source)
    (title, plain), *others = ((title, median(each[WARM_UPS:])) for title, each in times.items())

    def row(title: str, took: float, verdict: str = "") -> list[str]:
        return [title + how, f"{took:.0f} ms", f"{took / plain:.2f} times{verdict}"]

    small = page.verdict("under 100 MiB", written < 100)
    return [
        row(title, plain),
        row("The sandbox's first snapshot", first),
        *(row(title, took, page.verdict("at most 2", took <= 2 * plain)) for title, took in others),
        [f"The disk of ten later forks{how}", f"{written:.0f} MiB{small}", ""],
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.snapshots", description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--mib", type=int, default=1024, help="how much the sandbox holds")
    parser.add_argument("--chain", type=int, default=100, help="how many snapshots descend from one another")
    page.add_option(parser)
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.mib, arguments.chain) < 1:
        parser.error("each number must be at least 1")
    lab.enter()
    rows = compare("", arguments)
    ordinary_user.become()
    rows += compare(", without root", arguments)
    setting = f"{arguments.mib} MiB in {FILES} files. Medians of {arguments.rounds} interleaved rounds, from the SDK."
    return publish("snapshots", arguments, ["", "Takes", "Beside a plain create"], rows, setting)


exit_with(main)
