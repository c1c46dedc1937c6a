"""What 0.1.0 kept only in English, or read only after tidying it, means the same after the migration.

The real 0.1.0 made `written_by_0_1_0`. Its sandbox `job` pushed with git, used a `tcp` rule, and met denials and a
failure. The ceiling, the policy `pasted` and that of the sandbox `pasted` hold tabs and special spaces.
"""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from stockade.audit import signed_file
from stockade.model import clock, limits
from stockade.model.errors import Unavailable
from stockade.model.facts import facts_of
from stockade.model.push import Push, is_ref
from stockade.policy.effective import EffectivePolicy
from stockade.policy.loader import load
from stockade.policy.tools.learning import learn
from stockade.policy.tools.recorded import recorded_calls
from stockade.policy.trials import Trial
from stockade.server.store import schema
from stockade.server.store.calls import distinct_calls
from stockade.server.store.migrations.facts_from_detail import facts_from_detail
from stockade.server.store.migrations.versions import v0003_facts_of_records
from stockade.server.store.migrations.versions.v0004_policies_as_they_were_read import as_it_was_read
from stockade.server.store.policies import CEILING
from stockade.server.store.records import Filter

STATE = Path(__file__).with_name("written_by_0_1_0")
EXPECTED = json.loads((STATE / "expected.json").read_text())
PUSHED, DELETED = 21, 27  # The records of two pushes.


@pytest.fixture
def old(old_install):
    return old_install(STATE)


def records(store):
    return store.records.page(Filter(), 0, 1000, latest=False)


def exported(store):
    lines = "".join(store.signed_export.pieces()).splitlines()
    return signed_file.verify(lines, signed_file.parse_key(store.signed_export.public_key))


def test_learn_prints_what_0_1_0_did(old):
    calls = recorded_calls(distinct_calls(old.open().database, "job", None, 1000))

    assert learn("job", calls, ()).splitlines() == EXPECTED["learned"]
    assert {"        push: [agent/a, agent/tmp-1, refs/tags/agent-1]", "    protocol: tcp"} < set(EXPECTED["learned"])


def test_each_kind_of_fact_is_found(old):
    found = [each["facts"] for each in records(old.open())]

    for facts in (
        {"push": {"updated": [], "deleted": ["refs/heads/agent/tmp-1"], "options": []}},
        {
            "push": {"updated": ["refs/heads/main"], "deleted": [], "options": []},
            "denial": {"cause": "git-push", "name": "refs/heads/main"},
        },
        *({"denial": {"cause": cause}} for cause in ("address", "no-git-rule", "no-http-rule")),
        {"denial": {"by_ceiling": True}},
        {"failure": "origin-unresolved"},
        {"tcp": True},
    ):
        assert facts in found


def test_the_trail_keeps_its_head_and_is_exported_wherever_it_is_pruned(old, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_RECORDS", 7)
    store = old.open()
    head, count = old.verify(EXPECTED["head"]).head, len(records(store))

    for up_to in (0, PUSHED - 1, PUSHED, PUSHED + 1, 43, count):
        with store.database.writing() as connection:
            store.chain.prune(connection, 2**62, up_to)
        assert (old.verify().ok, old.verify().head, exported(store).head) == (True, head, head)
    with store.database.reading() as connection:
        assert len(connection.execute(select(schema.audit_added_facts)).all()) == 1


def test_a_trail_of_many_pages_is_migrated_whole(old):
    many = 2 * v0003_facts_of_records._AT_ONCE + 1
    old.tamper(
        f"WITH RECURSIVE numbers(n) AS (SELECT 1001 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000 + {many})"
        " INSERT INTO audit (seq, time, count, kind, verdict, reason, detail, hash)"
        " SELECT n, 0, 1, kind, verdict, reason, 'protocol: tcp', hash FROM numbers, audit WHERE seq = 9"
    )

    with old.open().database.reading() as connection:
        seals = connection.execute(select(schema.audit_added_facts).order_by("seq")).all()

    assert [each.seq for each in seals[-many:]] == list(range(1001, 1001 + many))
    assert [each.following for each in seals] == [*(each.seq for each in seals[1:]), None]


@pytest.mark.parametrize(
    "edits",
    [
        [f"UPDATE audit SET facts = replace(facts, 'agent/a', 'main') WHERE seq = {PUSHED}"],
        [f"UPDATE audit SET facts = NULL WHERE seq = {PUSHED}"],
        ["UPDATE audit SET facts = '{}' WHERE seq = 9"],
        [f"UPDATE audit SET facts = NULL WHERE seq = {PUSHED}", f"DELETE FROM audit_added_facts WHERE seq = {PUSHED}"],
        ["UPDATE audit SET facts = NULL", "DELETE FROM audit_added_facts"],
        ["UPDATE audit SET facts = NULL", "DELETE FROM audit_added_facts WHERE seq > 0"],
        ["UPDATE audit SET facts = NULL", "UPDATE audit_added_facts SET following = NULL"],
    ],
)
def test_added_facts_cannot_be_changed_or_removed_unnoticed(old, edits):
    store = old.open()
    assert old.verify().ok

    for each in edits:
        old.tamper(each)

    assert (old.verify().ok, exported(store).ok) == (False, False)


def test_a_detail_that_is_edited_only_for_the_migration_forges_no_facts(old):
    swap = "UPDATE audit SET detail = replace(detail, '{}', '{}') WHERE seq = " + str(DELETED)
    old.tamper(swap.format("tmp-1", "other"))
    old.open()
    old.tamper(swap.format("other", "tmp-1"))

    assert f"record {DELETED} " in old.verify().problem


def test_another_key_migrates_nothing(old):
    key = (old.home / "key").read_bytes()
    (old.home / "key").write_bytes(bytes(32))
    with pytest.raises(Unavailable, match="not the key of"):
        old.open()

    (old.home / "key").write_bytes(key)
    old.open()

    assert old.verify(EXPECTED["head"]).ok


REFS = st.lists(st.text("ab/;:%-é\u2003", min_size=1).map("refs/heads/".__add__).filter(is_ref), max_size=60).map(tuple)


@given(REFS, REFS, st.lists(st.text("a; =%é", min_size=1), max_size=3), st.sampled_from(["", "origin-down: no; "]))
def test_a_push_is_read_back_whole_or_marked_as_cut(updated, deleted, options, before):
    push = Push(updated, deleted, tuple(options))
    detail = f"{before}{push}"
    row = {"detail": detail[:1024], "verdict": "allow", "reason": "rule", "action": None, "path": "/git-receive-pack"}

    facts = facts_of({"facts": json.loads(facts_from_detail(row))})

    assert facts.truncated == (len(detail) >= 1024)
    assert facts.push.updated == updated[: len(facts.push.updated)]
    assert facts.truncated or facts.push == push


def allows(text, call):
    return Trial.parse(call).decide(EffectivePolicy(load(text, "policy").policy)).allowed


def test_pasted_policies_decide_as_they_did_and_the_sandbox_keeps_its_secrets(old):
    store = old.open()
    store.retention.sweep(store.retention.find_unused(), clock.now())
    ((sandbox, secrets),) = store.sandboxes.run_by_others(None) if old.url else store.sandboxes.own()
    named, ceiling = (store.policies.versions(name)[-1].hash for name in ("pasted", CEILING))

    for name, text in (("named", store.policies.text(named)), ("own", store.policies.text(sandbox.policy.hash))):
        assert [allows(text, f"GET https://api.example.com/{path}/a") for path in (name, "other")] == [False, True]
    assert [allows(store.policies.text(ceiling), each) for each in ("a.example.com", "a.example.org")] == [True, False]
    assert b"made-up-given-secret" in [each.reveal() for each in secrets.values()]
    parts = store.policies.effective(
        [each["policy"] for each in records(store) if each["sandbox"] == "pasted"][-1], None
    )
    assert (parts["text"], parts["ceiling"]) == (sandbox.policy.hash, ceiling)


@pytest.mark.parametrize(
    "text", ["rules:\r\n  - allow:\ta.example.com  # pasted\xa0here\r\n", '{"rules": []}', "rules: ["]
)
def test_a_text_that_reads_the_same_is_left_alone(text):
    assert as_it_was_read(text) == text


def test_a_policy_that_the_sdk_wrote_with_a_pair_of_surrogates_is_still_read():
    rule = {"allow": "git.example.com", "git": [{"repo": "app", "push": ["*-\U0001f600"]}]}

    text = as_it_was_read(json.dumps({"rules": [rule]}, indent=1))

    pushes = (f"git push https://git.example.com/app {ref}" for ref in ("a-\U0001f600", "main"))
    assert [allows(text, each) for each in pushes] == [True, False]
