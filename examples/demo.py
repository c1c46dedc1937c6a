"""Runs the README's first example on a checkout with a `.env`, against a mock internet, and shows what each side saw.

Start it with `make demo`. It runs in the lab, which has no uplink, on a throw-away install.
"""

import sys
import tempfile

import lab
from lab.main_job import MainJob, steps


def show(title: str, text: str) -> None:
    print(f"\n== {title}\n{text.rstrip()}", flush=True)


def describe(request: lab.Request) -> str:
    authorization = request.header("Authorization")
    return f"{request.method} {request.host}{request.target}   Authorization: {authorization}"


def main() -> int:
    lab.enter()
    with (
        lab.Internet() as internet,
        tempfile.TemporaryDirectory(prefix="workspace-") as workspace,
        lab.Stockade(internet.ca_file) as stockade,
    ):
        job = MainJob(internet, stockade, workspace)
        show("The checkout's .env", job.env_file)
        for step, (name, result) in zip(steps(), job.results.items(), strict=True):
            show(step, result.stdout + result.stderr)
            print(f"[exit status {result.returncode}; in the folder: {' '.join(sorted(job.files_after[name]))}]")
        show("What the origins received", "\n".join(map(describe, internet.requests)))
        show("What the resolver was asked for", "\n".join(sorted(internet.resolver.names)))
        promises = job.promises()
    show("Checks", "\n".join(f"{'ok' if kept else 'FAILED':8}{text}" for text, kept in promises.items()))
    return 0 if all(promises.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
