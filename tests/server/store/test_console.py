"""The console's queries and logins, on a real store."""

import asyncio
from collections import Counter
from dataclasses import replace
from unittest import mock

import msgspec
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stockade.model import clock, limits
from stockade.model.errors import Unauthenticated
from stockade.server.callers import Caller, Role
from stockade.server.console import logins as logins_module
from stockade.server.console.logins import Logins
from stockade.server.store.timeline import Selection, Show

CALLER = Caller("root", Role.ADMIN)
SELECTIONS = [
    (Selection(), lambda each: True),
    (Selection(sandbox="box-1", verdict="deny"), lambda each: (each["sandbox"], each["verdict"]) == ("box-1", "deny")),
    (Selection(owner="user-0", after=20), lambda each: each["owner"] == "user-0" and each["seq"] > 20),
    (Selection(host="h2.example.com", since=31), lambda each: each["host"] == "h2.example.com" and each["time"] >= 31),
    (Selection(text="get H1.example.com/1"), lambda each: each["host"][1] == "1" and each["path"][1] == "1"),
    (Selection(text="%"), lambda each: False),
    (Selection(since=1000), lambda each: False),
    (Selection(sandbox="none"), lambda each: False),
    (Selection(Show.LOOKUPS), lambda each: each["kind"] == "dns"),
    (Selection(Show.CALLS), lambda each: each["kind"] == "http" or each["verdict"] == "deny"),
]


def walk(read, wanted):
    found, span = read(wanted)
    return found + (walk(read, replace(wanted, before=span.next)) if span.next else [])


def test_spans_add_up_to_the_whole_trail(trail, monkeypatch):
    for name, value in (("CONSOLE_SPAN", 7), ("CONSOLE_PAGE", 3), ("CONSOLE_HOSTS", 3)):
        monkeypatch.setattr(limits, name, value)
    for n in range(60):
        subject = [f"box-{n % 3}", "id", f"user-{n % 2}", "digest"]
        call = [
            "dns" if n % 7 == 0 else "http",
            "deny" if n % 4 == 0 else "allow",
            "rule",
            f"h{n % 5}.example.com",
            443,
        ]
        trail.write([0, 31 if n == 57 else n, 1 + n % 2, *subject, *call, "GET", f"/{n}", *[None] * 3, [], *[None] * 3])
        if n == 50:  # So that the record with the time 31 is stored out of order.
            trail.records()
    records, timeline = trail.records(), trail.store.timeline

    for wanted, matches in SELECTIONS:
        expected = list(filter(matches, reversed(records)))
        assert walk(timeline.records, wanted) == expected, wanted
        tallies, totals = walk(timeline.hosts, wanted), Counter()
        for each in expected:
            totals[each["verdict"]] += each["count"]
        assert Counter(allow=sum(each.allowed for each in tallies), deny=sum(each.denied for each in tallies)) == totals
    assert [each.host for each in timeline.hosts(Selection())[0]][3:] == [None]


@pytest.fixture
def logins(trail):
    return Logins(mock.Mock(store=trail.store, trail=mock.Mock(record=mock.AsyncMock())), is_local=True)


def test_link_gives_one_session_however_many_race_for_it(logins):
    async def race():
        link = await logins.link(CALLER)
        return await asyncio.gather(*(logins.exchange(link) for _ in range(6)), return_exceptions=True)

    assert Counter(map(type, asyncio.run(race()))) == {str: 1, Unauthenticated: 5}


def test_logins_expire_are_bounded_and_end_with_the_server(logins, monkeypatch):
    def log_in():
        return asyncio.run(logins.exchange(asyncio.run(logins.link(CALLER))))

    def works(session):
        return asyncio.run(logins.find(session)) is not None

    def after(seconds):
        return mock.patch.object(clock, "now", return_value=clock.now() + int(seconds * clock.SECOND))

    monkeypatch.setattr(limits, "CONSOLE_LOGINS", 3)
    sessions = [log_in() for _ in range(4)]
    assert list(map(works, sessions)) == [False, True, True, True]
    link, session = asyncio.run(logins.link(CALLER)), sessions[-1]
    with after(limits.CONSOLE_LINK_SECONDS):
        assert works(session)
        for neither in (link, session):
            with pytest.raises(Unauthenticated):
                asyncio.run(logins.exchange(neither))
    with after(limits.CONSOLE_SESSION_SECONDS):
        assert not works(session)
    assert works(session)
    monkeypatch.setattr(logins_module, "_THIS_SERVER", "the next server")
    assert not works(session)


def test_only_the_page_with_a_sessions_key_can_continue_it_once_at_the_next_server(logins, monkeypatch):
    async def page():
        return "http://127.0.0.1:2/console/"

    session = asyncio.run(logins.exchange(asyncio.run(logins.link(CALLER)), 1))
    key, expires = AESGCM(asyncio.run(logins.key_of(session))), asyncio.run(logins.find(session)).expires
    monkeypatch.setattr(logins_module, "_THIS_SERVER", "the next server")
    assert asyncio.run(logins.last_port()) == 1
    with pytest.raises(Unauthenticated):
        asyncio.run(logins.key_of(session))

    sealed = asyncio.run(logins.continue_at(session, page, b"challenge"))
    link = key.decrypt(sealed[:12], sealed[12:], b"challenge").decode().removeprefix("http://127.0.0.1:2/console/#")
    continued = asyncio.run(logins.exchange(link, 2))
    assert asyncio.run(logins.find(continued)).expires == expires
    with pytest.raises(Unauthenticated):
        asyncio.run(logins.continue_at(session, page, b"again"))
    with mock.patch.object(clock, "now", return_value=expires), pytest.raises(Unauthenticated):
        asyncio.run(logins.continue_at(continued, page, b"late"))


def test_urls_credentials_and_quiet_denials_are_found(trail, monkeypatch):
    def write(sandbox, host, port, path, credentials=(), facts=None):
        call = ["http" if path else "dns", "allow" if path else "deny", "rule", host, port, path and "GET", path]
        line = [0, 1, 1, sandbox, sandbox, "user", "digest", *call, *[None] * 3, credentials, *[None] * 3, facts]
        trail.write(msgspec.json.encode(line) + b"\n")

    def found(**wanted):
        return [each["seq"] for each in reversed(timeline.records(Selection(Show.CALLS, **wanted))[0])]

    write("a", "api.example.com", 443, "/caf%C3%A9/1", ["key", "other"])
    write("b", "api.example.com", 8443, "/caf%C3%A9/1", ["KEY"])
    write("a", "api.example.com", None, None)
    write("b", "www.api.example.com", 443, "/2", ["KEY"])
    write("a", "telemetry.example.com", None, None, facts={"denial": {"quiet": True}})
    trail.records()
    timeline = trail.store.timeline

    assert (found(), found(text="telemetry"), found(host="telemetry.example.com")) == ([1, 2, 3, 4], [5], [5])
    for text, expected in {
        "https://api.example.com/café/1?page=2#top": [1, 3],
        "'https://me@API.example.com:8443'": [2, 3],
        "api.example.com:8443": [2, 3],
        "example.com/2?page=2": [4],
        "https://": [],
        "https://[/": [],
        "other": [1],
    }.items():
        assert found(text=text) == expected, text
    assert [found(credential=each) for each in ("key", "KEY", "ke", "%")] == [[1], [2, 4], [], []]
    monkeypatch.setattr(limits, "CONSOLE_USES", 1)
    uses = [(each.credentials, each.host) for each in walk(timeline.uses, Selection())]
    assert (uses[0], uses[-1]) == ((["KEY"], "www.api.example.com"), (["key", "other"], "api.example.com"))
