"""The frameworks lie apart, in build/, and run in child processes: they are slow to import, and bring plugins."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from integrations.scripted_model import ScriptedModel

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def built():
    """Only slow tests use it, since `make test-quick` installs none of this."""
    assert (CHECKOUT / "build/frameworks/.done").exists(), "run `make frameworks`"
    return CHECKOUT / "build"


@pytest.fixture(scope="session")
def framework_env(stockade, built, tmp_path_factory):
    """For a process that has the frameworks, and reaches the shared install."""
    stockade.ok("sandbox", "list")  # So that no such process is the one to start the server.
    return {
        **stockade.env,
        "PYTHONPATH": f"{built / 'frameworks'}:{CHECKOUT / 'tests'}",
        "HOME": str(tmp_path_factory.mktemp("home")),
    }


@pytest.fixture
def python(framework_env, tmp_path):
    """Runs Python with the frameworks, in the test's folder, and returns what it prints. It must succeed."""

    def run(*argv, **variables):
        env = framework_env | variables
        result = subprocess.run([sys.executable, *argv], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def model(internet):
    """`model(host, *calls)` serves a model's API under that name in the lab, until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *script: stack.enter_context(contextlib.closing(ScriptedModel(internet, *script)))
