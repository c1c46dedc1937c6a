"""For tools that read a login file, a credential writes one that holds its placeholder."""

import base64

import pytest

from lab.box import Box

REAL = "real-login-0123456789"


@pytest.fixture
def store(stockade, tmp_path):
    def store(template, path=".netrc"):
        (file := tmp_path / "template").write_bytes(template)
        options = ["--host", "api.example.com", "--file", path, "--template", file]
        return stockade("credential", "set", "login", *options, input=REAL)

    yield store
    stockade("credential", "delete", "login")


@pytest.fixture
def policy(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [login]}]")
    return policy


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_tool_logs_in_from_the_file_and_the_origin_gets_the_real_value(stockade, internet, store, policy, encoding):
    store("machine api.example.com login me password {{ placeholder }}\n".encode(encoding))

    result = stockade.sh(
        "curl -sSn https://api.example.com/; stat -c '%U %a' ~/.netrc; cat ~/.netrc", "--policy", policy
    )

    assert result.stdout.startswith("ok\nsandbox 600\nmachine api.example.com login me password ")
    assert REAL not in result.stdout
    assert base64.b64decode(internet.requests[0].header("Authorization").split()[1]) == f"me:{REAL}".encode()


def test_it_is_written_when_a_running_sandbox_gains_the_credential_and_through_no_link(stockade, store, policy):
    store(b"{{placeholder}}", ".config/tool/login")
    with Box(stockade) as box:
        box.ok("mkdir -p ~/.config/tool; echo kept >/tmp/other; ln -s /tmp/other ~/.config/tool/login")

        stockade.ok("sandbox", "update", box.name, "--policy", policy)

        assert box.ok("cat /tmp/other; wc -c <~/.config/tool/login").split() == ["kept", str(len(REAL))]


@pytest.mark.parametrize(
    ("template", "path", "fix"),
    [
        (b"no mark", ".netrc", "{{placeholder}}"),
        (f"{REAL} {{{{placeholder}}}}".encode(), ".netrc", "holds the real value"),
        (b"{{placeholder}}", "../../tmp/x", "not in the sandbox's home"),
    ],
)
def test_a_template_that_cannot_work_is_refused(store, template, path, fix):
    result = store(template, path)

    assert (result.returncode, fix in result.stderr, REAL in result.stderr) == (1, True, False)
