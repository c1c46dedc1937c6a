import pytest

PROFILE = """\
policy: policy.yaml
allow: [other.example.com]
secrets: [TOKEN@api.example.com]
env:
  MODE: profile
  VERSION: 1.10
labels: {team: search}
memory: 256Mi
cpu: 500m
command: [sh, -c, 'echo $MODE $VERSION; curl -sH "Authorization: Bearer $TOKEN" https://api.example.com/']
"""


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "policy.yaml").write_text("rules:\n  - allow: api.example.com\n")
    (file := tmp_path / "stockade.yaml").write_text(PROFILE)
    return file


def test_a_profile_gives_options_and_a_command(stockade, internet, profile):
    assert stockade.ok("run", "--rm", "--profile", profile, env={"TOKEN": "the-real-token"}) == "profile 1.10\nok\n"
    assert internet.requests[0].header("Authorization") == "Bearer the-real-token"


def test_options_win_and_lists_add_up(new_box, profile):
    options = {"memory": "128Mi", "env": {"MODE": "option"}, "secrets": {"TOKEN@more.example.com": "the-real-token"}}
    box = new_box(profile=profile, allow=["third.example.com"], command=["true"], **options)
    view = box.info()
    assert (view["limits"]["memory"], view["limits"]["millicpu"], view["command"]) == (128 << 20, 500, ["true"])
    assert set(view["policy"]["allow"]) == {f"{name}.example.com" for name in ("other", "third", "api", "more")}
    assert box.exec("echo $MODE $VERSION").stdout == b"option 1.10\n"


def test_a_profile_is_never_loaded_implicitly(stockade, profile):
    assert stockade.sh("echo ${MODE-unset}", cwd=profile.parent).stdout == "unset\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu: 1\nmemroy: 1Gi\n", ":2: unknown key 'memroy'; did you mean `memory`?"),
        ("port: 80\nports: [81]\n", ":2: `ports` is repeated"),
        ("rules: []\n", "a policy goes in a file of its own"),
        ("secrets: [UNSET@api.example.com]\n", "the variable UNSET is not set"),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_a_profile_is_named(stockade, profile, text, message):
    profile.write_text(text)
    result = stockade("run", "--rm", "--profile", profile, "--", "true")
    assert result.returncode == 125
    assert message in result.stderr
