"""Short-lived credentials are fetched when first wanted, kept until they expire, and never seen inside."""

import base64
import itertools
import json
import time
from urllib.parse import parse_qsl

import pytest

import lab
from lab.box import Box
from lab.waiting import eventually
from stockade.model import limits
from stockade.server.credentials import values

TOKEN_URL = "https://login.example.com/token"
OAUTH = ["--token-url", TOKEN_URL, "--client-id", "the client"]
CALL = 'curl -sS -H "Authorization: Bearer $KEY" https://api.example.com/user'


class Endpoint:
    """Each refresh token works once."""

    def __init__(self, life):
        self.life, self.forms, self.refresh_token = life, [], "refresh-token-0"
        self._numbers = itertools.count(1)

    def __call__(self, request, sock):
        self.forms.append(form := dict(parse_qsl(request.body.decode())))
        login = request.header("Authorization")
        form["login"] = login and base64.b64decode(login.split()[1]).decode()
        if form.get("refresh_token", self.refresh_token) != self.refresh_token:
            refusal = {"error": "invalid_grant", "error_description": f"{form['refresh_token']} is spent"}
            return sock.sendall(lab.response(json.dumps(refusal).encode(), 400))
        number = next(self._numbers)
        self.refresh_token = f"refresh-token-{number}"
        answer = {
            "access_token": f"access-token-{number}",
            "expires_in": self.life,
            "refresh_token": self.refresh_token,
        }
        sock.sendall(lab.response(json.dumps(answer).encode()))


@pytest.fixture
def box_with(stockade, tmp_path, internet):
    made = []

    def make(*options, value="", install=stockade):
        install.ok("credential", "set", "brief", "--env", "KEY", "--host", "api.example.com", *options, input=value)
        (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [brief]}]")
        made.append(Box(install, "--policy", policy))
        return made[-1]

    yield make
    for box in made:
        box.__exit__()
    stockade("credential", "delete", "brief")


def sent(internet):
    return [each.header("Authorization").split()[1] for each in internet.requests if each.path == "/user"]


def test_client_credentials_are_exchanged_once_for_many_requests(box_with, internet):
    internet.route("/token", endpoint := Endpoint(life=3600))
    internet.route("/echo", lambda request, sock: sock.sendall(lab.response(request.header("Authorization").encode())))
    box = box_with(
        "--oauth",
        "client-credentials",
        *OAUTH,
        "--scope",
        "a",
        "--scope",
        "b",
        "--param",
        "audience=x",
        value="client+secret\n",
    )

    box.ok(f"{CALL} & {CALL} & {CALL}; wait; {CALL}")

    assert sent(internet) == ["access-token-1"] * 4
    assert endpoint.forms == [
        {"grant_type": "client_credentials", "scope": "a b", "audience": "x", "login": "the+client:client%2Bsecret"}
    ]
    assert box.ok(CALL.replace("user", "echo")) == box.ok('printf "Bearer $KEY"')
    assert box.curl(TOKEN_URL).returncode == 6
    assert "access-token-1" not in str(box.stockade.audit())


@pytest.mark.slow
def test_a_refresh_token_is_rotated_and_outlasts_the_server(box_with, internet, fresh_stockade):
    internet.route("/token", endpoint := Endpoint(life=1))
    value = json.dumps({"refresh_token": "refresh-token-0", "client_secret": "hush-hush"})
    box = box_with("--oauth", "refresh-token", *OAUTH, "--secret-in-body", value=value, install=fresh_stockade())

    eventually(lambda: box.ok(CALL) and "access-token-2" in sent(internet))
    box.stockade.ok("server", "stop")

    assert box.ok(CALL) == "ok\n"
    assert [each["refresh_token"] for each in endpoint.forms] == [f"refresh-token-{n}" for n in range(3)]
    assert {(each["client_secret"], each["login"]) for each in endpoint.forms} == {("hush-hush", None)}
    internet.route("/history", lambda _, sock: sock.sendall(lab.response(b"access-token-1 access-token-2")))
    assert box.ok("curl -sS https://api.example.com/history") == box.ok('printf "$KEY $KEY"')
    assert not any(b"refresh-token-3" in file.read_bytes() for file in box.stockade.home.glob("stockade.db*"))


def test_a_failed_renewal_is_a_502_that_names_the_credential_and_is_not_repeated_for_each_request(box_with, internet):
    internet.route("/token", endpoint := Endpoint(life=3600))
    began = time.monotonic()
    box = box_with("--oauth", "refresh-token", *OAUTH, value="a-spent-token")

    reply = box.ok(f"{CALL} -i '{CALL.split()[-1]}?[1-20]'")

    assert reply.count("HTTP/2 502") == reply.count("credential brief could not be renewed") == 21
    assert ("invalid_grant" in reply, "a-spent-token" in reply, sent(internet)) == (True, False, [])
    assert len(endpoint.forms) <= 1 + (time.monotonic() - began) / limits.RENEWAL_PAUSE_SECONDS


def test_the_token_endpoint_is_behind_the_guard_and_tls(box_with, internet):
    internet.resolver.set("login.example.com", lab.LINK_LOCAL_MOCK)
    box = box_with("--oauth", "client-credentials", *OAUTH, value="client-secret")
    assert "address-guard" in box.ok(CALL)

    box = box_with(
        "--oauth",
        "client-credentials",
        "--token-url",
        "https://expired.example.com/",
        "--client-id",
        "a",
        value="client-secret",
    )
    assert "certificate has expired" in box.ok(CALL)
    assert internet.requests == []


@pytest.mark.not_on("cluster", reason="it counts the runs in a file of this machine")
def test_a_command_is_run_again_only_once_its_value_has_expired(box_with, internet, tmp_path):
    runs = tmp_path / "runs"
    answer = '{"token": "from-command-%d", "expires_in": %d}'
    script = f"echo >>{runs}; n=$(wc -l <{runs}); printf '{answer}' $n $((n * n * n * n))"
    box = box_with("--command", script)

    eventually(lambda: box.ok(CALL) and "from-command-2" in sent(internet))
    box.ok(f"{CALL}; {CALL}")

    assert (sent(internet)[0], sent(internet)[-3:], runs.read_text()) == (
        "from-command-1",
        ["from-command-2"] * 3,
        "\n\n",
    )
    assert "from-command" not in str(box.stockade.json("credential", "list"))


def test_the_placeholder_has_the_shape_of_the_token(box_with, internet):
    token = "ya29." + "k" * 120
    box = box_with("--command", f"echo {token}")

    placeholder = box.ok(f"{CALL} >&2; printf $KEY")

    assert (placeholder[:5], len(placeholder), placeholder != token) == ("ya29.", len(token), True)
    assert sent(internet) == [token]


@pytest.mark.parametrize("zone", ["EAST-9", "WEST+8"])
@pytest.mark.parametrize("exact", [{}, {"expires_on": 0}])
def test_azures_expiry_is_in_local_time(monkeypatch, zone, exact):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            local = time.strftime("%Y-%m-%d %H:%M:%S.000000", time.localtime(end := int(time.time()) + 3600))
            answer = json.dumps({"accessToken": "a-token", **dict.fromkeys(exact, end), "expiresOn": local})
            renew_at = values.parse_token(answer, "it", 1).renew_at
    finally:
        time.tzset()

    assert renew_at == pytest.approx(end - limits.RENEWAL_MARGIN_SECONDS, abs=0.01)


def test_a_failing_command_is_a_502_that_repeats_nothing_it_said(box_with, internet):
    box = box_with("--command", "echo half-a-secret; echo half-a-secret >&2; exit 3")

    reply = box.ok(f"{CALL} -i")

    assert ("brief could not be renewed: its command ended with status 3" in reply, sent(internet)) == (True, [])
    assert "half-a-secret" not in reply + str(box.records()) + box.stockade.logs()


@pytest.mark.parametrize(
    ("options", "value", "fix"),
    [
        (["--oauth", "refresh-token"], "x", "--token-url"),
        (["--oauth", "refresh-token", "--token-url", "http://login.example.com/", "--client-id", "a"], "x", "https://"),
        (["--oauth", "client-credentials", *OAUTH], "", "client secret is empty"),
        (["--oauth", "client-credentials", *OAUTH, "--command", "true"], "", "keep one"),
        (["--ttl", "1m"], "x", "--command or --oauth"),
        (["--aws"], "a:b", "drop --env"),
    ],
)
def test_options_that_cannot_work_are_refused_with_their_fix(stockade, options, value, fix):
    result = stockade("credential", "set", "wrong", "--env", "KEY", "--host", "api.example.com", *options, input=value)

    assert (result.returncode != 0, fix in result.stderr) == (True, True), result.stderr
