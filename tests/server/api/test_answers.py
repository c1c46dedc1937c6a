"""Who may answer a question or allow a denied call, and how far."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import sdk
from lab.console_client import Visitor
from lab.waiting import eventually
from stockade import AsyncApproval
from stockade.model import limits

pytestmark = pytest.mark.slow

CEILING = {"text": "rules:\n  - deny: never.example.com\n  - ask: both.example.com\n  - allow: '*'\n"}
POLICY = {
    "rules": [
        {"deny": "admin.example.com"},
        {"ask": "both.example.com"},
        {"allow": "git.example.com", "git": [{"repo": "app"}]},
    ]
}


@pytest.fixture
def box(remote, admin, internet):
    assert admin.request("PUT", "/v1/ceiling", CEILING)[0] == 200
    box = sdk.create(remote.caller("carol"), policy=POLICY)
    yield box
    box.delete()
    admin.request("DELETE", "/v1/ceiling")


@pytest.fixture(scope="module")
def carol(remote):
    return remote.caller("carol")


def answer(caller, question, given="sandbox"):
    return caller.request("POST", f"/v1/approvals/{question['id']}", {"answer": given})[0]


def test_owner_answers_for_the_policy_and_only_an_admin_for_the_ceiling(box, carol, bob, auditor, admin, internet):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(sdk.output, box, "curl -s https://both.example.com/")
        [own] = eventually(lambda: carol.request("GET", "/v1/approvals")[1])
        assert (own["layer"], own["owner"], own["sandbox"]) == ("policy", "carol", box.name)
        assert [each.request("GET", "/v1/approvals")[1] for each in (bob, auditor)] == [[], [own]]
        assert answer(carol, own, "none") == 400
        assert [answer(each, own) for each in (bob, auditor, carol)] == [404, 403, 204]

        [above] = eventually(lambda: carol.request("GET", "/v1/approvals")[1])
        assert (above["layer"], answer(carol, above), internet.resolver.queries) == ("ceiling", 403, [])
        with sdk.pointed_at(admin):
            asyncio.run(asyncio.run(AsyncApproval.list(box.id))[0].allow())
        assert call.result() == "ok"

    answers = [each["actor"] for each in box.audit() if each.get("action") == "approval.allow"]
    assert answers == ["carol", "operator"]


def test_sandbox_has_no_way_to_the_api_that_answers(box, remote, carol):
    carol.ok("sandbox", "update", box.name, "--allow", "0.0.0.0/0", "--allow", "*")
    header = f"-H 'Authorization: Bearer {carol.token}'"
    doors = f"curl -sk {header} https://localhost:{remote.port}/v1/approvals; ls {remote.home}"

    assert sdk.output(box, f"{doors}; curl -s https://www.example.com/") == "ok"
    assert carol.request("GET", "/v1/approvals") == (200, [])


def test_denied_call_is_allowed_by_itself_and_on_record(box, carol, bob, auditor, internet):
    def allow(caller, **call):
        return caller.request("POST", f"/v1/sandboxes/{box.name}/allow", call)

    call = {"host": "admin.example.com", "port": 443, "method": "GET", "path": "/a"}
    assert [allow(each, **call)[0] for each in (bob, auditor, carol, carol)] == [404, 403, 200, 200]
    assert allow(carol, host="new.example.com", port=None)[0] == 200
    box.exec("curl https://admin.example.com/a https://admin.example.com/b https://new.example.com/c")
    assert [each.path for each in internet.requests] == ["/a"]
    # The lookup opened nothing, and now the call that was wanted has a record.
    wanted = {name: box.audit(denied=True)[-1][name] for name in call}
    assert wanted == {"host": "new.example.com", "port": 443, "method": "GET", "path": "/c"}
    assert allow(carol, **wanted)[0] == 200
    box.exec("curl https://new.example.com/c https://new.example.com:8443/c --next -d x https://new.example.com/c")
    assert [(each.method, each.port, each.path) for each in internet.requests[1:]] == [("GET", 443, "/c")]

    for host in ("never.example.com", "both.example.com"):
        status, failure = allow(carol, host=host, port=443)
        assert (status, "ceiling" in failure["message"]) == (403, True)
    assert allow(carol, host="git.example.com", port=443, method="POST", path="/app/git-receive-pack")[0] == 409
    assert allow(carol, host="*", port=443)[0] == 400
    allowed = [(each["actor"], each["detail"]) for each in box.audit() if each.get("action") == "sandbox.allow"]
    assert allowed == [
        ("carol", "GET admin.example.com:443/a"),
        ("carol", "new.example.com"),
        ("carol", "GET new.example.com:443/c"),
    ]


def test_another_users_calls_are_not_learned_or_explained(box, bob, carol):
    for command in (("learn", box.name), ("explain", "--sandbox", box.name, "git.example.com")):
        assert [each("policy", *command).returncode for each in (bob, carol)] == [1, 0]


def test_only_the_owner_or_an_admin_takes_an_exception_back(box, carol, bob, auditor, admin):
    def allow(path):
        call = {"host": "admin.example.com", "port": 443, "method": "GET", "path": path}
        return carol.request("POST", f"/v1/sandboxes/{box.name}/allow", call)

    assert "facts.path_rest" in allow("/".ljust(limits.RECORD_TEXT, "x"))[1]["message"]
    assert [allow(path)[0] for path in ("/a", "/b", "/c")] == [200] * 3
    a, b, c = listed = box.exceptions()
    assert (a["kind"], a["call"]) == ("exception", "GET admin.example.com:443/a")
    assert [each.request("GET", "/v1/exceptions")[1] for each in (bob, auditor)] == [[], listed]
    assert bob.request("GET", f"/v1/exceptions?sandbox={box.name}")[0] == 404

    visitors = [Visitor(each).log_in() for each in (bob, auditor, admin, admin)]
    assert [each.ask("GET", f"/v1/console/sandboxes/{box.id}")[0] for each in visitors] == [404, 200, 200, 200]
    assert [each.ask("POST", f"/v1/sandboxes/{box.id}/stop")[0] for each in visitors[:2]] == [404, 403]
    target = f"/v1/sandboxes/{box.id}/exceptions/{a['id']}"
    assert [each.ask("DELETE", target)[0] for each in visitors] == [404, 403, 204, 404]
    box.revoke_exception(b["id"])
    assert "`stockade exception list`" in carol("exception", "revoke", b["id"]).stderr
    assert box.exceptions() == [c]
    acts = [(each["actor"], each["detail"]) for each in box.audit() if each.get("action") == "sandbox.revoke"]
    assert acts == [("operator", a["call"]), ("carol", b["call"])]
