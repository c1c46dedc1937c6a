"""The state folder of each version so far opens, and works."""

import json
import shutil
import socket
from pathlib import Path
from unittest import mock

import pytest

import lab
from lab.listener import Listener
from lab.remote import Remote
from stockade.model.version import version

STATES = Path(__file__).with_name("states")
# Where `head` in expected.json is a keyed link, which only the server can check.
PUBLIC_HEADS = {"0.1.0": "84467d80b5e6b0e55b98cb957be0c8fd1645a55841b82c378ae8246aa4626ab2"}


@pytest.fixture(scope="module", params=sorted(each.name for each in STATES.iterdir()))
def state(request):
    return STATES / request.param


@pytest.fixture(scope="module")
def expected(state):
    return json.loads((state / "expected.json").read_text())


@pytest.fixture(scope="module")
def install(state, session_internet, tmp_path_factory):
    home = tmp_path_factory.mktemp("state")
    for name in ("stockade.db", "key"):
        shutil.copyfile(state / name, home / name)
    with Remote(session_internet, home=home) as opened:
        yield opened


def as_before(now, before):
    """`now`, less the fields that later versions have added."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: as_before(value, before[key]) for key, value in now.items() if key in before}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return now


def test_this_version_has_a_state_folder():
    assert (STATES / version()).is_dir(), "run `make state-fixture`"


def test_the_audit_trail_reads_whole_and_verifies(install, expected):
    records = expected["records"]
    assert {each["kind"] for each in records} >= {"admin", "lifecycle", "http", "dns"}
    assert as_before(install.audit()[: len(records)], records) == records
    assert install.json("audit", "verify", "--head", expected["head"])["ok"]


def test_the_audit_trail_is_exported_with_the_hashes_that_it_always_had(install, expected, state, tmp_path):
    (file := tmp_path / "trail").write_text(install.ok("audit", "export"))
    head = PUBLIC_HEADS.get(state.name, expected["head"])

    install.ok("audit", "verify", "--file", file, "--key", install.ok("audit", "key"), "--head", head)

    lines = [each for each in map(json.loads, file.read_text().splitlines()) if "kind" in each]
    assert [each["time"] for each in lines[: len(expected["records"])]] == [
        each["time"] for each in expected["records"]
    ]


def test_all_that_was_stored_is_listed(install, expected):
    assert (
        as_before({what: install.json(what, "list") for what in expected["lists"]}, expected["lists"])
        == expected["lists"]
    )


def test_the_token_keeps_its_role(install, expected):
    with mock.patch.object(install, "token", expected["token"]):
        assert [install.request(*call)[0] for call in (("GET", "/v1/audit"), ("POST", "/v1/halt"))] == [200, 403]


def test_the_stopped_sandbox_starts_with_its_placeholders_and_rules(install, expected, internet):
    install.ok("sandbox", "start", "kept")
    output = install.ok("exec", "kept", "--", "sh", "-c", expected["calls"])
    install.ok("sandbox", "stop", "kept")

    assert output == expected["output"]
    assert [(each.path, each.header("Authorization")) for each in internet.requests] == [
        (path, f"Bearer {secret}") for path, secret in expected["secrets"].items()
    ]
    assert "admin.example.com" not in internet.resolver.names


def test_the_tunnel_and_the_ceiling_hold_for_a_new_sandbox(install, internet):
    def serve(sock):
        sock.recv(65536)
        sock.sendall(lab.response(b"served\n"))

    service = Listener(socket.create_server(("127.0.0.1", 18080)), serve)
    script = "curl -s http://service.tunnel.internal:18080/; curl -s https://www.example.org/"
    result = install.sh(script, "--policy", "team", "--allow", "www.example.org")
    service.close()

    assert (result.stdout, "ceiling" in result.stderr, internet.requests) == ("served\n", True, [])
