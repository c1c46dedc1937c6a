import pytest

from lab.sdk import output

FETCH = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/'
ALLOWING, DENYING = "rules:\n  - allow: api.example.com\n", "rules: []\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "policy.yaml").write_text(text)
        return path

    return write


def is_cut(download):
    return not download.wait().timed_out


def flows(download, box):
    return output(box, "pgrep -cx curl") == "1" and next(iter(download)).data != b""


@pytest.mark.slow
def test_a_named_policy_applies_at_once_and_its_versions_are_kept(stockade, new_box, download, file):
    stockade.ok("policy", "set", "live", file(ALLOWING))
    box, other = new_box(policy="live"), new_box(allow=["api.example.com"])
    cut, spared = download(box), download(other)
    stockade.ok("policy", "set", "live", file(DENYING))
    assert box.exec(FETCH).exit_code != 0
    assert is_cut(cut)
    assert flows(spared, other)
    assert stockade.ok("policy", "get", "live", "--version", "1") == ALLOWING

    stockade.ok("policy", "set", "live", file(ALLOWING))
    assert output(box, FETCH) == "ok"
    stockade.ok("policy", "delete", "live")
    assert [each.reason for each in box.exec(FETCH).denials] == ["policy-unresolved"]


@pytest.mark.slow
def test_the_ceiling_applies_at_once(stockade, new_box, download, file):
    box = new_box(allow=["api.example.com"])
    running = download(box)
    stockade.ok("policy", "ceiling", file(DENYING))
    try:
        assert box.exec(FETCH).exit_code != 0
        assert is_cut(running)
    finally:
        stockade.ok("policy", "ceiling", "--clear")
    assert output(box, FETCH) == "ok"


def test_update_cuts_only_what_the_new_policy_forbids(stockade, new_box, download, file):
    box = new_box()
    stockade.ok("sandbox", "update", box.name, "--allow", "api.example.com")
    running = download(box)
    box.update(allow=["other.example.com"])
    assert flows(running, box)
    stockade.ok("sandbox", "update", box.name, "--policy", file(ALLOWING + "    http:\n      - allow: GET /\n"))
    assert is_cut(running)
    assert output(box, FETCH) == "ok"


@pytest.mark.slow
def test_a_bad_update_leaves_the_old_policy_in_force(stockade, new_box, file):
    stockade.ok("policy", "set", "steady", file(ALLOWING))
    box = new_box(policy="steady")
    before, bad = box.info()["policy"], file("rules:\n  - alow: api.example.com\n")
    for command in (
        ("policy", "set", "steady", bad),
        ("policy", "ceiling", bad),
        ("sandbox", "update", box.name, "--policy", bad),
        ("sandbox", "update", box.name, "--allow", "other.example.com", "--auto-stop", "soon"),
    ):
        assert stockade(*command).returncode == 1
    assert (box.info()["policy"], output(box, FETCH)) == (before, "ok")
    stockade.ok("policy", "delete", "steady")


@pytest.mark.slow
def test_a_credential_is_rotated_and_deleted_under_the_same_placeholder(stockade, new_box, internet, download):
    store = "credential", "set", "rotating", "--env", "TOKEN", "--host", "api.example.com"
    stockade.ok(*store, input="the-first-value")
    box = new_box(policy={"rules": [{"allow": "api.example.com", "credentials": ["rotating"]}]})
    placeholder = output(box, "echo $TOKEN")

    def sent():
        output(box, FETCH, env={"TOKEN": placeholder})
        return internet.requests[-1].header("Authorization")

    assert sent() == "Bearer the-first-value"
    stockade.ok(*store, input="the-second-value")
    assert sent() == "Bearer the-second-value"
    running = download(box)
    stockade.ok("credential", "delete", "rotating")
    assert is_cut(running)
    assert sent() == f"Bearer {placeholder}"
