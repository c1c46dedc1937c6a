import asyncio
import os

import pytest

from stockade.audit.sink import AuditUnavailable
from stockade.audit.spool_writer import Spool, SpoolSink
from stockade.model import limits
from stockade.model.record import Event, Kind, Reason, Subject, Verdict

DENIAL = Event(Kind.DNS, Verdict.DENY, Reason.NO_RULE, "api.example.net")
ALLOWED = Event(Kind.HTTP, Verdict.ALLOW, Reason.RULE, "api.example.com")


def test_each_record_is_stored_once_across_a_restart(trail):
    trail.request(1, path="/stored")
    trail.records()
    trail.request(2, path="/spooled")

    trail.reopen()

    assert [each["path"] for each in trail.records()] == ["/stored", "/spooled"]
    assert trail.verify().ok


def test_status_is_merged_whether_it_comes_early_or_late(trail):
    for ticket in (1, 2, 3):
        trail.request(ticket)
    trail.write([1, 201])
    trail.records()
    trail.write([2, 202])

    assert [each["status"] for each in trail.records()] == [201, 202, None]


def test_half_a_line_waits_for_its_end(trail):
    trail.request(1)
    trail.write(b"[1,2")
    assert trail.records()[0]["status"] is None

    trail.write(b"04]\n")

    assert trail.records()[0]["status"] == 204


@pytest.mark.parametrize(
    "line", [b"junk\n", b"\xff\n", b"[]\n", b"7\n", b"[1,2,3]\n", b"[1,1e999]\n", b"[1,%d]\n" % 2**70, b"[[],1]\n"]
)
def test_damaged_line_does_not_hold_up_the_rest(trail, line):
    trail.request(1)
    trail.write(line)
    trail.request(2)

    assert len(trail.records()) == 2


@pytest.mark.parametrize("fields", [{"port": 2**31}, {"port": True}, {"host": 7}, {"credentials": [7]}])
def test_record_that_the_database_would_refuse_or_change_is_passed_over(trail, fields):
    trail.request(1, **fields)
    trail.request(2)

    assert len(trail.records()) == 1
    assert trail.verify().ok


def test_any_text_is_stored_and_verifies(trail):
    SpoolSink(Spool(trail.spool), Subject()).allow(ALLOWED._replace(path="/\0\ud800\n\u00fc", detail="123"))

    assert trail.records()[0]["path"] == "/\\x00\\ud800\n\u00fc"
    assert trail.verify().ok


def test_spool_gives_its_space_back_and_goes_with_its_writer(trail):
    os.close(trail.store.spools.create())
    for ticket in range(3000):
        trail.request(ticket, path="/" * 1000)

    assert len(trail.records()) == 3000
    [spool] = (trail.home / "spools").iterdir()
    assert spool.stat().st_blocks * 512 < 2 * limits.MIB < spool.stat().st_size


def test_equal_denials_are_folded_and_a_flood_is_slowed(trail):
    async def flood():
        sink = SpoolSink(Spool(trail.spool), Subject("box"))
        sink.deny(DENIAL._replace(host="other.example.net"))
        assert sink.backoff() == 0
        for _ in range(10 * limits.DENIAL_BURST):
            sink.deny(DENIAL)
        assert sink.backoff() > 0
        sink.flush()

    asyncio.run(flood())

    assert [each["count"] for each in trail.records()] == [1, 1, 10 * limits.DENIAL_BURST - 1]


def test_full_disk_refuses_what_is_allowed_and_keeps_denials_for_later(trail):
    async def fill_and_free():
        with open("/dev/full", "wb") as disk:
            sink = SpoolSink(Spool(disk.fileno()), Subject("box"))
            with pytest.raises(AuditUnavailable):
                sink.allow(ALLOWED._replace(path="/never-sent"))
            sink.deny(DENIAL)
            with pytest.raises(AuditUnavailable):
                sink.check()
            os.dup2(trail.spool, disk.fileno())
            sink.check()
            sink.allow(ALLOWED._replace(path="/sent"))

    asyncio.run(fill_and_free())

    assert [(each["verdict"], each["path"]) for each in trail.records()] == [("deny", None), ("allow", "/sent")]
