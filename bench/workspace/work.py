"""The same commands in a sandbox and in a twin of its folder on the host. Each is timed by its own shell."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import lab
from bench import page
from bench.processes import BenchError, output_of, settle
from bench.running import take_turns
from lab.box import Box

PACKAGES = (page.ROOT / "build/projects").resolve()
# Each with the times that it is repeated in one trial.
WORK = {
    "`git status`": ("git status", 10),
    "A run of 200 tests": (".venv/bin/python -m pytest -q tests", 1),
    "`npm ci`": ("cd web; npm ci --offline --no-audit --no-update-notifier", 1),
}
_TIMED = """
export PATH=/usr/bin:/bin LC_ALL=C.UTF-8; began=$EPOCHREALTIME
for _ in $(seq {times}); do ({command}) >/dev/null; done; echo $began $EPOCHREALTIME
"""


def compare(install: lab.Stockade, folder: Path, twin: Path, rounds: int) -> dict[str, dict[str, list[float]]]:
    """Seconds, for `host` and `inside`. The folder has a virtual environment; `npm ci` makes its own folder."""
    if not (PACKAGES / ".done").exists():
        raise BenchError("the projects' packages are missing; run `make bench-workspace`")
    for each in (folder, twin):
        output_of(["/usr/bin/python3", "-m", "venv", str(each / ".venv")])
        output_of([str(each / ".venv/bin/pip"), "install", "--no-index", "-f", str(PACKAGES / "wheels"), "pytest"])
        shutil.copytree(PACKAGES / "web", each / "web")
    with tempfile.TemporaryDirectory() as home, Box(install, "--workspace", folder, "--mount", PACKAGES) as box:

        def on_host(script: str) -> str:
            return output_of(["bash", "-ec", f"cd {twin}; {script}"], {"HOME": home})

        def inside(script: str) -> str:
            return str(install.ok("exec", box.name, "--", "bash", "-ec", script, timeout=300))

        def seconds(side: str, command: str, times: int) -> float:
            began, ended = sides[side](_TIMED.format(command=command, times=times)).split()
            return (float(ended) - float(began)) / times

        sides, results = {"host": on_host, "inside": inside}, {}
        for run in sides.values():
            run(f"cp -r {PACKAGES}/npm ~/.npm")
        for title, work in WORK.items():
            found = take_turns({side: partial(seconds, side, *work) for side in sides}, 1 + rounds, settle)
            results[title] = {side: each[1:] for side, each in found.items()}
        return results
