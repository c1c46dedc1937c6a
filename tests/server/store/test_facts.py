"""Typed facts, from a spool to the trail and its export."""

import asyncio
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.audit import signed_file
from stockade.audit.spool_writer import LINE_FORMAT, Spool, SpoolSink
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.facts import Facts, RuleDenial, bounded, facts_of
from stockade.model.push import Push
from stockade.model.record import Event, Kind, Reason, Subject, Verdict

PUSH = Event(Kind.HTTP, Verdict.ALLOW, Reason.RULE, "git.example.com", 443, "POST", "/a/git-receive-pack")


class WriteBack(msgspec.Struct, frozen=True):
    paths: tuple[str, ...]
    size: int


class LaterFacts(Facts, frozen=True):
    later: WriteBack | None = None


def test_a_new_kind_is_stored_chained_and_exported_with_no_other_change(trail):
    facts = LaterFacts(failure="origin-down", later=WriteBack(("a\0b", "not-utf8-\udcff", "é"), 7))
    SpoolSink(Spool(trail.spool), Subject()).allow(PUSH._replace(facts=facts))

    [record] = trail.records()

    assert record["facts"] == {
        "failure": "origin-down",
        "later": {"paths": ["a\0b", "not-utf8-\\udcff", "é"], "size": 7},
    }
    assert facts_of(record) == Facts(failure="origin-down")
    lines = "".join(trail.store.signed_export.pieces()).splitlines()
    key = signed_file.parse_key(trail.store.signed_export.public_key)
    assert (json.loads(lines[1])["facts"], signed_file.verify(lines, key).ok) == (record["facts"], True)
    assert not signed_file.verify([each.replace('"size": 7', '"size": 8') for each in lines], key).ok


@pytest.mark.parametrize("facts", [{"cost": 0.5}, [1], "text", 7])
def test_facts_that_an_export_could_not_hold_do_not_enter_the_chain(trail, facts):
    trail.request(1, facts=facts)
    trail.request(2, facts={"cost": 5})

    assert [each["facts"] for each in trail.records()] == [{"cost": 5}]


def test_denials_are_folded_only_if_their_facts_are_equal(file_trail):
    async def deny():
        sink = SpoolSink(Spool(file_trail.spool), Subject())
        for ref in "aab":
            sink.deny(PUSH.with_facts(push=Push.of(f"{ref}{number}" for number in range(2000))))
        sink.flush()

    asyncio.run(deny())

    found = list(map(facts_of, file_trail.records()))
    assert [(each.push.updated[0], each.truncated) for each in found] == [(f"refs/heads/{x}0", True) for x in "aba"]


NAMES = st.builds(str.__mul__, st.text(st.characters(codec="utf-8"), max_size=9), st.sampled_from([1, 40, 3000]))


@given(st.lists(NAMES, max_size=30), st.sampled_from([1, 50]), st.none() | NAMES)
def test_facts_fit_their_bound_keep_names_whole_and_say_if_they_were_cut(refs, times, name):
    facts = Facts(push=Push(tuple(refs) * times), denial=RuleDenial(name=name))

    kept = bounded(facts)

    assert len(msgspec.json.encode(kept)) <= limits.RECORD_FACTS
    assert kept.truncated == (len(msgspec.json.encode(facts)) > limits.RECORD_FACTS) == (kept != facts)
    assert kept.push.updated == facts.push.updated[: len(kept.push.updated)]


def test_a_line_that_0_1_0_left_in_a_spool_is_stored_with_its_facts(trail):
    trail.write([1, 0, 1, "box", "id", "owner", "digest", *PUSH._replace(detail="git push refs/heads/a")[:-1]])
    trail.request(2, path=PUSH.path, detail="git push refs/heads/a")

    assert [facts_of(each).push for each in trail.records()] == [Push.of("a"), None]
    assert trail.verify().ok


def test_lines_of_a_newer_gateway_are_left_with_it(file_trail):
    with pytest.raises(Unavailable, match="newer Stockade"):
        file_trail.store.spools.take("gateway", 0, b"[]\n", LINE_FORMAT + 1)

    assert file_trail.store.spools.take("gateway", 0, b"\n", LINE_FORMAT) == 1
