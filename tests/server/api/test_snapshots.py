"""Whose snapshots and forks are, and how much of them a user may have."""

import pytest

from lab import sdk
from lab.remote import Remote
from lab.sdk import output
from stockade import Forbidden

pytestmark = pytest.mark.slow


def test_snapshots_and_forks_belong_to_the_sandboxs_owner_and_count_against_their_quotas(session_internet):
    with Remote(session_internet, {"STOCKADE_MAX_SANDBOXES": "2", "STOCKADE_MAX_SNAPSHOT_SPACE": "3Mi"}) as install:
        alice, bob = install.caller("alice"), install.caller("bob")
        admin, auditor = install.caller("operator", "admin"), install.caller("inspector", "auditor")
        box = sdk.create(alice)
        output(box, "head -c 2M /dev/urandom >one")
        for rest, body in (("snapshots", {"name": "base"}), ("forks", {})):
            target = f"/v1/sandboxes/{box.id}/{rest}"
            assert [each.request("POST", target, body)[0] for each in (bob, auditor, admin)] == [404, 403, 201]
        assert [each["owner"] for each in admin.json("sandbox", "list")] == ["alice", "alice"]
        assert [len(each.json("snapshot", "list")) for each in (alice, auditor, bob)] == [1, 1, 0]
        assert "there is no snapshot" in bob("sandbox", "create", "--from", "base").stderr

        with pytest.raises(Forbidden, match="at most 2 sandboxes"):
            box.fork()
        alice.ok("sandbox", "delete", alice.json("sandbox", "list")[1]["name"])
        box.fork()[0].delete()

        output(box, "rm one; head -c 2M /dev/urandom >two")
        for step in (box.snapshot, box.fork):
            with pytest.raises(Forbidden, match="STOCKADE_MAX_SNAPSHOT_SPACE"):
                step()
        attempts = [(bob, ""), (bob, "?owner=alice"), (auditor, "?owner=alice"), (alice, "")]
        statuses = [each.request("DELETE", f"/v1/snapshots/base{query}")[0] for each, query in attempts]
        assert statuses == [404, 403, 403, 204]
        assert box.snapshot("next") == "next"
        acts = [(each.get("actor"), each.get("action"), each.get("detail")) for each in alice.audit()]
        assert {("operator", "snapshot.create", "base"), ("alice", "snapshot.delete", "base")} <= set(acts)
