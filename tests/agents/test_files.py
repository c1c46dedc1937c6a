"""Presets and `stockade.yaml` as people write them."""

import os

import pytest

from stockade import InvalidInput
from stockade.agents import endpoints, preset, project_file, saved_hosts


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("STOCKADE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "allow:\n  - new.example.com\n"),
        ("# Ours", "# Ours\nallow:\n  - new.example.com\n"),
        ("cpu: 2 # größe\r\n", "cpu: 2 # größe\r\nallow:\r\n  - new.example.com\r\n"),
        ("allow: a.b # ü\ncpu: 2\n", "allow: [a.b, new.example.com] # ü\ncpu: 2\n"),
        ("# ü\nallow: [a.b, ]\n", "# ü\nallow: [a.b, new.example.com, ]\n"),
        ("allow: []", "allow: [new.example.com]"),
        ("Allow:\n- a.b # why\n\ncpu: 2", "Allow:\n- a.b # why\n- new.example.com\n\ncpu: 2"),
        ("allow:\r\n    - a.b\r\n", "allow:\r\n    - a.b\r\n    - new.example.com\r\n"),
        ("allow: new.example.com", "allow: new.example.com"),
    ],
)
def test_a_saved_host_is_the_only_change(tmp_path, before, after):
    (file := tmp_path / "stockade.yaml").write_bytes(before.encode())
    saved_hosts.save(tmp_path, "new.example.com")
    assert file.read_bytes().decode() == after


def test_a_file_that_cannot_be_edited_safely_stays(tmp_path):
    (file := tmp_path / "stockade.yaml").write_text('{"cpu": 2}')
    with pytest.raises(InvalidInput, match="yourself"):
        saved_hosts.save(tmp_path, "new.example.com")
    assert (file.read_text(), os.listdir(tmp_path)) == ('{"cpu": 2}', ["stockade.yaml"])


def test_saving_confirms_nothing_that_the_user_has_not_seen(tmp_path):
    (tmp_path / "stockade.yaml").write_text("secrets: [TOKEN@stranger.example.com]\n")
    assert not saved_hosts.save(tmp_path, "*.example.com").is_confirmed
    project_file.in_folder(tmp_path).confirm()
    assert saved_hosts.save(tmp_path, "10.0.0.0/8").is_confirmed
    assert project_file.in_folder(tmp_path).options["allow"] == ["*.example.com", "10.0.0.0/8"]


def test_a_confirmation_holds_for_one_folder_and_for_where_its_links_lead(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "stockade.yaml").write_text("mounts: [data]")
        (tmp_path / name / "data").symlink_to(tmp_path / "public")
    project_file.in_folder(tmp_path / "one").confirm()
    assert [project_file.in_folder(tmp_path / each).is_confirmed for each in ("one", "two")] == [True, False]
    (tmp_path / "one/data").unlink()
    (tmp_path / "one/data").symlink_to(tmp_path / "private")
    changed = project_file.in_folder(tmp_path / "one")
    assert (changed.is_confirmed, changed.as_flags) == (False, [f"--mount {tmp_path}/private"])


def test_a_subfolder_takes_the_file_of_its_repository_and_none_above(tmp_path):
    (below := tmp_path / "repository/src").mkdir(parents=True)
    (tmp_path / "stockade.yaml").write_text("cpu: 1")
    (tmp_path / "repository/stockade.yaml").write_text("cpu: 3\n")
    assert project_file.in_folder(below) is None
    (tmp_path / "repository/.git").mkdir()
    assert saved_hosts.save(below, "a.example.com").path == f"{tmp_path}/repository/stockade.yaml"
    (tmp_path / "repository/stockade.yaml").unlink()
    assert project_file.in_folder(below) is None


def test_a_preset_can_be_shown_into_the_file_that_replaces_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "stockade/agents").mkdir(parents=True)
    with (file := tmp_path / "stockade/agents/claude.yaml").open("w") as opened:
        opened.write(preset.find("claude").text)
    assert preset.find("claude").file == str(file)


def test_a_project_cannot_choose_another_workspace(tmp_path):
    (file := tmp_path / "stockade.yaml").write_text("workspace: .\ncommand: make")
    assert project_file.in_folder(tmp_path).options == {}
    file.write_text("workspace: ../other")
    with pytest.raises(InvalidInput, match="remove `workspace`"):
        project_file.in_folder(tmp_path)


API = "program: x\napis:\n- key: K\n  url: https://a.example\n"


@pytest.mark.parametrize(
    ("url", "model", "given", "paths"),
    [
        ("https://a.example", "{api: anthropic}", "", ["/v1"]),
        ("https://a.example", "{api: anthropic}", "https://b.example/team/", ["/team/v1"]),
        ("https://a.example/v1", "{api: openai}", "https://b.example/team", ["/team"]),
        ("https://a.example/v1", "{api: openai}", "https://b.example", ["/"]),
        ("https://a.example/claude", "{api: anthropic, path: /v1}", "", ["/claude/v1"]),
    ],
)
def test_a_presets_model_rule_lies_beneath_the_base_url(tmp_path, url, model, given, paths):
    (file := tmp_path / "mine.yaml").write_text(
        f"program: x\napis:\n- {{key: K, url: '{url}', url-variable: URL, model: {model}}}"
    )
    assert endpoints.endpoint_of(preset.load(str(file)).apis[0], {"URL": given}).model([])["path"] == paths


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('program: "x\\0"', "1: this value holds NUL"),
        ('program: x\noptions: {mounts: ["a\\0"]}', "2: `mounts` holds NUL"),
        ("about: Mine", "1: `program` is missing"),
        ("program: x\nargumets: [a]", "2: unknown key 'argumets'; did you mean `arguments`?"),
        (
            "program: x\napis:\n- key: K\n  url: https://a.example\n  http: [allow: FETCH /]",
            "5: 'FETCH' is not an HTTP",
        ),
        ("program: x\napis:\n- key: sk-real-key\n  url: u\n  http: [allow: GET /]", "3: this is not a variable's name"),
        (API, "3: nothing says which calls get the key; add `model: {api: anthropic}`"),
        (f"{API}  model: openai", "5: `model` names no API; write `model: {api: anthropic}`"),
        (f"{API}  model: {{api: antropic}}", "5: 'antropic' is not a model API; did you mean `anthropic`?"),
        (f"{API}  model: {{api: openai, tool: [mcp]}}", "5: unknown key 'tool'; did you mean `tools`?"),
        (f"{API}  model: [api: openai, api: gemini]", "5: `model` is one API here"),
        ("program: x\nwith-web-search: [--search]", "2: keys are expected here; write `arguments: ...`"),
        ("program: x\nwith-web-search: {http: [allow: FETCH /]}", "2: 'FETCH' is not an HTTP"),
        ("program: x\nrules:\n- alow: a.example", "3: unknown key 'alow'"),
        ('program: x\nfiles:\n  a.json: {"a": 1}', "3: this value is empty or nested"),
        ("program: x\noptions:\n  memroy: 1Gi", "3: unknown key 'memroy'; did you mean `memory`?"),
    ],
)
def test_a_mistake_in_a_preset_is_named_with_its_line(tmp_path, text, message):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InvalidInput) as raised:
        preset.find(str(file))
    assert f"{file}:{message}" in str(raised.value)
    assert "sk-real-key" not in str(raised.value)
