"""What snapshots and forks cost in time and disk, beside a plain create. Exits with 1 if a target is missed."""

import argparse
import contextlib
import secrets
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
FIRST_ROUNDS = 5  # Each fills a new sandbox.
PAUSE_SECONDS = 0.25  # Before each trial, so that clean-up which one contender put off does not slow the next.


def plain_create(install: lab.Stockade) -> Sandbox:
    """With a name, for which no spare serves."""
    return sdk.create(install, name=f"plain-{secrets.token_hex(4)}")


def milliseconds(make: Callable[[], Sandbox]) -> float:
    began = time.perf_counter()
    box = make()
    took = 1000 * (time.perf_counter() - began)
    box.delete()
    return took


def fork_of(box: Sandbox) -> Sandbox:
    return box.fork(keep=True)[0]


def filled(install: lab.Stockade, mib: int) -> Sandbox:
    box = sdk.create(install)
    sdk.output(box, f"head -c {mib}M /dev/urandom | split -b {mib * MIB // FILES}")
    return box


def first_fork(install: lab.Stockade, mib: int) -> float:
    with contextlib.ExitStack() as stack:
        stack.callback((source := filled(install, mib)).delete)
        return milliseconds(partial(fork_of, source))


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
    written = float(layers() - before + sum(each.info()["usage"]["disk"] for each in forks)) / MIB
    for each in forks:
        each.delete()
    return written


def compare(how: str, arguments: argparse.Namespace) -> list[list[str]]:
    with lab.Stockade() as install:
        settle = partial(time.sleep, PAUSE_SECONDS)
        pair = {
            "plain": partial(milliseconds, partial(plain_create, install)),
            "first": partial(first_fork, install, arguments.mib),
        }
        firsts = take_turns(pair, WARM_UPS + min(arguments.rounds, FIRST_ROUNDS), settle)
        source = filled(install, arguments.mib)
        written_at_first = disk_of_ten_forks(install, source)
        source.snapshot("full")
        child, last = fork_of(source), end_of_chain(install, arguments.chain)
        makers = {
            "A plain create": partial(plain_create, install),
            "A create from the snapshot": partial(sdk.create, install, snapshot="full"),
            "A later fork of the sandbox": partial(fork_of, source),
            "A fork of a fork": partial(fork_of, child),
            f"A create from the last of {arguments.chain} snapshots": partial(sdk.create, install, snapshot=last),
        }
        trials = {title: partial(milliseconds, make) for title, make in makers.items()}
        times = take_turns(trials, WARM_UPS + arguments.rounds, settle)
        written = disk_of_ten_forks(install, source)
    (title, plain), *others = ((title, median(each[WARM_UPS:])) for title, each in times.items())

    beside_first, first = (median(firsts[each][WARM_UPS:]) for each in pair)

    def row(title: str, took: float, beside: float) -> list[str]:
        verdict = page.verdict("at most 2", took <= 2 * beside)
        return [title + how, f"{took:.0f} ms", f"{took / beside:.2f} times{verdict}"]

    def disk_row(which: str, mib: float) -> list[str]:
        return [f"The disk of ten {which} forks{how}", f"{mib:.0f} MiB{page.verdict('under 100 MiB', mib < 100)}", ""]

    return [
        [title + how, f"{plain:.0f} ms", "1.00 times"],
        row("A sandbox's first fork", first, beside_first),
        *(row(title, took, plain) for title, took in others),
        disk_row("first", written_at_first),
        disk_row("later", written),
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
    setting += f" A first fork has {min(arguments.rounds, FIRST_ROUNDS)}, with plain creates of their own."
    return publish("snapshots", arguments, ["", "Takes", "Beside a plain create"], rows, setting)


exit_with(main)
