"""How long a sandbox takes from start to exit, and a command in one that runs. Exits with 1 if a target is missed."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import lab
from bench import page
from bench.processes import BenchError, output_of
from bench.running import exit_with, publish, take_turns
from lab import ordinary_user, sdk

HOST = "api.example.com"
SRT = Path(__file__).parent.parent / "build/srt/node_modules/.bin/srt"
WARM_UPS = 3
PAUSE_SECONDS = 0.25  # Before each trial, so that clean-up which one contender put off does not slow the next.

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


def measure(trials: dict[str, Trial], rounds: int) -> dict[str, list[float]]:
    def milliseconds(name: str) -> float:
        with contextlib.nullcontext() if name == "stockade" else ordinary_user.as_root():
            began = time.perf_counter()
            trials[name]()
            return 1000 * (time.perf_counter() - began)

    timed = {name: partial(milliseconds, name) for name in trials}
    times = take_turns(timed, WARM_UPS + rounds, partial(time.sleep, PAUSE_SECONDS))
    return {name: each[WARM_UPS:] for name, each in times.items()}


def row(title: str, times: dict[str, list[float]], peer: str, share: float) -> list[str]:
    cells = [
        "{1:.0f} ({0:.0f} to {2:.0f})".format(*quantiles(times[name])) if name in times else ""
        for name in ("runc", "srt", "stockade")
    ]
    ratio = median(times["stockade"]) / median(times[peer])
    verdict = f"{ratio:.2f} times {peer}" + page.verdict(f"at most {share:g}", ratio <= share)
    return [title, *cells, verdict]


def compare(how: str, runc: BareRunc, srt: Trial, rounds: int) -> list[list[str]]:
    with lab.Stockade() as install:
        run = partial(install.ok, "run", "--rm", "--allow", HOST, "--", "true")
        starts = measure({"stockade": run, "srt": srt, "runc": runc.run}, rounds)
        box = sdk.create(install, allow=[HOST])
        with runc.running() as runc_exec:
            commands = measure({"stockade": lambda: sdk.output(box, ["true"]), "runc": runc_exec}, rounds)
    return [
        row(f"A sandbox that runs `true`, from start to exit{how}", starts, "srt", 0.5),
        row(f"`true` in a running sandbox, from the SDK{how}", commands, "runc", 1),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.start", description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    page.add_option(parser)
    arguments = parser.parse_args()
    if (rounds := arguments.rounds) < 2:
        parser.error("--rounds must be at least 2")
    lab.enter()
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        runc, peer = BareRunc(Path(name)), srt(Path(name))
        rows = compare("", runc, peer, rounds)
        ordinary_user.become()
        rows += compare(", without root", runc, peer, rounds)
    heads = ["Milliseconds", "runc", "srt", "Stockade", "Stockade's ratio"]
    return publish("start", arguments, heads, rows, f"Medians of {rounds} interleaved rounds, with the quartiles.")


exit_with(main)
