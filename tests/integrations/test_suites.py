"""Runs the files in suites/, and holds each to its count: a suite that skips or shrinks fails here."""

import contextlib
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SUITES = Path(__file__).with_name("suites")
# For each run, its files with the outcomes of their tests. LangChain's are 85, and one that none was overridden.
RUNS = {
    "deepagents": {"deepagents_standard": {"passed": 79, "xfail": 7}, "deepagents_own": {"passed": 10}},
    "inspect": {"inspect_self_check": {"passed": 47, "xfail": 3}, "inspect_own": {"passed": 9}},
    "mcp": {"mcp_own": {"passed": 10}},
    "openai-agents": {"openai_agents_own": {"passed": 22}},
    "pydantic-ai": {"pydantic_ai_standard": {"passed": 48}, "pydantic_ai_own": {"passed": 12}},
}


@pytest.fixture(scope="module")
def started(request, framework_env, tmp_path_factory):
    """A pytest for each chosen run. They go side by side, since much of their time is spent waiting."""
    with contextlib.ExitStack() as stack:

        def start(run):
            folder = tmp_path_factory.mktemp(run)
            argv = [sys.executable, "-m", "pytest", *(SUITES / f"{name}.py" for name in RUNS[run])]
            argv += ["--junitxml", folder / "report.xml", "--basetemp", folder / "tmp"]
            log = stack.enter_context((folder / "log").open("w"))
            process = stack.enter_context(subprocess.Popen(argv, env=framework_env, cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process, folder

        chosen = [each.callspec.params["run"] for each in request.session.items if each.path == request.path]
        yield {run: start(run) for run in chosen}


def outcome(case):
    if (skipped := case.find("skipped")) is not None:
        return skipped.get("type").removeprefix("pytest.")
    return "passed" if case.find("failure") is None and case.find("error") is None else "failed"


@pytest.mark.parametrize("run", RUNS)
def test_every_test_of_the_suite_runs_and_passes(started, run):
    process, folder = started[run]
    assert process.wait() == 0, (folder / "log").read_text()

    found = {}
    for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
        found.setdefault(case.get("classname").partition(".")[0], Counter())[outcome(case)] += 1
    assert found == RUNS[run]
