"""How much longer real work takes in a sandbox than with none. Exits with 1 if a target is missed."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import lab
from bench import installs, page
from bench.origin import HOST, Origin
from bench.processes import output_of, settle
from bench.real_work.origins import EVENTS, FILES, serving
from bench.running import exit_with, publish, take_turns
from lab.box import Box

TARGET = 1.1
_CURL = 'curl --silent --show-error --fail --header "Authorization: Bearer $TOKEN"'
# What comes before the clock starts, and the work. Nothing is cached from one trial to the next.
WORK = {
    "`pip install`": (
        "",
        f"pip install --no-cache-dir --disable-pip-version-check --target packages fastapi uvicorn cryptography "
        f"--index-url https://x:$TOKEN@{FILES}/files/wheels/",
    ),
    "`npm ci`": (
        f"{_CURL} --remote-name-all 'https://{FILES}/files/npm/package{{,-lock}}.json'; "
        f'echo "//{FILES}/:_authToken=$TOKEN" >.npmrc',
        "npm ci --cache cache --no-audit --no-update-notifier",
    ),
    "`git clone`": ("", f'git -c http.extraHeader="Authorization: Bearer $TOKEN" clone https://{HOST}/project.git'),
    "A streamed model reply": (
        "",
        f"""{_CURL} --no-buffer --json '{{"model": "m", "stream": true}}' https://{HOST}/v1/messages >reply; """
        f"test $(grep -c ^data: reply) = {EVENTS}",
    ),
}
_TIMED = """
export PATH=/usr/bin:/bin LC_ALL=C.UTF-8 PIP_CONFIG_FILE=/dev/null
folder=$(mktemp -d -p ~); trap 'rm -rf $folder' EXIT; cd $folder
{before}
began=$EPOCHREALTIME; {{ {work}; }} >&2; echo $began $EPOCHREALTIME
"""

Run = Callable[[str], str]


def seconds(run: Run, before: str, work: str) -> float:
    began, ended = run(_TIMED.format(before=before, work=work)).split()
    return float(ended) - float(began)


def compare(how: str, install: lab.Stockade, origin: Origin, roots: Path, rounds: int) -> list[list[str]]:
    with (
        install,
        Box(install, "--secret", f"TOKEN@{HOST}", env={"TOKEN": origin.token}) as box,
        tempfile.TemporaryDirectory() as home,
    ):
        trusting = dict.fromkeys(("PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE"), str(roots))
        env = {"HOME": home, "TOKEN": origin.token, "npm_config_cafile": str(roots), **trusting}
        sides: dict[str, Run] = {
            "outside": lambda script: output_of(["/bin/bash", "-ec", script], env),
            "inside": lambda script: install.ok("exec", box.name, "--", "bash", "-ec", script, timeout=300),
        }
        rows = []
        for title, work in WORK.items():
            print(f"{title}{how}...", file=sys.stderr)
            times = take_turns({side: partial(seconds, run, *work) for side, run in sides.items()}, 1 + rounds, settle)
            outside, inside = (times[side][1:] for side in sides)
            ratio = median(inside) / median(outside)
            verdict = f"{ratio:.2f}" + page.verdict(f"at most {TARGET}", ratio <= TARGET)
            rows.append([title + how, _spread(outside), _spread(inside), verdict])
        return rows


def _spread(times: list[float]) -> str:
    return f"{median(times):.2f} ({min(times):.2f} to {max(times):.2f})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.real_work", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    page.add_option(parser)
    arguments = parser.parse_args()
    if (rounds := arguments.rounds) < 1:
        parser.error("--rounds must be at least 1")
    lab.enter()
    with lab.Internet() as internet, tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        (folder := Path(name)).chmod(0o755)
        # The machine's roots too, as in a sandbox: a client takes a while to load them.
        roots = folder / "roots.pem"
        roots.write_text(Path("/etc/ssl/certs/ca-certificates.crt").read_text() + internet.ca_file.read_text())
        origin = stack.enter_context(serving(internet, folder))
        rows = compare("", installs.as_root(origin.ca_file), origin, roots, rounds)
        rows += compare(", without root", installs.without_root(origin.ca_file), origin, roots, rounds)
    setting = f"Medians of {rounds} interleaved rounds, with the lowest and highest."
    return publish("real-work", arguments, ["Seconds", "No sandbox", "In a sandbox", "Ratio"], rows, setting)


exit_with(main)
