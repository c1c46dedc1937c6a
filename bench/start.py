"""How long a sandbox takes from start to exit, and a command in one that runs. Exits with 1 if a target is missed."""

import argparse
import compileall
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median, quantiles

import lab
import stockade
from bench import page
from bench.processes import BenchError, output_of
from lab import sdk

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
        subprocess.run(start, stdin=nowhere, stdout=nowhere, stderr=nowhere, check=True)
        try:
            yield lambda: output_of([*self._runc, "exec", name, "true"])
        finally:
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
    """Milliseconds. Each round begins with another contender, so that drift falls on all alike."""
    names = list(trials)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(-WARM_UPS, rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            trials[name]()
            if number >= 0:
                times[name].append(1000 * (time.perf_counter() - began))
    return times


def row(title: str, times: dict[str, list[float]], peer: str, share: float) -> tuple[list[str], bool]:
    cells = [
        "{1:.0f} ({0:.0f} to {2:.0f})".format(*quantiles(times[name])) if name in times else ""
        for name in ("runc", "srt", "stockade")
    ]
    ratio = median(times["stockade"]) / median(times[peer])
    verdict = page.verdict(f"{ratio:.2f} times {peer}, of at most {share:g}", ratio <= share)
    return [title, *cells, verdict], ratio <= share


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.start", description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    page.add_option(parser)
    arguments = parser.parse_args()
    if (rounds := arguments.rounds) < 2:
        parser.error("--rounds must be at least 2")
    lab.enter()
    compileall.compile_dir(Path(stockade.__file__).parent, quiet=1)  # As `pip install` does.
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), lab.Stockade() as install:
        runc = BareRunc(Path(name))
        run = ["run", "--rm", "--allow", HOST, "--", "true"]
        starts = measure({"stockade": lambda: install.ok(*run), "srt": srt(Path(name)), "runc": runc.run}, rounds)
        box = sdk.create(install, allow=[HOST])
        with runc.running() as runc_exec:
            commands = measure({"stockade": lambda: sdk.output(box, ["true"]), "runc": runc_exec}, rounds)
    rows, met = zip(
        row("A sandbox that runs `true`, from start to exit", starts, "srt", 0.5),
        row("`true` in a running sandbox, from the SDK", commands, "runc", 1),
        strict=True,
    )
    table = page.table(["Milliseconds", "runc", "srt", "Stockade", "Stockade's ratio, and its target"], rows)
    print(text := f"{table}\n\nMedians of {rounds} interleaved rounds, with the quartiles. {page.machine()}.")
    if arguments.write:
        page.write("start", text)
    return 0 if all(met) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, lab.LabError) as error:
        sys.exit(f"bench: {error}")
