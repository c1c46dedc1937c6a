"""How long a sandbox takes from start to exit, and a command in one that runs. Exits with 1 if a target is missed."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import lab
from bench import page
from bench.processes import BenchError, output_of, settle
from bench.running import exit_with, publish, take_turns
from lab import ordinary_user, sdk
from stockade import Sandbox

HOST = "api.example.com"
SRT = Path(__file__).parent.parent / "build/srt/node_modules/.bin/srt"
WARM_UPS = 3
BURST = 100
PEERS = ("runc", "srt")
PAUSE_SECONDS = 0.05  # Before each command, so that clean-up which one contender put off does not slow the next.

Trial = Callable[[], object]


class BareRunc:
    """The configuration that `runc spec` writes, on a root that holds busybox. It has no seccomp filter."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._runc = folder, ["runc", "--root", str(folder / "state")]
        (programs := folder / "root/bin").mkdir(parents=True)
        for name in ("true", "sleep"):
            shutil.copy(shutil.which("busybox") or "busybox", programs / name)
        self._once, self._waiting = self._bundle("true"), self._bundle("sleep", "86400")

    def run(self) -> None:
        output_of([*self._runc, "run", "--bundle", self._once, f"bench-{os.urandom(4).hex()}"])

    @contextlib.contextmanager
    def running(self) -> Iterator[Trial]:
        name, nowhere = f"bench-{os.urandom(4).hex()}", subprocess.DEVNULL
        start = [*self._runc, "run", "--detach", "--bundle", self._waiting, name]
        with ordinary_user.as_root():
            subprocess.run(start, stdin=nowhere, stdout=nowhere, stderr=nowhere, check=True)
        try:
            yield lambda: output_of([*self._runc, "exec", name, "true"])
        finally:
            with ordinary_user.as_root():
                output_of([*self._runc, "delete", "--force", name])

    def _bundle(self, *argv: str) -> str:
        (bundle := self._folder / argv[0]).mkdir()
        output_of(["runc", "spec", "--bundle", str(bundle)])
        config = json.loads((bundle / "config.json").read_text())
        config["process"] |= {"args": argv, "terminal": False}
        config["root"]["path"] = str(self._folder / "root")
        (bundle / "config.json").write_text(json.dumps(config))
        return str(bundle)


def srt(folder: Path) -> Trial:
    if not SRT.exists():
        raise BenchError("srt is not installed; run `make bench-start`")
    settings = {
        "network": {"allowedDomains": [HOST], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    }
    (file := folder / "srt.json").write_text(json.dumps(settings))
    return lambda: output_of([str(SRT), "--settings", str(file), "true"])


def measure(trials: dict[str, Trial], rounds: int, before: Trial, warm_ups: int = WARM_UPS) -> dict[str, list[float]]:
    def milliseconds(name: str) -> float:
        with ordinary_user.as_root() if name in PEERS else contextlib.nullcontext():
            began = time.perf_counter()
            trials[name]()
            return 1000 * (time.perf_counter() - began)

    times = take_turns({name: partial(milliseconds, name) for name in trials}, warm_ups + rounds, before)
    return {name: each[warm_ups:] for name, each in times.items()}


def row(title: str, ours: list[float], runc: list[float], most: float, srt: list[float] | None = None) -> list[str]:
    def cell(times: list[float]) -> str:
        low, middle, high = quantiles(times, method="inclusive")
        places = int(middle < 20)
        return f"{middle:.{places}f} ({low:.{places}f} to {high:.{places}f})"

    ratio = median(ours) / median(runc)
    verdict = f"{ratio:.2f}" + page.verdict(f"at most {most:g}", ratio <= most)
    return [title, cell(runc), cell(srt) if srt else "", cell(ours), verdict]


def at_once(trial: Trial, count: int = BURST) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(lambda _: trial(), range(count)))


class FromTheSdk:
    """Creates a sandbox, and gets the result of `true`. It is deleted before the next trial."""

    def __init__(self) -> None:
        self._made: list[Sandbox] = []

    def run(self) -> None:
        self._made.append(box := Sandbox.create(allow=[HOST]))
        sdk.output(box, ["true"])

    def tidy(self) -> None:
        """Also waits for the next spare, so that no trial is timed while one is being built."""
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(Sandbox.delete, self._made))
        self._made.clear()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()  # A lease's. The C library aborts if a thread cannot follow us to root.
        settle()


def compare(how: str, runc: BareRunc, srt: Trial, rounds: int, bursts: int) -> list[list[str]]:
    with lab.Stockade() as install, sdk.pointed_at(install):
        install.ok("sandbox", "list")  # The SDK would keep a thread for a server that it started.
        ours = FromTheSdk()
        argv = [str(install.program), "run", "--rm", "--allow", HOST, "--", "true"]
        trials = {"sdk": ours.run, "runc": runc.run, "command": lambda: output_of(argv), "srt": srt}
        starts = measure(trials, rounds, ours.tidy)
        ours.tidy()
        box = sdk.create(install, allow=[HOST])
        with runc.running() as runc_exec:
            ours.tidy()
            trials = {"sdk": lambda: sdk.output(box, ["true"]), "runc": runc_exec}
            commands = measure(trials, 2 * rounds, partial(time.sleep, PAUSE_SECONDS))
        many = measure({"sdk": partial(at_once, ours.run), "runc": partial(at_once, runc.run)}, bursts, ours.tidy, 0)
        ours.tidy()
    return [
        row(f"SDK: create, run `true`, get the result{how}", starts["sdk"], starts["runc"], 1),
        row(f"The same, {BURST} at once{how}", many["sdk"], many["runc"], 2.5),
        row(f"SDK: `true` in a running sandbox{how}", commands["sdk"], commands["runc"], 0.2),
        row(f"`stockade run --rm -- true`{how}", starts["command"], starts["runc"], 2.5, starts["srt"]),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.start", description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--bursts", type=int, default=2)
    page.add_option(parser)
    arguments = parser.parse_args()
    if (rounds := arguments.rounds) < 2 or (bursts := arguments.bursts) < 2:
        parser.error("--rounds and --bursts must each be at least 2")
    lab.enter()
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        runc, peer = BareRunc(Path(name)), srt(Path(name))
        rows = compare("", runc, peer, rounds, bursts)
        ordinary_user.become()
        rows += compare(", without root", runc, peer, rounds, bursts)
    heads = ["Milliseconds", "runc", "srt", "Stockade", "Times runc"]
    setting = (
        f"Medians of {rounds} interleaved rounds ({2 * rounds} of `exec`, {bursts} of bursts), with the quartiles."
    )
    return publish("start", arguments, heads, rows, setting)


exit_with(main)
