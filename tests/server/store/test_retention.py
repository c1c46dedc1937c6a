"""Retention bounds the tables beside the trail, and removes nothing that a record or a sandbox still needs."""

import dataclasses

from stockade.model import clock
from stockade.model.spec import Resources, SandboxSpec
from stockade.server.store import schema
from stockade.server.store.policies import hash_of
from stockade.server.store.records import Filter
from stockade.server.store.sandboxes import PolicyChoice, StoredSandbox
from stockade.server.store.tokens import Token

CHOICE = PolicyChoice(hash=hash_of("own text"), text="own text")
SPEC = SandboxSpec(Resources(1, 1, 1, 1), labels={"job": "1"})
BOX = StoredSandbox("id", "box", "owner", SPEC, CHOICE, 0, digest="digest")  # As the trail's records name it.
OF_A_SANDBOX = ("labels", "effective_policies", "policy_texts")


def counts(trail, *tables):
    with trail.store.database.reading() as connection:
        return [connection.exec_driver_sql(f"SELECT count(*) FROM {each}").scalar() for each in tables]


def sweep(trail, before=None):
    trail.store.retention.sweep(trail.store.retention.find_unused(), before or clock.now())


def add_box(trail):
    trail.store.sandboxes.add(BOX, {})
    trail.store.policies.keep_effective({("digest", "owner"): {"text": CHOICE.hash, "ceiling": None}})


def test_each_table_has_a_bound():
    """A new table goes into one of these, or into retention."""
    by_retention = {
        "audit",
        "audit_statuses",
        "audit_added_facts",
        *OF_A_SANDBOX,
        "policy_versions",
        "tokens",
        "spools",
    }
    deleted_with_their_thing = {"sandboxes", "credentials", "former_values", "tunnels", "shelf", "replicas", "leases"}
    deleted_with_their_thing |= {"snapshots", "archive_pieces", "archive_users"}
    of_a_fixed_size = {"settings", "audit_ends", "changes"}

    assert set(schema.metadata.tables) == by_retention | deleted_with_their_thing | of_a_fixed_size


def test_labels_and_policies_stay_for_their_sandbox_and_its_records_and_then_go(trail):
    add_box(trail)
    sweep(trail)
    assert counts(trail, *OF_A_SANDBOX) == [1, 1, 1]

    trail.request(1)
    trail.records()
    trail.store.sandboxes.delete("id")
    sweep(trail)
    assert len(trail.store.records.page(Filter(labels={"job": "1"}), 0, 9, latest=False)) == 1
    assert trail.store.policies.text(trail.store.policies.effective("digest", None)["text"]) == "own text"

    with trail.store.database.writing() as connection:
        trail.store.chain.prune(connection, clock.now())
    sweep(trail)
    assert counts(trail, *OF_A_SANDBOX) == [0, 0, 0]


def test_what_comes_into_use_during_a_sweep_stays(trail):
    add_box(trail)
    trail.store.policies.keep_effective({("other", "owner"): (parts := {"text": None, "ceiling": None})})
    trail.store.sandboxes.delete("id")
    unused, before = trail.store.retention.find_unused(), clock.now()

    trail.request(1)
    trail.records()
    trail.store.policies.keep_effective({("other", "owner"): parts})
    trail.store.retention.sweep(unused, before)

    assert (unused.digests, counts(trail, *OF_A_SANDBOX)) == ({"digest", "other"}, [1, 2, 1])


def test_a_stopped_sandbox_keeps_the_text_of_its_latest_policy(trail):
    trail.store.sandboxes.add(BOX, {})
    choice = PolicyChoice(hash=hash_of("new text"), text="new text")
    trail.store.sandboxes.save([(dataclasses.replace(BOX, policy=choice, digest=None), {})])

    sweep(trail)

    assert [trail.store.policies.text(each.hash) for each in (CHOICE, choice)] == [None, "new text"]
    assert trail.store.sandboxes.own()[0][0].policy.text is None


def test_a_version_goes_once_it_has_been_out_of_force_for_the_period(trail):
    policies = trail.store.policies
    for name, text in (("team", "1"), ("team", "2"), ("only", "3"), ("gone", "4"), ("gone", None), ("late", "5")):
        policies.add_version(name, text, "admin")
    before = clock.now()
    policies.add_version("team", "6", "admin")
    policies.add_version("late", None, "admin")

    sweep(trail, before)

    left = [(each.name, each.version) for each in policies.versions()]
    assert left == [("late", 1), ("late", 2), ("only", 1), ("team", 2), ("team", 3)]
    assert [text for text in "123456" if policies.text(hash_of(text))] == list("2356")


def test_a_token_goes_once_it_has_been_expired_for_the_period(trail):
    for name, expires in (("old", 5), ("recent", 15)):
        trail.store.tokens.add(Token(name, "user", "user", 0, expires))

    sweep(trail, 10)

    assert [each.id for each in trail.store.tokens.all()] == ["recent"]


def test_only_the_offset_of_a_spool_that_nobody_reports_goes(trail):
    trail.request(1)
    trail.records()
    for name in ("idle", "gone"):
        trail.store.spools.take(name, 0, b"\n")
    sweep(trail)
    assert counts(trail, "spools") == [3]
    trail.tamper("UPDATE spools SET used = 0")

    trail.store.spools.mark_own_used()
    trail.store.spools.take("idle", 0, b"")
    sweep(trail)

    trail.reopen()
    assert [trail.store.spools.take(name, 0, b"") for name in ("idle", "gone")] == [1, 0]
    assert len(trail.records()) == 1
