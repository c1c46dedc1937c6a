"""People log in at a real provider, with the command and at the console."""

import contextlib
import http.client
import json
import socket
import stat
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from lab import sdk
from lab.browser import chromium
from lab.console_page import new_page
from lab.listener import Listener, relay
from lab.provider import CLIENT, ROLES, Provider, log_in_on_page, log_in_with_command
from lab.waiting import eventually
from stockade import Sandbox, Unauthenticated
from stockade.client.api import Api
from stockade.client.saved_login import Login
from stockade.model import limits

pytestmark = pytest.mark.slow


def by_device(provider, server, subject):
    """The status and the body of the last step."""
    status, begun = server.request("POST", "/v1/login")
    assert status == 200, begun
    provider.visit(begun["url"], subject)
    return server.request("POST", "/v1/login/token", {"device_code": begun["device_code"]})


def as_page(server, target, bearer="", method="POST", **headers):
    with contextlib.closing(http.client.HTTPSConnection("localhost", server.port, context=server.tls)) as connection:
        connection.request(method, target, headers={"Authorization": f"Bearer {bearer}", **headers})
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def back_from_provider(provider, server, subject, **changes):
    """The attempt, and the query that the browser comes back with. `changes` are to the one that it leaves with."""
    begun = as_page(server, "/console/sign-on/begin")[1]
    url = urlsplit(begun["url"])
    url = url._replace(query=urlencode(dict(parse_qsl(url.query)) | changes))
    return begun["attempt"], dict(parse_qsl(urlsplit(provider.visit(url.geturl(), subject)).query))


def finish(server, attempt, query, **headers):
    return as_page(server, f"/console/sign-on/finish?{urlencode(query)}", attempt, **headers)


def saved_by(person):
    with sdk.pointed_at(person):
        return Api(print).remote.saved_login()


def save(person, given, expires=2**40):
    (saved := saved_by(person)).prepare()
    saved.write(Login(given["user"], given["token"], expires))


def test_a_person_logs_in_works_under_their_name_and_logs_out(provider, server, tmp_path):
    alice, user = server.holder(STOCKADE_HOME=tmp_path / "home"), "sso:alice@example.com"
    assert "run `stockade login`" in alice("sandbox", "list").stderr

    status, said = log_in_with_command(provider, alice, provider.account("alice", "engineers", "other"))
    assert (status, f"as {user}, with the role user" in said) == (0, True), said
    [file] = (each for each in (tmp_path / "home").rglob("*") if each.is_file())
    token = json.loads(file.read_text())["token"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    (project := tmp_path / "project").mkdir()
    assert alice.sh("echo made >note", "--workspace", project, "--volume", "own:/data").returncode == 0
    assert (project / "note").read_text() == "made\n"
    alice.ok("volume", "delete", "own")
    box = sdk.create(alice)
    alice.ok("sandbox", "snapshot", box.name, "kept")
    assert {(each["owner"], each["actor"]) for each in box.audit() if each["action"]} == {(user, user)}
    box.delete()
    alice.ok("snapshot", "delete", "kept")
    options = "--env", "KEY", "--host", "api.example.com", "--share", user
    server.ok("credential", "set", "shared", *options, input="a-long-secret-value")
    assert [each["name"] for each in alice.json("credential", "list")] == ["shared"]

    alice.ok("logout")
    assert (file.exists(), server.holder(token).request("GET", "/v1/sandboxes")[0]) == (False, 401)
    assert [server.records(each)[-1]["actor"] for each in ("user.login", "user.logout")] == [user, user]
    assert token not in server.ok("audit", "--json") + server.logs() + said


def test_the_console_logs_a_person_in_and_out_and_tells_one_without_a_role(provider, server):
    with chromium() as browser:
        with new_page(browser) as page:
            page.goto(f"{server.url}/console/?view=credentials")
            log_in_on_page(page, provider.account("bob", "platform"))
            expect(page.locator("#who")).to_have_text("sso:bob@example.com · admin")
            assert page.url == f"{server.url}/console/?view=credentials"
            assert "sso:bob@" in server.ok("token", "list")
            page.locator("#log-out").click()
            expect(page.locator("#sign-on")).to_be_visible()
            assert "sso:bob@" not in server.ok("token", "list")
        with new_page(browser) as page:
            page.goto(f"{server.url}/console/?code=planted&state=planted")
            expect(page.locator("#login-cause")).to_contain_text("not begun in this tab")
            log_in_on_page(page, provider.account("guest", "visitors"))
            expect(page.locator("#login-cause")).to_contain_text("is in no group that has a role here")


@pytest.mark.parametrize(
    ("groups", "role"),
    [(["security"], "auditor"), (["security", "engineers"], "user"), (["engineers", "platform"], "admin")],
)
def test_groups_give_the_role_and_every_role_can_log_out(provider, server, groups, role):
    carol = server.holder(by_device(provider, server, provider.account("carol", *groups))[1]["token"])
    assert carol.request("GET", "/v1/server")[1]["role"] == role
    assert [carol.request("POST", "/v1/logout")[0] for _ in range(2)] == [204, 401]


@pytest.mark.parametrize(
    ("claims", "said", "actor"),
    [
        ({"groups": ["Engineers", "engineers-2", "admin"]}, "is in no group", "sso:dave@example.com"),
        ({"groups": None}, "names no groups", "sso:dave@example.com"),
        ({"email_verified": False}, "has not verified", None),
        ({"email_verified": "false"}, "has not verified", None),
        ({"email_verified": None}, "has not verified", None),
        ({"email": None}, "gave no claim 'email'", None),
        ({"email": "d" * 300}, "too long", None),
    ],
)
def test_a_person_without_a_role_or_a_trusted_name_is_refused_and_recorded(provider, server, claims, said, actor):
    status, body = by_device(provider, server, provider.account("dave", "engineers", **claims))
    assert (status, said in body["message"]) == (403, True), body
    record = server.records("user.login")[-1]
    assert (record["verdict"], record["actor"], said in record["detail"]) == ("deny", actor, True)


@pytest.mark.parametrize(
    ("name", "user"),
    [("root", "sso:root"), ("jobs:builds", "sso:jobs%3Abuilds"), ("../\x1bé%", "sso:..%2F%1B%C3%A9%25")],
)
def test_no_chosen_name_is_that_of_another_kind_of_user(provider, public_server, name, user):
    subject = provider.account(name.encode().hex(), "engineers", preferred_username=name)
    assert by_device(provider, public_server, subject)[1]["user"] == user
    assert "cannot name a user" in public_server("token", "create", user).stderr


def test_a_name_stays_with_its_first_account_until_an_admin_unbinds_it(provider, server):
    first = server.holder(by_device(provider, server, provider.account("erin", "engineers"))[1]["token"])
    second = provider.account("successor", "engineers", email="erin@example.com")
    status, body = by_device(provider, server, second)
    assert (status, "`stockade token unbind sso:erin@example.com`" in body["message"]) == (403, True)
    assert "only an admin" in first("token", "unbind", "sso:erin@example.com").stderr
    assert "nobody has logged in" in server("token", "unbind", "erin@example.com").stderr

    server.ok("token", "unbind", "sso:erin@example.com")
    assert first.request("GET", "/v1/sandboxes")[0] == 401
    assert [by_device(provider, server, each)[0] for each in (second, "erin")] == [200, 403]


def test_a_code_works_once_and_only_for_the_tab_that_asked(provider, server):
    subject = provider.account("frank", "engineers")
    attempt, query = back_from_provider(provider, server, subject)
    other = as_page(server, "/console/sign-on/begin")[1]
    other_state = dict(parse_qsl(urlsplit(other["url"]).query))["state"]
    for bearer, changes, headers, said in (
        (other["attempt"], {}, {}, "not begun in this tab"),
        (other["attempt"], {"state": other_state}, {}, "invalid_grant"),  # The verifier is another's.
        (attempt, {"iss": "https://other.example.com"}, {}, "another provider"),
        (attempt, {"error": "access_denied"}, {}, "access_denied"),
        (attempt, {}, {"Origin": "https://other.example.com"}, "only the console's own page"),
    ):
        status, body = finish(server, bearer, query | changes, **headers)
        assert (status, said in body["message"]) == (403, True), body

    session = finish(server, attempt, query)[1]["session"]
    assert as_page(server, "/v1/console/overview", session, "GET")[1]["user"] == "sso:frank@example.com"
    assert as_page(server, "/v1/tokens", session, "GET")[0] == 403
    assert finish(server, attempt, query)[0] == 403
    assert (
        "for another login" in finish(server, *back_from_provider(provider, server, subject, nonce="x"))[1]["message"]
    )


def test_a_login_ends_with_its_session_and_its_open_commands(provider, public_server):
    subject = provider.account("brief", "engineers", preferred_username="brief")
    session = finish(public_server, *back_from_provider(provider, public_server, subject))[1]["session"]
    brief = public_server.holder(by_device(provider, public_server, subject)[1]["token"])
    with pytest.raises(http.client.IncompleteRead):
        brief.request("PUT", "/v1/leases/held")
    assert brief.request("GET", "/v1/sandboxes")[0] == 401
    assert as_page(public_server, "/v1/console/overview", session, "GET")[0] == 401


def test_a_saved_login_is_for_one_server_and_one_person_and_says_when_it_has_expired(
    provider, server, public_server, tmp_path
):
    grace = server.holder(STOCKADE_HOME=tmp_path / "home")
    save(grace, given := by_device(provider, server, provider.account("grace", "engineers"))[1])
    (roots := tmp_path / "roots.pem").write_bytes(Path(server.ca_file).read_bytes() * 2)
    for elsewhere in ({"STOCKADE_SERVER": public_server.url}, {"STOCKADE_SERVER_CA": roots}):
        assert "you are not logged in" in grace("sandbox", "list", env=elsewhere).stderr
    box = sdk.create(grace)

    save(grace, given, expires=1)
    assert "has expired; run `stockade login`" in grace("sandbox", "list").stderr
    with sdk.pointed_at(grace), pytest.raises(Unauthenticated, match="has expired"):
        Sandbox.list()
    save(grace, by_device(provider, server, "grace")[1])
    assert box.exec(["true"]).exit_code == 0
    save(grace, by_device(provider, server, provider.account("henry", "engineers"))[1])
    box.delete()
    assert server.records("sandbox.delete")[-1]["actor"] == "sso:grace@example.com"


def test_a_saved_login_enters_no_sandbox(provider, server, tmp_path):
    ivy = server.holder(STOCKADE_HOME=tmp_path / "home")
    save(ivy, given := by_device(provider, server, provider.account("ivy", "engineers"))[1])
    for folder in (tmp_path, tmp_path / "home/logins"):
        assert "STOCKADE_HOME" in ivy.sh("true", "--workspace", folder).stderr

    tmp_path.chmod(0o755)
    (tmp_path / "note").write_text("is shown")  # To an install with another home, it is a folder like any other.
    for option in ("--workspace", "--mount"):
        seen = server.sh(f"find {tmp_path}/ -type f -exec cat {{}} +", option, tmp_path)
        assert ("is shown" in seen.stdout, given["token"] in seen.stdout) == (True, False), seen


def test_any_server_takes_any_step_through_a_corporate_proxy_and_an_outage_is_told(internet, new_install, tmp_path):
    def tunnel(client):
        asked.append(place := client.recv(65536).split()[1].decode())
        assert place == provider.issuer.removeprefix("https://")
        with contextlib.suppress(OSError), socket.create_connection(place.split(":")) as origin:
            client.sendall(b"HTTP/1.1 200 Go on\r\n\r\n")
            relay(client, origin)

    provider, asked, sock = Provider(internet, tmp_path, 9444), [], socket.create_server(("127.0.0.1", 0))
    people = {"issuer": provider.issuer, "client-id": CLIENT, "client-secret-file": "secret", "roles": ROLES}
    with (
        contextlib.closing(Listener(sock, tunnel)),
        new_install({"people": people}) as one,
        new_install({"people": people}, STOCKADE_UPSTREAM_PROXY=f"127.0.0.1:{sock.getsockname()[1]}") as other,
    ):
        assert "cannot reach the issuer" in one.holder(STOCKADE_HOME=tmp_path / "home")("login").stderr
        assert one.caller("static").request("GET", "/v1/sandboxes")[0] == 200
        with provider.running(one.url, fills_id_token=True):
            eventually(lambda: one.request("POST", "/v1/login")[0] == 200)
            begun, subject = one.request("POST", "/v1/login")[1], provider.account("judy", "engineers")
            step = "POST", "/v1/login/token", {"device_code": begun["device_code"]}
            assert other.request(*step) == (200, {"slow_down": False})
            provider.visit(begun["url"], subject)
            judy = other.holder(other.request(*step)[1]["token"])
            assert finish(other, *back_from_provider(provider, one, subject), Host=f"localhost:{one.port}")[0] == 200
        assert asked
        assert (one.request("POST", "/v1/login")[0], judy.request("GET", "/v1/sandboxes")[0]) == (503, 200)


def test_a_failure_after_the_code_is_spent_ends_the_login_with_its_cause(provider, server):
    status, refusal = by_device(provider, server, provider.account("karl", fails_at="userinfo"))

    assert (status, "500" in json.dumps(refusal), "log in again" in json.dumps(refusal)) == (403, True, True), refusal


def test_what_a_stranger_can_send_is_bounded(provider, server):
    large = "x" * limits.LOGIN_REQUEST_BYTES
    assert server.request("POST", "/v1/login/token", {"device_code": large})[0] == 400
    assert as_page(server, f"/console/sign-on/finish?code={large}")[0] == 400
    for body, status in ((b"{", 400), ({"device_code": "\ud800"}, 400), ({"device_code": "unknown"}, 403)):
        assert server.request("POST", "/v1/login/token", body)[0] == status
    assert [server.request(*each)[0] for each in (("GET", "/v1/login"), ("POST", "/v1/logout"))] == [401, 401]


def test_a_server_without_single_sign_on_says_so(remote, tmp_path):
    caller = remote.caller("someone")
    assert "has no single sign-on" in caller("login", env={"STOCKADE_HOME": tmp_path}).stderr
    assert as_page(remote, "/console/sign-on/offer") == (200, {"is_offered": False})
    assert "set STOCKADE_SERVER" in remote("login").stderr
