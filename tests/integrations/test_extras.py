"""Without a framework, its adapter says what to install."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

HERE = Path(__file__).parent
EXTRAS = {  # Each with the framework's module, and the adapter's.
    "deepagents": ("deepagents", "deepagents"),
    "inspect": ("inspect_ai", "inspect_ai"),
    "mcp": ("mcp", "mcp"),
    "openai-agents": ("agents", "openai_agents"),
    "pydantic-ai": ("pydantic_ai", "pydantic_ai"),
}


def without(module, script):
    argv = [sys.executable, "-c", f"import sys; sys.modules['{module}'] = None; {script}"]
    return subprocess.run(argv, input="", capture_output=True, text=True)


@pytest.mark.parametrize("extra", EXTRAS)
def test_importing_an_adapter_names_its_extra(extra):
    module, adapter = EXTRAS[extra]
    assert f"pip install 'stockade[{extra}]'" in without(module, f"import stockade.integrations.{adapter}").stderr


def test_the_mcp_command_names_its_extra_in_one_line():
    result = without("mcp", "sys.argv[1:] = ['mcp']; from stockade.cli.main import main; sys.exit(main())")
    [line] = result.stderr.splitlines()
    assert (result.returncode, line.endswith("pip install 'stockade[mcp]'")) == (1, True)


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_version_that_is_tested_is_one_that_the_extra_allows(extra):
    pins = dict(line.split("==") for line in (HERE / "requirements.txt").read_text().splitlines()[1:])
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    [wanted] = map(Requirement, project["optional-dependencies"][extra])
    assert pins[wanted.name] in wanted.specifier
