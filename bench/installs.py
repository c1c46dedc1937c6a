"""Stockade as `pip install .` leaves it where there is a C compiler. The Makefile builds it."""

import os
from pathlib import Path

import lab
from bench.page import ROOT
from bench.processes import BenchError
from lab import ordinary_user


def as_root(ca_file: Path) -> lab.Stockade:
    return lab.Stockade(ca_file, env={"PYTHONPATH": _built("compiled")})


def without_root(ca_file: Path) -> lab.Stockade:
    """On Debian's Python. Each command becomes the user: this process has threads, and so cannot change back."""
    top, variables, cgroups = ordinary_user.furnish(_built("compiled-rootless"))
    entering = "".join(f"echo 0 >{each}/cgroup.procs\n" for each in cgroups)
    as_user = f"setpriv --reuid {ordinary_user.UID} --regid {ordinary_user.GID} --clear-groups"
    (program := top / "as-user").write_text(f'#!/bin/sh -e\n{entering}cd /\nexec {as_user} {top}/stockade "$@"\n')
    program.chmod(0o755)
    install = lab.Stockade(ca_file, variables, program)
    os.chown(install.home, ordinary_user.UID, ordinary_user.GID)
    return install


def _built(name: str) -> Path:
    if not (ROOT / "build" / name / ".done").exists():
        raise BenchError(f"Stockade is not compiled: run `make build/{name}/.done`")
    return ROOT / "build" / name
