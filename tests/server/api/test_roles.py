import json

import pytest

from lab import sdk
from lab.sdk import output
from stockade import Forbidden, NotFound, Sandbox

POLICY = {"text": "rules:\n  - allow: '*'\n"}
# In an order that leaves the install as it was.
ADMINISTRATIVE = [
    ("PUT", "/v1/policies/shared", POLICY, "policy.set"),
    ("DELETE", "/v1/policies/shared", None, "policy.delete"),
    ("PUT", "/v1/ceiling", POLICY, "policy.set"),
    ("DELETE", "/v1/ceiling", None, "policy.delete"),
    ("POST", "/v1/halt", None, "halt"),
    ("POST", "/v1/resume", None, "resume"),
    ("POST", "/v1/tokens", {"user": "someone", "role": "admin"}, "token.create"),
]
ON_A_SANDBOX = [
    ("PATCH", "", {"allow": ["more.example.com"]}),
    ("PUT", "/file?path=note", b"text"),
    ("GET", "/file?path=note", None),
    ("GET", "/path?path=note", None),
    ("GET", "/archive?path=note", None),
    ("GET", "/proxy-url", None),
    ("PUT", "/ports/8000", None),
    ("POST", "/stop", None),
    ("POST", "/start", None),
    ("DELETE", "", None),
]


def records(caller, query=""):
    return caller.request("GET", f"/v1/audit?{query}")[1]["records"]


def test_only_an_admin_changes_what_is_shared_and_each_attempt_is_audited(admin, alice, auditor):
    for method, target, body, action in ADMINISTRATIVE:
        assert [each.request(method, target, body)[0] for each in (alice, auditor)] == [403, 403], target
        assert admin.request(method, target, body)[0] < 300
        latest = [(each["actor"], each["action"]) for each in records(auditor, "latest=true&limit=3")]
        assert latest == [("alice", "api.request"), ("inspector", "api.request"), ("operator", action)]
    assert [each.request("POST", "/v1/server/stop")[0] for each in (alice, auditor)] == [403, 403]


@pytest.mark.slow
def test_only_its_owner_or_an_admin_uses_a_sandbox(admin, alice, bob, auditor):
    for allowed in (alice, admin):
        box = sdk.create(alice)
        for method, rest, body in ON_A_SANDBOX:
            statuses = [
                each.request(method, f"/v1/sandboxes/{box.id}{rest}", body)[0] for each in (bob, auditor, allowed)
            ]
            assert statuses in ([404, 403, 200], [404, 403, 204]), (method, rest)


@pytest.mark.slow
def test_only_an_admin_reaches_a_port_of_the_host(admin, alice):
    assert alice.request("POST", "/v1/sandboxes", {"host_ports": [5432]})[0] == 403
    status, view = admin.request("POST", "/v1/sandboxes", {"host_ports": [5432]})
    assert (status, view["host_ports"]) == (201, [5432])
    admin.ok("sandbox", "delete", view["name"])


def test_exec_is_for_the_owner_or_an_admin_and_is_audited_like_a_copy(admin, bob, auditor, alices_box):
    assert "there is no sandbox" in bob("exec", alices_box.name, "--", "true").stderr
    with sdk.pointed_at(auditor), pytest.raises(Forbidden):
        Sandbox.get(alices_box.name).exec(["true"])
    admin.ok("exec", alices_box.name, "--", "echo", "a b")
    alices_box.write_file("note", "text")
    acts = [(each["actor"], each["action"], each["detail"]) for each in alices_box.audit()[-2:]]
    assert acts == [("operator", "sandbox.exec", "echo 'a b'"), ("alice", "sandbox.copy", "write /workspace/note")]


def test_a_user_sees_only_their_own(alice, bob, auditor, alices_box):
    credential = {"value": "alices-stored-secret", "env": "KEY", "hosts": ["api.example.com"]}
    assert alice.request("PUT", "/v1/credentials/alices", credential)[0] == 200
    for collection in ("sandboxes", "volumes", "credentials", "audit", f"audit?sandbox={alices_box.name}"):
        seen = [json.dumps(each.request("GET", f"/v1/{collection}")[1]) for each in (alice, auditor, bob)]
        assert ['"owner": "alice"' in each for each in seen] == [True, True, False], collection
        assert not [value for value in ("alices-secret", credential["value"]) if value in "".join(seen)]
    for target in (f"sandboxes/{alices_box.name}/logs", f"digests/{alices_box.info()['policy']['digest']}"):
        assert [each.request("GET", f"/v1/{target}")[0] for each in (alice, auditor, bob)] == [200, 200, 404]
    for target in ("audit?owner=alice", "audit/verify", "audit/export"):
        assert [each.request("GET", f"/v1/{target}")[0] for each in (auditor, bob)] == [200, 403]
    for target in ("volumes/alices", "credentials/alices"):
        assert [bob.request("DELETE", f"/v1/{target}{query}")[0] for query in ("", "?owner=alice")] == [404, 403]


@pytest.mark.slow
def test_volumes_of_the_same_name_are_each_users_own(bob, alices_box):
    output(alices_box, "touch /data/private")
    assert bob.sh("ls -A /data; echo end", "--volume", "alices:/data").stdout == "end\n"
    bob.ok("volume", "delete", "alices")
    assert output(alices_box, "ls /data") == "private"


def test_an_auditor_makes_nothing_and_gets_no_way_in(auditor, alices_box):
    for method, target, body in (
        ("POST", "sandboxes", {}),
        ("POST", "images", {"reference": "registry.example.com/tool"}),
        ("POST", "images/prune", None),
        ("POST", "images/build", {"tag": "tool", "command": ["true"]}),
        ("POST", "images/setup", {"setup": "true"}),
        ("PUT", "credentials/key", {"value": "value", "env": "KEY", "hosts": ["api.example.com"]}),
        ("PUT", "leases/lease", None),
        ("DELETE", "volumes/any", None),
    ):
        assert auditor.request(method, f"/v1/{target}", body)[0] == 403
    assert auditor.request("GET", f"/v1/sandboxes/{alices_box.name}")[1]["ports"] == [{"port": 8000, "url": None}]
    assert "stockade_token" in alices_box.url(8000)


@pytest.mark.slow
def test_an_admin_shares_a_credentials_use_and_never_its_value(admin, alice, bob, internet):
    credential = {"value": "the-teams-secret", "env": "TEAM", "hosts": ["api.example.com"], "share": ["bob"]}
    assert alice.request("PUT", "/v1/credentials/team", credential)[0] == 403
    assert admin.request("PUT", "/v1/credentials/team", credential)[0] == 200
    policy = {"rules": [{"allow": "api.example.com", "credentials": ["team"]}]}
    assert (
        "no credential team"
        in alice.request("POST", "/v1/sandboxes", {"policy": {"text": json.dumps(policy)}})[1]["message"]
    )

    box, fetch = (
        sdk.create(bob, policy=policy),
        'env; curl -s -H "Authorization: Bearer $TEAM" https://api.example.com/',
    )
    assert "the-teams-secret" not in output(box, fetch) + bob.ok("credential", "list", "--json")
    assert internet.requests[-1].header("Authorization") == "Bearer the-teams-secret"
    admin.request("PUT", "/v1/credentials/team", credential | {"share": []})
    output(box, fetch)
    assert "the-teams-secret" not in internet.requests[-1].header("Authorization")
    box.delete()
    with pytest.raises(NotFound):
        box.info()
