"""Stockade as `pip install .` leaves it where there is a C compiler. The Makefile builds it."""

import contextlib
import os
from pathlib import Path

import lab
from bench.page import ROOT
from bench.processes import BenchError
from lab import ordinary_user


def as_root(ca_file: Path) -> lab.Stockade:
    return lab.Stockade(ca_file, env={"PYTHONPATH": _built("compiled")})


def without_root(ca_file: Path, stack: contextlib.ExitStack) -> lab.Stockade:
    """On Debian's Python. This process goes on as that user, until `stack` is unwound to here."""
    stack.callback(os.setresuid, 0, 0, 0)
    ordinary_user.become(_built("compiled-rootless"))
    return lab.Stockade(ca_file)


def _built(name: str) -> Path:
    if not (ROOT / "build" / name / ".done").exists():
        raise BenchError(f"Stockade is not compiled: run `make build/{name}/.done`")
    return ROOT / "build" / name
