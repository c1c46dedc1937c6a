"""Real evaluations on Inspect's mock model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import SandboxEnvironmentSpec

from lab import images
from stockade import Sandbox
from stockade.integrations.inspect_ai import StockadeConfig

EXAMPLE = Path(__file__).parents[3] / "examples/inspect"
MOCK = "mockllm/model"


@pytest.fixture
def evaluate(tmp_path):
    """Runs a task on a model that makes these tool calls in each sample, and returns the log."""

    def run(task, *calls, **options):
        def answer(messages, *_):
            turn = sum(each.role == "tool" for each in messages)
            done = turn == len(calls)
            said = ModelOutput.from_content(MOCK, "Done.") if done else ModelOutput.for_tool_call(MOCK, *calls[turn])
            said.usage = ModelUsage()  # Or the mock would fetch a tokenizer.
            return said

        model = get_model(MOCK, custom_outputs=answer)
        [log] = inspect_ai.eval(task, model=model, log_dir=str(tmp_path / "logs"), display="none", **options)
        assert Sandbox.list({"inspect-task": log.eval.task}) == []
        return log

    return run


def task_with(config):
    solver = [use_tools(bash(), text_editor()), generate()]
    return Task([Sample("Work.")], solver=solver, sandbox=SandboxEnvironmentSpec("stockade", config), name="own")


def shell(script):
    return "bash", {"command": script}


def results(log):
    assert log.status == "success", log.error.traceback
    return [str(each.error or each.text) for each in log.samples[0].messages if each.role == "tool"]


def test_the_example_scores_each_sample_in_a_sandbox_made_from_the_file_beside_it(evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "tasks/example").parent)
    log = evaluate(
        "example/count_lines.py",
        shell("wc -l <data.txt >>answer.txt"),
        shell("curl -sS https://api.example.com/"),
        shell("curl -sS https://other.example.com/"),
        shell("head -c 600M /dev/zero | tail >/dev/null; echo ${PIPESTATUS[1]}"),
    )
    _, allowed, denied, over_the_memory = results(log)
    assert [each.scores["answer_file"].answer for each in log.samples] == ["3", "40"]
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert (allowed, "Could not resolve host" in denied, over_the_memory.split()[-1]) == ("ok\n", True, "137")
    logged = [each.message.message for each in log.samples[0].events if each.event == "logger"]
    assert any("--allow other.example.com" in each for each in logged)


def test_a_config_sets_image_and_limits_and_survives_the_log(evaluate, tmp_path):
    image = images.write_layout(tmp_path / "image", images.busybox_layer(), images.layer({"mark": "own image"}))
    config = StockadeConfig(image=image, disk="32Mi", env={"WORD": "set"})

    async def look(state, _):
        box = inspect_ai.util.sandbox()
        state.metadata["seen"] = (await box.exec(["sh", "-c", "cat /mark; echo , $WORD"], user="sandbox")).stdout
        state.metadata["disk"] = Sandbox.list({"inspect-task": "own"})[0].info()["limits"]["disk"]
        state.metadata["absent"] = (await box.exec(["absent"])).returncode
        return state

    log = evaluate(task_with(config), solver=inspect_ai.solver.solver(lambda: look)())
    assert results(log) == []
    assert log.samples[0].metadata == {"seen": "own image, set\n", "disk": 32 << 20, "absent": 127}
    assert read_eval_log(log.location).eval.sandbox.config == config


def test_a_policy_and_a_secret_hold_and_the_secret_stays_out_of_the_log(evaluate, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-real-token")
    policy = {"rules": [{"allow": "api.example.com", "http": [{"allow": "GET /"}]}]}
    call = 'curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/'
    config = StockadeConfig(policy=policy, secrets=["TOKEN@api.example.com"])
    log = evaluate(task_with(config), shell(call), shell(f"{call} -X POST -o /dev/null -w '%{{http_code}}'; env"))
    allowed, denied = results(log)
    assert (allowed, denied[:3], "TOKEN=" in denied) == ("ok\n", "403", True)
    assert "the-real-token" not in log.model_dump_json()
    records = map(json.loads, subprocess.check_output(["stockade", "audit", "--json"]).splitlines())
    assert ["TOKEN"] in [each.get("credentials") for each in records]


def test_the_tools_that_inspect_brings_into_a_sandbox_work(evaluate):
    create = "text_editor", {"command": "create", "path": "/workspace/made.txt", "file_text": "by the editor"}
    assert results(evaluate(task_with(None), create, shell("cat made.txt")))[1] == "by the editor"


def test_a_models_mistakes_do_not_end_its_sample(evaluate):
    flood, too_long, after = results(
        evaluate(task_with(None), shell("head -c 11M /dev/zero | tr '\\0' x"), shell("#" * 200_000), shell("echo on"))
    )
    assert ("limit" in flood, "put it in a file" in too_long, after) == (True, True, "on\n")


@pytest.mark.parametrize(
    ("config", "said"),
    [(StockadeConfig(memory="lots"), "--memory"), (StockadeConfig(secrets=["UNSET@api.example.com"]), "not set")],
)
def test_a_wrong_config_fails_the_evaluation_with_its_cause(evaluate, config, said):
    log = evaluate(task_with(config))
    assert (log.status, said in log.error.message) == ("error", True)


def test_a_secrets_value_is_refused_without_being_shown():
    with pytest.raises(ValueError, match="secrets") as refusal:
        StockadeConfig(secrets={"TOKEN@api.example.com": "the-real-token"})
    assert "the-real-token" not in str(refusal.value)


def test_inspect_finds_the_type_with_no_import():
    find = "from inspect_ai.util._sandbox.registry import registry_find_sandboxenv as f; print(f('stockade').__name__)"
    assert subprocess.check_output([sys.executable, "-c", find], text=True) == "StockadeEnvironment\n"
