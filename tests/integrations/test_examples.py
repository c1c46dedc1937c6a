"""Every example runs, as its own text says to run it."""

from pathlib import Path

import pytest

from integrations.scripted_model import DONE

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"


def test_each_example_is_named_by_a_test():
    tests = "".join(each.read_text() for each in HERE.rglob("*.py"))
    names = [each.name for each in EXAMPLES.iterdir() if not each.name.startswith((".", "__"))]
    assert [name for name in names if f'EXAMPLES / "{name}' not in tests and f"examples/{name}" not in tests] == []


@pytest.mark.slow
def test_the_deep_agent_works_through_the_sandbox(python, internet, model, tmp_path):
    mock = model(
        "models.example.com",
        ("write_file", {"file_path": "/workspace/job.sh", "content": "id -un >user; curl -sS $1"}),
        ("execute", {"command": "sh job.sh https://api.example.com/"}),
        ("execute", {"command": "sh job.sh https://other.example.com/"}),
    )
    variables = {"ANTHROPIC_BASE_URL": f"https://{mock.name}", "ANTHROPIC_API_KEY": "made-up"}

    said = python(EXAMPLES / "deep_agent.py", "anthropic:mock", "Work", SSL_CERT_FILE=internet.ca_file, **variables)

    assert (said, (tmp_path / "user").read_text()) == (f"{DONE}\n", "sandbox\n")
    assert [each.host for each in internet.requests] == ["api.example.com"]
    assert "Denied by the sandbox: other.example.com" in mock.results[2]


@pytest.mark.slow
def test_the_pydantic_agent_works_through_the_sandbox(python, internet, model, tmp_path):
    mock = model(
        "models.example.com",
        ("write_file", {"path": "job.sh", "content": "id -un >user; curl -sS $1"}),
        ("shell", {"command": "sh job.sh https://api.example.com/"}),
        ("shell", {"command": "sh job.sh https://other.example.com/"}),
    )
    variables = {"ANTHROPIC_BASE_URL": f"https://{mock.name}", "ANTHROPIC_API_KEY": "made-up"}

    said = python(EXAMPLES / "pydantic_agent.py", "anthropic:mock", "Work", SSL_CERT_FILE=internet.ca_file, **variables)

    assert (said, (tmp_path / "user").read_text()) == (f"{DONE}\n", "sandbox\n")
    assert [each.host for each in internet.requests] == ["api.example.com"]
    assert "Denied by the sandbox: other.example.com" in mock.results[2]


@pytest.mark.slow
def test_the_openai_agent_works_through_the_sandbox(python, internet, model, tmp_path):
    mock = model(
        "models.example.com",
        ("apply_patch", "*** Begin Patch\n*** Add File: job.sh\n+id -un >user; curl -sS $1\n*** End Patch\n"),
        ("exec_command", {"cmd": "sh job.sh https://api.example.com/", "yield_time_ms": 30_000}),
        ("exec_command", {"cmd": "sh job.sh https://other.example.com/", "yield_time_ms": 30_000}),
    )
    variables = {"OPENAI_BASE_URL": f"https://{mock.name}/v1", "OPENAI_API_KEY": "made-up"}
    variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "SSL_CERT_FILE": internet.ca_file}

    said = python(EXAMPLES / "openai_agent.py", "mock", "Work", **variables)

    assert (said, (tmp_path / "user").read_text()) == (f"{DONE}\n", "sandbox\n")
    assert [each.host for each in internet.requests] == ["api.example.com"]
    assert "Denied by the sandbox: other.example.com" in mock.results[2]


@pytest.mark.slow
def test_the_sdk_job_uses_its_token(python, internet):
    said = python(EXAMPLES / "sdk_job.py", TOKEN="the-real-token")

    assert said == "The answer: b'ok\\n'\nDenied: other.example.com; to allow it, add --allow other.example.com\n"
    assert [each.header("Authorization") for each in internet.requests] == ["Bearer the-real-token"]


@pytest.mark.slow
def test_the_demo_keeps_its_promises(python):
    """In a lab of its own, as from `make demo`."""
    checks = python(EXAMPLES / "demo.py", LAB_NAMESPACE="", PYTHONPATH=HERE.parent).partition("== Checks\n")[2]

    assert {line.split()[0] for line in checks.splitlines()} == {"ok"}
