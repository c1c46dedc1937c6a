"""Wrong usage gets one line that names the cause, and the documented status."""

import shlex
import subprocess

import pytest

pytestmark = pytest.mark.slow

MISTAKES = [
    ("frobnicate", 2, "invalid choice"),
    ("sandbox", 2, "required"),
    ("audit --bogus", 2, "unknown option --bogus"),
    ("audit --last -1", 2, "--last"),
    ("audit --since yesterday", 1, "--since"),
    ("audit --since ''", 1, "--since"),
    ("audit --label team", 1, "label"),
    ("audit --denied verify", 2, "whole trail"),
    ("audit verify --head abc", 1, "64 hexadecimal"),
    ("policy check missing.yaml", 1, "missing.yaml"),
    ("policy check .", 1, "directory"),
    ("credential set key --env KEY --host api.example.com", 1, "empty"),
    ("exec no-such-box -- true", 125, "no-such-box"),
    ("exec no-such-box", 125, "name a command"),
    ("exec no-such-box -e A=b -- true", 125, "before the sandbox's name"),
    ("exec no-such-box -e A=b true", 125, "before the sandbox's name"),
    ("run --rm -it", 125, "terminal"),
    ("run --rm -v .:/src", 125, "--workspace"),
    ("run --rm --allow https://api.example.com/v1 -- true", 125, "api.example.com"),
    ("run --rm --secret UNSET@api.example.com -- true", 125, "UNSET"),
    ("run --rm --secret HOME -- true", 125, "VAR@"),
    ("run --rm --secret HOME@* -- true", 125, "any host"),
    ("run --rm --policy missing.yaml -- true", 125, "missing.yaml"),
    ("run --rm -e NAME -- true", 125, "NAME=VALUE"),
    ("run --rm --name a/b -- true", 125, "cannot name"),
    ("run --rm --timeout 0 -- true", 125, "--timeout"),
]


@pytest.mark.parametrize(("words", "status", "cause"), MISTAKES, ids=[each[0] for each in MISTAKES])
def test_mistake_is_named(stockade, tmp_path, words, status, cause):
    result = stockade(*shlex.split(words), cwd=tmp_path)

    assert (result.returncode, result.stdout) == (status, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("stockade: ")
    assert cause in line


@pytest.mark.parametrize(
    "words",
    [
        "run --rm --secret real-value@api.example.com -- true",
        "run --rm --secret TOKEN=real-value -- true",
        "run --rm --token=real-value -- true",
        "run --rm -kreal-value -- true",
        "exec box --env=TOKEN=real-value -- true",
        "credential set key real-value --env KEY --host api.example.com",
    ],
)
def test_secret_typed_in_the_wrong_place_is_not_repeated(stockade, words):
    result = stockade(*words.split())

    assert result.returncode != 0
    assert "real-value" not in result.stderr


def test_help_and_version_start_no_server(fresh_stockade):
    stockade = fresh_stockade()

    assert all(f"  {name} " in stockade.ok("--help") for name in ("run", "audit"))
    assert "--secret" in stockade.ok("run", "--help")
    assert stockade.ok("--version").startswith("stockade 0.")
    assert stockade().returncode == 2
    assert list(stockade.home.iterdir()) == []


def test_json_may_stand_before_verify(stockade):
    assert stockade.json("audit", "--json", "verify")["ok"] is True


def test_double_dash_is_optional_and_the_commands_own_is_kept(stockade):
    assert stockade.ok("run", "--rm", "echo", "a", "--", "b") == "a -- b\n"


def test_closed_input_is_an_empty_one(stockade):
    argv = ["sh", "-c", "stockade run --rm -- wc -c <&-"]

    assert subprocess.run(argv, env=stockade.env, capture_output=True).stdout == b"0\n"
