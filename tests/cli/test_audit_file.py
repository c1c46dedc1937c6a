"""`audit export`, `audit key` and `audit verify --file`, with files and keys as people save and paste them."""

import json
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def exported(stockade):
    stockade.sh("curl https://api.example.net/")
    head = stockade.ok("audit", "verify").strip()
    return stockade.ok("audit", "export"), stockade.ok("audit", "key"), head


@pytest.fixture
def verify(exported, tmp_path):
    """As on another machine. It must leave no state folder behind."""

    def run(*options, trail=exported[0], key=exported[1], encoding="utf-8", **more):
        for name, text in (("trail", trail), ("key", key)):
            (tmp_path / name).write_text(text, encoding)
        argv = [sys.executable, "-m", "stockade", "audit", "verify", *(options or ("--file", "trail", "--key", "key"))]
        result = subprocess.run(argv, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True, **more)
        assert sorted(each.name for each in tmp_path.iterdir()) == ["key", "trail"]
        return result

    return run


def test_an_export_verifies_elsewhere_and_holds_the_servers_head(exported, verify):
    trail, key, head = exported

    result = verify("--json", "--file", "-", "--key", key, "--head", head, input=trail)

    checked = json.loads(result.stdout)
    assert (result.returncode, checked["ok"], checked["records"]) == (0, True, trail.count('"kind"'))


def test_files_saved_on_windows_and_a_key_as_pem_verify(exported, verify):
    trail, key, _ = exported
    key = f"-----BEGIN PUBLIC KEY-----\n{key}-----END PUBLIC KEY-----\n"

    result = verify(trail=f"{trail}\n".replace("\n", "\r\n"), key=key.replace("\n", "\r\n"), encoding="utf-8-sig")

    assert (result.returncode, result.stdout) == (0, json.loads(trail.splitlines()[-1])["hash"] + "\n")
    assert "exported at" in result.stderr


def test_an_edit_is_named(exported, verify):
    result = verify(trail=exported[0].replace("api.example.net", "api.example.com"))

    assert (result.returncode, result.stdout) == (1, "")
    assert "was edited" in result.stderr


@pytest.mark.parametrize(
    ("options", "files", "status", "said"),
    [
        (("--file", "trail"), {}, 2, "go together"),
        (("--file", "missing", "--key", "key"), {}, 1, "No such file"),
        (("--file", "trail", "--key", "MCowBQYDK2VwAyEA"), {}, 1, "neither a whole public key"),
        ((), {"trail": ""}, 1, "the file is empty"),
        ((), {"trail": '{"seq": 1}\n'}, 1, "whole output of `stockade audit export`"),
        ((), {"encoding": "utf-16"}, 1, "in UTF-8"),
    ],
)
def test_a_mistake_is_explained(verify, options, files, status, said):
    result = verify(*options, **files)

    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert said in result.stderr
