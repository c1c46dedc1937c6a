"""A workload's own token in place of a static one: from a real provider, and from an issuer that a test controls."""

import asyncio
import base64
import http.client
import json
import time

import pytest
from joserfc import jws
from joserfc.jwk import ECKey, OctKey

from lab import sdk
from stockade import Unauthenticated, Unavailable
from stockade.model import limits
from stockade.server.access import workloads
from stockade.server.access.issuer import Issuer
from stockade.server.access.issuer_client import IssuerClient

ISSUER, PATIENT = "https://ci.example.com", "patient"
KEY, OTHER_KEY = (ECKey.generate_key("P-256", auto_kid=True) for _ in range(2))
RULES = [
    {
        "subject": "repo:acme/app:*",
        "claims": {"ref_protected": "true", "a.b.team": "ops"},
        "user": "ops",
        "role": "admin",
    },
    {"subject": "repo:acme/app:*", "user": "app"},
    {"subject": "job[1]?", "user": "literal", "role": "auditor"},
]


def signed(key=KEY, header=None, **changes):
    claims = {"iss": ISSUER, "aud": ["stockade"], "sub": "repo:acme/app:main", "exp": time.time() + 3600} | changes
    payload = json.dumps({name: value for name, value in claims.items() if value is not None})
    header = {"alg": "ES256", "kid": key.kid} | (header or {})
    return jws.serialize_compact(header, payload, key, algorithms=[header["alg"]])


def with_header(header):
    return ".".join(
        [base64.urlsafe_b64encode(json.dumps(header).encode()).decode().rstrip("="), *signed().split(".")[1:]]
    )


def serve(internet, path, document, status="200 OK"):
    def answer(_, sock):
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        sock.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    internet.route(path, answer)


def publish(internet, *keys):
    serve(internet, "/.well-known/openid-configuration", {"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys"})
    serve(internet, "/keys", {"keys": [{"kty": "unheard-of"}, 5, *(each.as_dict(private=False) for each in keys)]})


@pytest.fixture(scope="module")
def module_ci(new_install):
    usual = {"name": "ci", "issuer": ISSUER, "audience": "stockade", "rules": RULES}
    patient = usual | {"name": "patient", "issuer": PATIENT, "keys": f"{ISSUER}/keys", "grace": "1h", "session": "1h"}
    with new_install({"workloads": [usual, patient]}) as install:
        yield install


@pytest.fixture
def ci(module_ci, internet):
    publish(internet, KEY)
    return module_ci


@pytest.fixture
def issuer(internet):
    publish(internet, KEY)
    return Issuer(ISSUER, IssuerClient(internet.ca_file.read_text(), None))


@pytest.mark.slow
def test_a_real_providers_token_stands_for_a_user_and_is_recorded_once(provider, server, tmp_path):
    (file := tmp_path / "token").write_text(provider.workload_token("urn:stockade"))
    job = server.holder(STOCKADE_TOKEN_FILE=file, STOCKADE_HOME=tmp_path / "home")
    (project := tmp_path / "project").mkdir()
    assert job.sh("echo made >note", "--workspace", project).returncode == 0
    assert (project / "note").read_text() == "made\n"
    [record] = server.records("workload.login")
    assert (record["actor"], record["detail"]) == ("jobs:builds", f"nightly of {provider.issuer} as user")
    assert "does not open the console" in job("console").stderr

    inside = {"STOCKADE_TOKEN_FILE": file.rename(project / "token")}
    assert "holds STOCKADE_TOKEN_FILE" in job.sh("true", "--workspace", project, env=inside).stderr
    file.write_text(provider.workload_token("urn:another"))
    assert "ask for the audience 'urn:stockade'" in job("sandbox", "list").stderr


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, ["ci:app", "user"]),
        ({"aud": "stockade", "nbf": time.time() + 30, "exp": 10**400}, ["ci:app", "user"]),
        ({"ref_protected": True, "a.b": {"team": ["dev", "ops"]}}, ["ci:ops", "admin"]),
        ({"ref_protected": False, "a.b": {"team": "ops"}}, ["ci:app", "user"]),
        ({"sub": "job[1]?"}, ["ci:literal", "auditor"]),
        ({"iss": PATIENT}, ["patient:app", "user"]),
    ],
)
def test_the_first_rule_that_fits_gives_the_user_and_the_role(ci, claims, expected):
    about = ci.holder(signed(**claims)).request("GET", "/v1/server")[1]
    assert [about.get("user"), about.get("role")] == expected, about


def test_any_other_token_is_refused_with_its_cause_and_recorded(ci):
    public_as_secret = OctKey.import_key(json.dumps(KEY.as_dict(private=False)), {"kid": KEY.kid})
    for token, said in (
        (signed(sub="repo:acme/apple:main"), "no rule gives a role to repo:acme/apple:main"),
        (signed(sub="job1x"), "no rule"),
        (signed(sub=None), "'sub'"),
        (signed(aud="stockade-2"), "'aud'"),
        (signed(aud=None), "'aud'"),
        (signed(aud=[]), "'aud'"),
        (signed(exp=None), "'exp'"),
        (signed(exp=float("nan")), "'exp'"),
        (signed(exp=time.time() - 1), "has expired"),
        (signed(iss=PATIENT, exp=time.time() - 1), "has expired"),
        (signed(nbf=time.time() + 3600), "check the clocks"),
        (signed(iss="https://other.example.com"), "is not trusted"),
        (signed(iss=[ISSUER]), "malformed"),
        (signed(padding="x" * limits.WORKLOAD_TOKEN_BYTES), "too long"),
        (signed(OTHER_KEY), "not signed with a key"),
        (signed(OTHER_KEY, {"kid": KEY.kid, "jwk": OTHER_KEY.as_dict(private=False)}), "not signed with a key"),
        (signed(public_as_secret, {"alg": "HS256"}), "algorithm"),
        (with_header({"alg": "none", "kid": KEY.kid}).rpartition(".")[0] + ".", "algorithm"),
        (with_header({"alg": "RS256", "kid": KEY.kid}), "not signed with a key"),
        (with_header({"alg": ["ES256"], "kid": {}, "crit": 5}), "not signed with a key"),
        (with_header(["alg"]), "the token is"),
        ("é.é.é", "malformed"),
    ):
        status, body = ci.holder(token).request("GET", "/v1/sandboxes")
        assert (status, said in body["message"]) == (401, True), (said, body)
    assert "repo:acme/apple:main" in "".join(
        each["detail"] for each in ci.records("workload.login") if not each["actor"]
    )


@pytest.mark.slow
def test_the_token_file_is_read_anew_as_it_rotates(ci, tmp_path):
    job = ci.holder(STOCKADE_TOKEN_FILE=(file := tmp_path / "token"))
    assert "cannot use STOCKADE_TOKEN_FILE: No such file" in job("sandbox", "list").stderr
    file.write_text(signed(), "utf-16")
    assert "does not hold one token" in job("sandbox", "list").stderr
    file.write_text(f"{signed()}\r\n", "utf-8-sig")
    box = sdk.create(job)
    file.write_text("")  # As in the middle of a rewrite.
    assert box.exec(["true"]).exit_code == 0
    file.write_text(signed(exp=1))
    with pytest.raises(Unauthenticated, match="has expired"):
        box.exec(["true"])
    file.write_text(signed())
    box.delete()


@pytest.mark.slow
def test_what_is_open_ends_with_the_token_unless_its_issuer_has_a_grace(ci, tmp_path):
    (file := tmp_path / "token").write_text(signed(iss=PATIENT))
    box = sdk.create(ci.holder(STOCKADE_TOKEN_FILE=file))
    file.write_text(signed(iss=PATIENT, exp=(ends := time.time() + 3)))
    with box.stream("until [ -e go ]; do sleep 0.1; done") as running:
        with pytest.raises(http.client.IncompleteRead):
            ci.holder(signed(exp=ends + 0.5)).request("PUT", "/v1/leases/held")
        ci.ok("exec", box.name, "--", "touch", "go")
        assert running.wait().exit_code == 0


def test_a_job_exchanges_its_token_for_a_login_only_if_its_issuer_has_a_session(ci, tmp_path):
    job = ci.holder(STOCKADE_HOME=tmp_path)
    assert "needs the workload's own token" in job("login", "--workload").stderr
    assert "give it a `session`" in job("login", "--workload", env={"STOCKADE_TOKEN": signed()}).stderr
    job.ok("login", "--workload", env={"STOCKADE_TOKEN": signed(iss=PATIENT)})
    assert [(each["user"], each["role"]) for each in job.json("token", "list")] == [("patient:app", "user")]

    again = ci.holder(signed(iss=PATIENT)).request("POST", "/v1/login/workload")[1]["token"]
    assert [each.request("POST", "/v1/login/workload")[0] for each in (ci.holder(again), job)] == [400, 401]


@pytest.mark.slow
def test_a_workspace_is_served_with_the_rotated_token(ci, tmp_path):
    (file := tmp_path / "token").write_text(signed())
    (project := tmp_path / "project").mkdir()
    box = sdk.create(ci.holder(STOCKADE_TOKEN_FILE=file, STOCKADE_HOME=tmp_path / "home"), workspace=project)
    file.write_text(signed(ref_protected=True, **{"a.b.team": "ops"}))  # Another user, to tell it by.
    before = len(ci.audit())
    box.exec("echo made >note")
    assert (project / "note").read_text() == "made\n"
    assert "ci:app" not in {each.get("actor") for each in ci.audit()[before:]}
    box.delete()


def test_keys_are_cached_refetched_with_a_pause_and_outlast_an_outage_for_a_while(issuer, internet, monkeypatch):
    async def outcome(key):
        try:
            return bool(await issuer.verify(signed(key), "stockade"))
        except (Unauthenticated, Unavailable) as error:
            return type(error)

    async def story():
        monkeypatch.setattr(limits, "ISSUER_REFETCH_SECONDS", 3600)
        assert await asyncio.gather(*map(outcome, [KEY, OTHER_KEY] * 20)) == [True, Unauthenticated] * 20
        assert len(internet.requests) == 2
        publish(internet, OTHER_KEY)
        monkeypatch.setattr(limits, "ISSUER_REFETCH_SECONDS", 0)
        assert [await outcome(each) for each in (KEY, OTHER_KEY, KEY)] == [True, True, Unauthenticated]

        publish(internet, KEY)  # A key that is withdrawn stops working, though no token names a new one.
        monkeypatch.setattr(limits, "ISSUER_FRESH_SECONDS", 0)
        while await outcome(OTHER_KEY) is True:
            await asyncio.sleep(0.01)
        monkeypatch.setattr(limits, "ISSUER_FRESH_SECONDS", 3600)
        serve(internet, "/keys", b"", "503 Down")
        assert [await outcome(each) for each in (OTHER_KEY, KEY)] == [Unavailable, True]
        monkeypatch.setattr(limits, "ISSUER_STALE_SECONDS", 0)
        assert await outcome(KEY) is Unavailable

    asyncio.run(story())


@pytest.mark.parametrize(
    ("path", "answer", "said"),
    [
        ("/keys", (b"<html>",), "no JSON object"),
        ("/keys", ({"keys": [], "padding": "x" * limits.ISSUER_REPLY_BYTES},), "no JSON object"),
        ("/keys", ({"keys": "none"},), "no usable key"),
        ("/keys", (b"", f"302 Found\r\nLocation: {ISSUER}/elsewhere"), "status 302"),
        ("/.well-known/openid-configuration", ({"issuer": f"{ISSUER}/"},), "write `issuer` exactly so"),
        ("/.well-known/openid-configuration", ({"issuer": ISSUER, "jwks_uri": "http://ci.example.com/keys"},), "TLS"),
    ],
)
def test_an_issuer_that_answers_oddly_is_named_as_the_cause(issuer, internet, path, answer, said):
    serve(internet, path, *answer)
    with pytest.raises(Unavailable, match=said):
        asyncio.run(issuer.verify(signed(), "stockade"))


def test_an_issuer_is_not_believed_without_its_certificate_nor_awaited_for_ever(internet, monkeypatch):
    client = IssuerClient(internet.ca_file.read_text(), None)
    with pytest.raises(Unavailable, match="certificate is not trusted"):
        asyncio.run(client.get("https://self-signed.example.com/keys"))

    async def crowd():
        calls = (client.get(f"{ISSUER}/silent") for _ in range(limits.ISSUER_CALLS + 1))
        return await asyncio.gather(*calls, return_exceptions=True)

    internet.route("/silent", lambda *_: True)
    monkeypatch.setattr(limits, "ISSUER_SECONDS", 0.5)
    failures = asyncio.run(crowd())
    assert {type(each) for each in failures} == {Unavailable}
    assert ["too many calls" in str(each) for each in failures] == [False] * limits.ISSUER_CALLS + [True]


def test_a_clusters_keys_are_fetched_as_the_pods_service_account(internet, monkeypatch, tmp_path):
    monkeypatch.setattr(workloads, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "cluster.example.com")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    with pytest.raises(Unavailable, match="for a server in a pod"):
        asyncio.run(workloads._keys_of_own_cluster())
    (tmp_path / "ca.crt").write_bytes(internet.ca_file.read_bytes())
    (tmp_path / "token").write_text("the-pods-own")
    serve(internet, "/openid/v1/jwks", {"keys": []})
    assert asyncio.run(workloads._keys_of_own_cluster()) == {"keys": []}
    assert internet.requests[-1].header("Authorization") == "Bearer the-pods-own"
