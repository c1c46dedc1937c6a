import copy
import http.client

import pytest

from lab import sdk
from lab.waiting import eventually
from stockade import Unavailable


def test_the_command_works_over_tls_with_a_token(alice, tmp_path):
    assert alice.sh("cat; id -u", input="remote\n").stdout == "remote\n1000\n"
    assert [alice.json("server", "status")[name] for name in ("user", "role")] == ["alice", "user"]


def test_a_missing_or_wrong_token_is_refused_and_recorded(remote, alice):
    stranger = copy.copy(alice)
    for stranger.token in (None, "wrong", alice.token[:-1], alice.token + "0", "stk_é_"):
        status, body = stranger.request("GET", "/v1/sandboxes")
        assert (status, body["code"]) == (401, "unauthenticated")
    assert alice.request("GET", "/v1/sandboxes")[0] == 200
    assert "no valid token" in remote.audit("--denied")[-1]["detail"]
    assert "STOCKADE_TOKEN" in alice("exec", "any", "--", "true", env={"STOCKADE_TOKEN": "wrong"}).stderr


def test_a_token_never_travels_without_verified_tls(remote, alice):
    assert "needs TLS" in alice("sandbox", "list", env={"STOCKADE_SERVER": f"http://localhost:{remote.port}"}).stderr
    assert "not trusted" in alice("sandbox", "list", env={"STOCKADE_SERVER_CA": None}).stderr
    plain = http.client.HTTPConnection("localhost", remote.port, timeout=30)
    plain.request("GET", "/health")
    with pytest.raises(ConnectionError):
        plain.getresponse()


@pytest.mark.slow
def test_the_server_does_not_listen_without_a_certificate(fresh_stockade):
    assert "STOCKADE_LISTEN needs TLS" in fresh_stockade(STOCKADE_LISTEN="127.0.0.1:0")("sandbox", "list").stderr


def test_a_token_is_stored_hashed_and_shown_once(remote, alice):
    secret = alice.token.split("_", 2)[2]
    stored = b"".join(file.read_bytes() for file in remote.home.glob("stockade.db*"))
    assert alice.token_id.encode() in stored
    assert secret.encode() not in stored
    assert secret not in remote.ok("token", "list", "--json") + remote.ok("audit", "--json")


@pytest.mark.slow
def test_revoking_ends_the_token_and_what_is_open_under_it(remote):
    carol = remote.caller("carol")
    with sdk.create(carol).stream(["sleep", "600"]) as running:
        remote.ok("token", "revoke", carol.token_id)
        assert carol.request("GET", "/v1/sandboxes")[0] == 401
        with pytest.raises(Unavailable):
            running.wait()
    assert carol.token_id not in remote.ok("token", "list")


@pytest.mark.slow
def test_a_token_expires(remote):
    brief = remote.caller("brief", expires="3s")
    assert brief.request("GET", "/v1/sandboxes")[0] == 200
    eventually(lambda: brief.request("GET", "/v1/sandboxes")[0] == 401)


def test_a_user_sees_and_revokes_only_their_own_tokens(remote, alice):
    dave = remote.caller("dave")
    assert [each["id"] for each in dave.request("GET", "/v1/tokens")[1]] == [dave.token_id]
    assert dave.request("DELETE", f"/v1/tokens/{alice.token_id}")[0] == 404
    assert dave.request("DELETE", f"/v1/tokens/{dave.token_id}")[0] == 204
    assert dave.request("GET", "/v1/tokens")[0] == 401
