"""The package works as users install it: away from the checkout, with only its declared dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab.main_job import MainJob

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parent.parent
WHEELHOUSE = CHECKOUT / "build" / "wheelhouse"


def run(*argv, cwd=None):
    result = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def pip(python, command, *args):
    assert (WHEELHOUSE / ".done").exists(), "the lab cannot download anything: run `make wheelhouse` first"
    run(python, "-m", "pip", "--isolated", command, "--no-index", "--find-links", WHEELHOUSE, *args)


def built_wheel(folder):
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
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


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_main_job_runs_when_installed_outside_the_checkout(source, internet, fresh_stockade, tmp_path):
    venv, workspace = tmp_path / "venv", tmp_path / "workspace"
    workspace.mkdir()
    run(sys.executable, "-m", "venv", venv)
    pip(venv / "bin" / "python", "install", source(tmp_path / "source"))
    stockade = fresh_stockade(env={"PYTHONPATH": None}, program=venv / "bin" / "stockade")

    job = MainJob(internet, stockade, workspace)

    assert [promise for promise, kept in job.promises().items() if not kept] == [], job.results
