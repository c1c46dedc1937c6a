"""Wrong usage gets one line that names the cause, and the documented status."""

import shlex
import subprocess

import pytest

pytestmark = pytest.mark.slow

MISTAKES = [
    ("frobnicate", 2, "invalid choice"),
    ("sandbx list", 2, "did you mean `sandbox`?"),
    ("workspace dif", 2, "did you mean `diff`?"),
    ("run --rm --alow a.example.com -- true", 125, "did you mean `--allow`?"),
    ("agent cluade", 125, "did you mean `claude`?"),
    ("agent claude --continue", 125, "go after --"),
    ("agent show", 125, "name the preset"),
    ("allow a.example.com", 1, "no sandbox works on this folder"),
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


def test_a_mistyped_name_gets_the_nearest(stockade, new_box):
    new_box(name="nightly-build", volumes=["nightly-cache:/cache"])
    stockade.ok("credential", "set", "nightly-key", "--env", "KEY", "--host", "api.example.com", input="some-value")
    assert "did you mean `nightly-build`?" in stockade("exec", "nighly-build", "--", "true").stderr
    assert "did you mean `nightly-cache`?" in stockade("volume", "delete", "nightly-cahce").stderr
    assert "did you mean `nightly-key`?" in stockade("credential", "delete", "nightlykey").stderr
    assert "`stockade sandbox list` shows them" in stockade("sandbox", "get", "quite-another").stderr
    stockade.ok("credential", "delete", "nightly-key")


def test_a_key_given_with_e_points_to_secret(stockade):
    key = "ghp_" + "aB3" * 12
    bare = stockade("run", "--rm", "-e", "MY_TOKEN", "--", "true", env={"MY_TOKEN": key})
    assert (bare.returncode, "--secret MY_TOKEN@HOST" in bare.stderr) == (125, True)
    given = stockade.sh("echo $MODE", "-e", f"GH={key}", "-e", "MODE=production", "-e", "MAX_TOKENS=4096")
    [warning] = given.stderr.splitlines()
    assert (given.stdout, "--secret GH@HOST" in warning, key in warning + bare.stderr) == ("production\n", True, False)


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
