"""The manual's page for a first policy, run as it is written, and the commands that it shows."""

import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/start/first-policy.md"


def test_each_step_prints_what_the_page_says(stockade, internet, tmp_path):
    statuses = []
    for kind, text in re.findall(r"```(sh|text)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if kind == "sh":
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 60}
            step = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=stockade.env, **options)
            statuses.append(step.returncode)
        else:
            assert text in step.stdout + step.stderr

    assert statuses == [0, 6, 0, 0, 0, 0, 1, 0]
    assert [each.method for each in internet.requests] == ["GET", "POST", "GET"] * 2


def test_policy_whose_test_fails_is_not_stored(stockade, tmp_path):
    (file := tmp_path / "p.yaml").write_text("rules:\n  - allow: '*'\ntests:\n  - deny: paste.example.org\n")

    for command in (("check",), ("set", "untested")):
        result = stockade("policy", *command, file.name, cwd=tmp_path)
        assert result.returncode == 1
        assert "p.yaml:4: paste.example.org:443 should be denied, but is allowed" in result.stderr
    assert "untested" not in stockade.ok("policy", "list")


def test_stored_credential_is_learned_only_where_it_was_used(stockade, internet, tmp_path):
    stockade.ok("credential", "set", "learned", "--env", "KEY", "--host", "*.example.com", input="a-real-value")
    (file := tmp_path / "p.yaml").write_text("rules:\n  - allow: '*.example.com'\n    credentials: [learned]\n")
    job = 'curl -sH "Authorization: Bearer $KEY" https://api.example.com/'
    job += " https://api.example.org/; curl https://www.example.com/"
    stockade.sh(job, "--name", "keyed", "--policy", file)

    file.write_text(text := stockade.ok("policy", "learn", "keyed"))

    assert re.findall(r"allow: (\S+):443\n( +credentials.*)?", text) == [
        ("api.example.com", "    credentials: [learned]"),
        ("www.example.com", ""),
    ]
    assert text.endswith("#   api.example.org (no-rule)\n")
    file.write_text(text.replace("[learned]", "[]"))
    [difference] = stockade.json("policy", "replay", file, "--sandbox", "keyed")
    assert (difference["call"], difference["detail"]) == ("GET api.example.com:443/", "it goes without learned")
    stockade.ok("credential", "delete", "learned")
