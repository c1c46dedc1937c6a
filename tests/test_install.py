"""The package works as users install it: away from the checkout, with only its declared dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab.main_job import MainJob

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parent.parent
WHEELHOUSE = CHECKOUT / "build" / "wheelhouse"
INSTALLERS = CHECKOUT / "build" / "installers" / "bin"


def run(*argv, cwd=None, **variables):
    """With no compiler, as on many machines. `make test-compiled` covers the other case."""
    env = os.environ | {"CC": "false"} | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def pip(*args):
    run(sys.executable, "-m", "pip", "--isolated", *args, "--no-index", "--find-links", WHEELHOUSE)


def built_wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    [wheel] = folder.glob("stockade-*.whl")
    return wheel


def git_url(folder):
    """A repository of the files as they are now, so that changes not yet committed are tested too."""
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".git", ".venv*", ".*cache", "build"))
    identity = ["-c", "user.name=Lab", "-c", "user.email=lab@example.com", "-c", "commit.gpgsign=false"]
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *identity, "commit", "-m", "Snapshot", cwd=folder)
    return f"git+{folder.as_uri()}"


def with_pip(folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip(f"--python={folder}/bin/python", "install", "--no-compile", built_wheel(folder / "source"))


def with_pipx(folder):
    """From the folder, as the README has it."""
    places = {"PIPX_HOME": folder, "PIPX_BIN_DIR": folder / "bin", "PIPX_MAN_DIR": folder / "man"}
    offline = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": WHEELHOUSE, "PIP_NO_COMPILE": 0}  # Sic: 0 compiles nothing.
    run(INSTALLERS / "pipx", "install", "--backend", "pip", ".", cwd=CHECKOUT, **places, **offline)


def with_uv(folder):
    places = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin", "UV_CACHE_DIR": folder / "cache"}
    options = ["--no-config", "--no-index", "--find-links", WHEELHOUSE, "--python", sys.executable]
    run(INSTALLERS / "uv", "tool", "install", *options, git_url(folder / "source"), **places)


@pytest.mark.parametrize("install", [with_pip, with_pipx, with_uv])
def test_main_job_runs_when_installed_outside_the_checkout(install, internet, fresh_stockade, tmp_path):
    assert (WHEELHOUSE / ".done").exists(), "the lab cannot download anything: run `make wheelhouse` first"
    (workspace := tmp_path / "workspace").mkdir()
    install(folder := tmp_path / "installed")
    stockade = fresh_stockade(env={"PYTHONPATH": None}, program=folder / "bin" / "stockade")

    job = MainJob(internet, stockade, workspace)

    assert [promise for promise, kept in job.promises().items() if not kept] == [], job.results
    assert len(list(folder.glob("**/site-packages/stockade/linux/stockade.apparmor"))) == 1
    assert list(folder.glob("**/site-packages/stockade/**/*.so")) == []
