"""In whatever order things happen to a request, nothing is sent unjudged or unrecorded, and all is released once."""

import asyncio
import ipaddress
import os
import selectors
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade.audit.sink import AuditUnavailable
from stockade.model import limits
from stockade.model.push import Push
from stockade.model.record import Reason
from stockade.model.secret import Secret
from stockade.net.link import Link
from stockade.policy.calls import Answer
from stockade.policy.effective import EffectivePolicy
from stockade.policy.grant import Credential, Value
from stockade.policy.hosts import Host, Target
from stockade.policy.loader import load
from stockade.policy.patterns import HostPattern
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import BrokenOff, NotBegun, NotRenewed, TooSlow
from stockade.proxy.egress.questions import Questions
from stockade.proxy.filters.chain import SandboxFilters
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.exchange import Exchange
from stockade.proxy.http.held_body import BodyStorage
from stockade.proxy.http.http1_client import Http1Client
from stockade.proxy.http.known_secrets import KnownSecrets
from stockade.proxy.http.origins import Origin, PoolKey
from stockade.proxy.http.route import Route
from stockade.proxy.http.states import TRANSITIONS, State
from stockade.wire.events import Response

TARGET, ADDRESS = Target(Host.parse("a.test"), 443), ipaddress.ip_address("192.0.2.1")
RULES = {
    "allow": "allow: a.test",
    "ask": "ask: a.test",
    "git": "{allow: a.test, git: [{repo: app, push: other}], http: [allow: '* /']}",
    "deny": "deny: a.test",
    "deny address": f"deny: {ADDRESS}, allow: a.test",
}
POLICIES = {name: EffectivePolicy(load(f"rules: [{text}]", "p").policy) for name, text in RULES.items()}
POLICIES["halt"] = EffectivePolicy.refusing(Reason.HALTED, "halted")
COMMAND = f"{'0' * 40} {'1' * 40} refs/heads/main\0report-status".encode()
SIGNED = f"AWS4-HMAC-SHA256 Credential=KEYID/20260101/r/s/aws4_request, SignedHeaders=host, Signature={'0' * 64}"
REQUESTS = {
    "read": ("GET /", "Bearer stand-in", b""),
    "upload": ("POST /", "Bearer stand-in", bytes(range(256)) * 1200),
    "signed": ("POST /", SIGNED, b"Action=List"),
    "push": ("POST /app/git-receive-pack", "Bearer stand-in", b"%04x%b0000PACK" % (len(COMMAND) + 4, COMMAND)),
}


def credentials(is_fresh):
    value = Value(Secret(b"real-value"), aws_key_id=Secret(b"REALID")) if is_fresh else None
    hosts = (HostPattern.parse("a.test"),)
    return [
        Credential("key", b"stand-in", value, hosts, False),
        Credential("aws", b"other-stand-in", value, hosts, False, aws_key_id=b"KEYID"),
    ]


class Loop(asyncio.SelectorEventLoop):
    """Its time stands still until the test moves it."""

    now = 0.0

    def time(self):
        return self.now


class Stream:
    """The origin's side of one attempt."""

    def __init__(self, world):
        self.world, self.listener, self.body, self.releases = world, None, b"", 0
        self.has_responded = False
        world.streams.append(self)

    def send_request(self, request, authority, listener):
        world = self.world
        push = Push(("refs/heads/main",)) if request.path != "/" else None
        decision = world.egress.policy.decide_request(TARGET, request.method, request.path, push)
        world.check(decision.allowed and world.egress.decide(TARGET.host, 443, [ADDRESS]).allowed, "sent unjudged")
        world.check(world.is_approved or not decision.questions, "sent unapproved")
        world.check(world.unsent_records == 1, "sent unrecorded")
        world.check(b"real" in b"".join(value for _, value in request.headers).lower(), "sent unsigned")
        world.check(not world.has_left, "sent for a client that has left")
        world.unsent_records, self.listener = 0, listener

    def send_data(self, data):
        self.world.check(self.listener and not self.releases, "a body was sent without its head")
        self.world.check(self.world.policy_name not in ("deny", "deny address", "halt"), "a body outlived its policy")
        self.body += data

    def send_end(self, trailers):
        self.world.check(self.body == self.world.body, "the body was changed")

    def reading(self, wanted):
        pass

    def cut(self):
        self.releases += 1


class World:
    """One request on a real HTTP/1.1 connection. Each public method without arguments is something that can happen."""

    def __init__(self, request, policy, is_fresh, is_pooled):
        self.faults, self.streams, self.files, self.exchanges, self.ended = [], [], [], [], []
        self.waits = {name: [] for name in ("answer", "dial", "renewal", "file")}
        self.unsent_records, self.policy_name = 0, policy
        self.is_approved = self.has_left = self.trail_is_full = False
        audit = mock.Mock(allow=self._record, backoff=lambda: 0)
        questions = Questions(lambda *_: self._wait("answer"))
        self.egress = Egress(POLICIES[policy], audit, None, (), mock.Mock(), questions, mock.Mock())
        origins = mock.Mock(take=lambda *_: self._origin() if is_pooled else None, dial=self._dial)
        self.storage = BodyStorage(self._open_file)
        self.filters = SandboxFilters()
        self.sandbox = SandboxContext(
            self.egress, origins, self.storage, lambda _: self._wait("renewal"), self.filters.for_host
        )
        self.sandbox.credentials, self.sandbox.known_secrets = credentials(is_fresh), KnownSecrets(credentials(True))
        self.client = Http1Client(mock.Mock(Link), mock.Mock(begin=self._begin, backoff=lambda: 0))
        line, login, self.body = REQUESTS[request]
        self._unsent = [each for each in (self.body[:5], self.body[5:]) if each]
        head = f"{line} HTTP/1.1\r\nHost: a.test\r\nAuthorization: {login}\r\nContent-Length: {len(self.body)}\r\n\r\n"
        self.client.received(head.encode())

    def check(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    def _begin(self, client):
        self.exchanges.append(Exchange(Route(self.sandbox, PoolKey(TARGET, True)), client, self.ended.append))
        return self.exchanges[-1]

    def _record(self, event):
        if self.trail_is_full:
            raise AuditUnavailable
        self.unsent_records += event.kind == "http"
        return 1

    def _origin(self):
        return Origin(Stream(self), (ADDRESS,), is_http2=True)

    def _wait(self, name):
        self.waits[name].append(asyncio.Future())
        return self.waits[name][-1]

    def _end_wait(self, name, result=None):
        for each in (waiting := [each for each in self.waits[name] if not each.done()]):
            each.set_exception(result) if isinstance(result, Exception) else each.set_result(result)
            each.add_done_callback(asyncio.Future.exception)
        return bool(waiting)

    async def _dial(self, *_):
        self.check(self.is_approved or self.policy_name != "ask", "dialled before the answer")
        await self._wait("dial")
        return self._origin()

    async def _open_file(self):
        await self._wait("file")
        self.files.append(os.open("/tmp", os.O_RDWR | os.O_TMPFILE))
        return self.files[-1]

    def _live_stream(self):
        return next((each for each in self.streams if each.listener and not each.releases), None)

    def set_policy(self, name):
        self.policy_name, self.sandbox.credentials = name, list(self.sandbox.credentials)
        self.egress.replace_policy(POLICIES[name], {})
        for each in self.exchanges:
            each.judge_again()

    def client_sends(self):
        if self._unsent and not self.has_left:
            self.client.received(self._unsent.pop(0))

    def client_leaves(self):
        self.has_left = True
        self.client.lost()

    def yes(self):
        self.is_approved |= self._end_wait("answer", (Answer.ONCE, "carol"))

    def no(self):
        self._end_wait("answer", (Answer.DENY, "carol"))

    def time_passes(self):
        asyncio.get_running_loop().now += limits.PUSH_HEAD_SECONDS + 1

    def file_opens(self):
        self._end_wait("file")

    def renewed(self):
        self.sandbox.credentials = credentials(is_fresh=True)
        self._end_wait("renewal")

    def renewal_fails(self):
        self._end_wait("renewal", NotRenewed("no"))

    def connected(self):
        self._end_wait("dial")

    def dial_times_out(self):
        self._end_wait("dial", TooSlow("no"))

    def disk_fills(self):
        self.trail_is_full = True

    def origin_fills(self):
        if stream := self._live_stream():
            stream.listener.origin_writable(False)

    def origin_drains(self):
        if stream := self._live_stream():
            stream.listener.origin_writable(True)

    def origin_responds(self):
        if (stream := self._live_stream()) and not stream.has_responded:
            stream.has_responded = True
            stream.listener.response_head(Response(200, b"OK", [], streamed=True))
        elif stream:
            stream.releases += 1
            stream.listener.response_end([])

    def origin_closes(self):
        if stream := self._live_stream():
            stream.releases += 1
            stream.listener.origin_failed(BrokenOff("closed"), not stream.has_responded)

    def origin_never_began(self):
        if (stream := self._live_stream()) and not stream.has_responded:
            stream.releases += 1
            stream.listener.origin_failed(NotBegun("going away"), False)


PROGRESS = ["file_opens", "client_sends", "client_sends", "yes", "renewed", "connected", *["origin_responds"] * 2]
UPSETS = "client_leaves no time_passes renewal_fails dial_times_out disk_fills origin_fills origin_drains origin_closes"
UPSETS += " origin_never_began"
STEPS_TO_SETTLE = 16


def play(events, *start):
    """Returns the world at the end, and the state that the request was in before its client left."""

    async def run():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        world = World(*start)
        for event, steps in [("origin_drains", STEPS_TO_SETTLE), *events]:
            world.set_policy(event) if event in POLICIES else getattr(world, event)()
            for _ in range(steps):
                await asyncio.sleep(0)
        state = world.exchanges[0].state
        world.client_leaves()
        for _ in range(STEPS_TO_SETTLE):
            await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1
        return world, state

    errors = []
    with (
        mock.patch("stockade.proxy.http.relay.log") as log,
        mock.patch("stockade.proxy.http.held_body.os.close", wraps=os.close) as close,
        asyncio.Runner(loop_factory=lambda: Loop(selectors.SelectSelector())) as runner,
    ):
        world, state = runner.run(run())
    assert (world.faults, errors, log.mock_calls) == ([], [], [])
    assert world.ended == world.exchanges
    assert [each.releases for each in world.streams] == [1] * len(world.streams)
    assert [each.args[0] for each in close.mock_calls] == world.files
    assert (world.storage.memory, world.storage.disk) == (limits.HELD_BODY_BYTES, limits.ASKED_BODY_DISK_BYTES)
    assert world.storage.for_copies == limits.SENT_BODY_BYTES
    assert (world.filters.pushes.room, world.filters.issued_tokens.room_for_bodies) == (
        limits.PUSHES,
        limits.TOKEN_BODY_BYTES,
    )
    return world, state


@st.composite
def stories(draw):
    """The ordinary course, with other events put in anywhere, and any number of the loop's steps after each."""
    events = [(each, STEPS_TO_SETTLE) for each in PROGRESS]
    for _ in range(draw(st.integers(1, 5))):
        at = draw(st.integers(0, len(events) - 1))
        events[at] = events[at][0], draw(st.sampled_from([0, 1, 2, 3, 4, STEPS_TO_SETTLE]))
        other = draw(st.sampled_from([*UPSETS.split(), *POLICIES, *PROGRESS]))
        events.insert(at + 1, (other, draw(st.sampled_from([0, 1, STEPS_TO_SETTLE]))))
    return events


@settings(max_examples=max(600, settings().max_examples))
@given(stories(), st.sampled_from([*REQUESTS]), st.sampled_from(["allow", "ask", "git"]), st.booleans(), st.booleans())
def test_any_order_of_events_keeps_the_invariants(events, request_name, policy, is_fresh, is_pooled):
    play(events, request_name, policy, is_fresh, is_pooled)


def test_ordinary_course_sends_each_kind_of_request_whole():
    for name, (*_, body) in REQUESTS.items():
        course = ["client_sends", "client_sends", *PROGRESS]
        world, state = play([(each, STEPS_TO_SETTLE) for each in course], name, "ask", False, False)

        assert ([each.body for each in world.streams], world.streams[0].has_responded) == ([body], True)
        assert state is State.DONE


@pytest.mark.parametrize("steps", range(STEPS_TO_SETTLE))
@pytest.mark.parametrize("policy", ["allow", "ask"])
def test_a_request_that_the_origin_never_began_is_sent_again_whole(policy, steps):
    for name, (*_, body) in REQUESTS.items():
        before = [(each, STEPS_TO_SETTLE) for each in ["client_sends", *PROGRESS[:5]]]
        after = [(each, STEPS_TO_SETTLE) for each in ["origin_never_began", "connected", *PROGRESS]]
        world, state = play([*before, ("connected", steps), *after], name, policy, False, False)

        assert (world.streams[-1].body, world.streams[-1].has_responded, state) == (body, True, State.DONE)


def test_every_state_can_end_and_none_follows_the_end():
    assert [each for each in State if State.DONE not in TRANSITIONS[each]] == [State.DONE]
    assert TRANSITIONS[State.DONE] == set()
