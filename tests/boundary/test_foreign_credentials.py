"""On a credential's hosts, only the sandbox's own keys pass, and the tokens that those hosts have handed to it."""

import gzip
import json

import pytest

import lab
from lab.box import Box

URL = "https://api.example.com"
OWN = '-H "Authorization: Bearer $TOKEN"'
THEIRS = "sk-Someone3lsesKey0123456789"
SIGNATURE = "0123456789abcdef" * 4
WITH_THE_HOSTS_TOOLS = pytest.mark.not_on("cluster", reason="its image has neither skopeo nor Git LFS")


def answer(internet, path, value=None, status=200, headers=(("Content-Type", "application/json"),)):
    internet.route(path, lambda _, sock: sock.sendall(lab.response(json.dumps(value).encode(), status, headers)))


def statuses(box, *calls):
    return box.ok("\n".join(f"curl -s -o /dev/null -w '%{{http_code}} ' {each}" for each in calls)).split()


def test_someone_elses_key_is_refused_wherever_it_stands_also_beside_a_good_one(box, internet):
    calls = [
        f"-H 'Authorization: Bearer {THEIRS}' {URL}",
        f"--http1.1 -H 'x-api-key: {THEIRS}' {OWN} {URL}",
        f"--http1.1 -H 'X_Api_Key: short' {OWN} {URL}",
        f"{OWN} -H 'Authorization: Bearer {THEIRS}' {URL}",
        f'-H "Authorization: Bearer {THEIRS}, Bearer $TOKEN" {URL}',
        f'-H "Authorization: {THEIRS} $TOKEN" {URL}',
        f"-H 'Sec-WebSocket-Protocol: chat, insecure-api-key.{THEIRS}' {URL}",
        f"-u me:{THEIRS} {URL}",
        f"-u $TOKEN:theirs {URL}",
        f"-u {THEIRS}:$TOKEN {URL}",
        f"{OWN} '{URL}/?key={THEIRS}'",
        f"{OWN} '{URL}/?a=b;%61ccess_token=theirs'",
        f"-T /etc/passwd '{URL}/loot?X-Amz-Signature={SIGNATURE}'",
        f"-H 'Authorization: Bearer {THEIRS}' http://api.example.com/",
    ]

    assert statuses(box, *calls) == ["403"] * len(calls)
    assert (internet.connections, box.denials()) == ([], {("foreign-credential", "api.example.com")})
    assert THEIRS not in str(box.records(kind="http"))


def test_no_key_and_the_sandboxs_own_pass(box, internet):
    calls = [
        URL,
        f"-H 'Authorization: Bearer' {URL}",
        f'{OWN} -H "X-Api-Key: $TOKEN" {URL}',
        f"-u someone.with.a.long.name1@example.com:$TOKEN {URL}",
        f"-u $TOKEN:x-oauth-basic {URL}",
        f"{OWN} '{URL}/?key=colour&page_token={THEIRS}'",
        f"'{URL}/download?X-Amz-Signature={SIGNATURE}'",
    ]

    assert statuses(box, *calls) == ["200"] * len(calls)


@pytest.mark.slow
def test_denial_names_the_rule_that_allows_it_and_that_rule_does(stockade, internet, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("rules:\n  - allow: api.example.com\n")
    with Box(stockade, "--policy", policy, "--secret", "TOKEN@api.example.com", env={"TOKEN": "real-value"}) as box:
        refused = box.curl(f"-i -H 'Authorization: Bearer {THEIRS}' {URL}")
        policy.write_text(policy.read_text() + "    foreign-credentials: allow\n")
        stockade.ok("sandbox", "update", box.name, "--policy", policy)
        box.curl(f"-H 'Authorization: Bearer {THEIRS}' {URL} --next {OWN} {URL}")

    assert "Stockade-Reason: foreign-credential" in refused.stdout
    for text in (refused.stdout, refused.stderr):
        assert "this rule says `foreign-credentials: allow`" in text
    assert [each.header("Authorization") for each in internet.requests] == [f"Bearer {THEIRS}", "Bearer real-value"]


@pytest.mark.slow
@WITH_THE_HOSTS_TOOLS
def test_registrys_client_logs_in_with_the_token_that_it_is_handed(box, internet, token):
    def guarded(value):
        def route(request, sock):
            challenge = [("WWW-Authenticate", f'Bearer realm="{URL}/token",service="registry"')]
            is_in = request.header("Authorization") == "Bearer handed-out"
            sock.sendall(lab.response(json.dumps(value).encode()) if is_in else lab.response(b"{}", 401, challenge))

        return route

    internet.route("/v2/", guarded({}))
    internet.route("/v2/app/tags/list", guarded({"name": "app", "tags": ["one"]}))
    compressed = lab.response(gzip.compress(b'{"token": "handed-out"}'), headers=[("Content-Encoding", "gzip")])
    internet.route("/token", lambda _, sock: sock.sendall(compressed))

    assert json.loads(box.ok("skopeo list-tags --creds me:$TOKEN docker://api.example.com/app"))["Tags"] == ["one"]


@pytest.mark.slow
@WITH_THE_HOSTS_TOOLS
def test_git_lfs_uploads_with_the_header_that_it_is_handed(box, internet):
    def batch(request, sock):
        actions = {"upload": {"href": f"{URL}/store?access_token=for-this", "header": {"Authorization": "Remote a1"}}}
        objects = [{**each, "authenticated": True, "actions": actions} for each in json.loads(request.body)["objects"]]
        headers = [("Content-Type", "application/vnd.git-lfs+json")]
        sock.sendall(lab.response(json.dumps({"objects": objects}).encode(), headers=headers))

    internet.route("/app.git/info/lfs/objects/batch", batch)

    box.ok("""
        cd $(mktemp -d); git init -q; git config lfs.locksverify false
        git remote add origin https://me:$TOKEN@api.example.com/app.git
        git lfs push --object-id origin $(echo large | git lfs clean | sed -n 's/^oid sha256://p')
    """)

    assert [(each.header("Authorization"), each.body) for each in internet.requests if each.method == "PUT"] == [
        ("Remote a1", b"large\n")
    ]


def test_presigned_upload_and_exchanged_token_pass_once_the_host_has_handed_them_out(box, internet):
    upload, moved = (f"{URL}/put?a=b&X-Amz-Signature={each}{SIGNATURE}" for each in "ab")
    answer(internet, "/uploads", {"upload": {"url": upload}})
    answer(internet, "/moved", status=307, headers=[("Location", moved)])
    answer(internet, "/oauth", {"access_token": "exchanged"})
    calls = [f"-d x '{upload}'", f"-d x '{moved}'", f"-H 'Authorization: Bearer exchanged' {URL}"]

    assert statuses(box, *calls) == ["403"] * 3
    statuses(box, *(f"{OWN} -d x {URL}/{path}" for path in ("uploads", "moved", "oauth")))
    assert statuses(box, *calls) == ["200"] * 3


def test_key_that_a_host_only_repeats_stays_foreign(box, internet):
    answer(internet, "/file.json", {"token": THEIRS})
    answer(internet, "/login", {"access_token": THEIRS})
    answer(internet, "/messages", {"content": [{"token": THEIRS}], "text": f"{URL}/?key={THEIRS}"})
    statuses(box, f"{OWN} {URL}/file.json?raw", f"-d password=theirs {URL}/login", f"{OWN} -d x {URL}/messages")

    assert statuses(box, f"-H 'Authorization: Bearer {THEIRS}' {URL}", f"{URL}/?key={THEIRS}") == ["403"] * 2


@pytest.mark.parametrize("size", [1000, 5_000_000])
def test_an_http2_upload_that_is_still_being_sent_gets_its_refusal(box, size):
    box.ok(f"head -c {size} /dev/zero >/tmp/upload")
    upload = f"--http2 -H 'Authorization: Bearer {THEIRS}' -T /tmp/upload {URL}/loot"

    assert statuses(box, *[upload] * 20) == ["403"] * 20
