"""A request that is held for its refs or for a person stays within its bounds, and goes on as it was judged."""

import asyncio
import os
from unittest import mock

import pytest

from stockade.model import limits
from stockade.net.link import Link
from stockade.policy.calls import Answer, Call
from stockade.policy.effective import EffectivePolicy
from stockade.policy.hosts import Host, Target
from stockade.policy.loader import load
from stockade.proxy.egress.egress import Egress
from stockade.proxy.egress.failures import BrokenOff
from stockade.proxy.egress.questions import Questions
from stockade.proxy.filters.chain import SandboxFilters
from stockade.proxy.http.context import SandboxContext
from stockade.proxy.http.exchange import Exchange
from stockade.proxy.http.held_body import BodyStorage
from stockade.proxy.http.http1_client import Http1Client
from stockade.proxy.http.origins import PoolKey
from stockade.proxy.http.route import Route

GIT = "rules: [{allow: a.test, git: [{repo: app, push: agent/*}]}]"
ASK = "rules: [ask: a.test]"


class Scene:
    """One sandbox's gateway, between links and an origin that only take notes."""

    def __init__(self, policy, excepted=()):
        self.audit, self.origin, self.answers, self.asked = mock.Mock(), mock.Mock(), [], []
        effective = EffectivePolicy(load(policy, "p").policy, None, excepted)
        egress = Egress(effective, self.audit, mock.Mock(), (), mock.Mock(), Questions(self._ask), mock.Mock())
        self.origins = mock.Mock(**{"take.return_value.stream": self.origin, "take.return_value.addresses": ()})
        self.storage = BodyStorage(mock.AsyncMock(side_effect=lambda: os.open("/tmp", os.O_RDWR | os.O_TMPFILE)))
        self._sandbox = SandboxContext(egress, self.origins, self.storage, mock.AsyncMock(), SandboxFilters().for_host)

    def _ask(self, _, request):
        self.asked.append(request)
        self.answers.append(asyncio.Future())
        return self.answers[-1]

    async def call(self, line, *fields, body=b"", more=0):
        route, link = Route(self._sandbox, PoolKey(Target(Host.parse("a.test"), 443), True, False)), mock.Mock(Link)
        handler = mock.Mock(begin=lambda client: Exchange(route, client, lambda _: None), backoff=lambda: 0)
        link.client = Http1Client(link, handler)
        head = "\r\n".join([f"{line} HTTP/1.1", "Host: a.test", f"Content-Length: {len(body) + more}", *fields])
        link.client.received(f"{head}\r\n\r\n".encode() + body)
        await turns()
        return link

    def push(self, ref="agent/a", more=0):
        line = f"{'0' * 40} {'1' * 40} refs/heads/{ref}".encode()
        return self.call("POST /app/git-receive-pack", body=b"%04x%b0000" % (len(line) + 4, line), more=more)

    def denials(self):
        return [each.args[0] for each in self.audit.deny.call_args_list]


async def turns():
    for _ in range(20):
        await asyncio.sleep(0)


def is_read(link):
    return link.reading.call_args.args[0]


def test_origin_that_is_full_with_the_start_of_a_push_holds_back_the_rest():
    async def run():
        scene = Scene(GIT)
        origin = scene.origin
        origin.send_data.side_effect = lambda _: origin.send_request.call_args.args[2].origin_writable(False)
        link = await scene.push(more=100)
        origin.send_data.side_effect = None  # It says so once.

        link.client.received(b"PACK")
        assert (origin.send_data.call_count, is_read(link)) == (1, False)
        origin.send_request.call_args.args[2].origin_writable(True)
        assert (origin.send_data.call_args.args, is_read(link)) == ((b"PACK",), True)

    asyncio.run(run())


def test_pushes_at_once_are_bounded_and_give_their_room_back():
    async def run():
        scene = Scene(GIT)
        links = [await scene.push(more=1) for _ in range(limits.PUSHES + 1)]
        assert [each.reason for each in scene.denials()] == ["limit"]

        links[0].client.lost()
        await scene.push()
        assert scene.origin.send_request.call_count == limits.PUSHES + 1

    asyncio.run(run())


def test_record_of_a_push_lists_its_refs_however_it_ends():
    async def run():
        scene = Scene(GIT)
        await scene.push("main")  # It asks for no report.
        scene.origins.take.return_value, scene.origins.dial = None, mock.AsyncMock(side_effect=BrokenOff("gone"))
        await scene.push()

        assert scene.denials()[0].detail.endswith("; git push refs/heads/main")
        assert scene.audit.allow.call_args.args[0].detail.endswith("gone; git push refs/heads/agent/a")

    asyncio.run(run())


def test_calls_that_wait_are_bounded_and_give_their_room_back():
    async def run():
        scene = Scene(ASK)
        links = [await scene.call("GET /") for _ in range(limits.CALLS_WAITING + 1)]
        assert ([each.reason for each in scene.denials()], len(scene.answers)) == (["limit"], limits.CALLS_WAITING)

        links[0].client.lost()
        await turns()
        await scene.call("GET /")
        assert (scene.answers[0].cancelled(), len(scene.answers)) == (True, limits.CALLS_WAITING + 1)

    asyncio.run(run())


@pytest.mark.parametrize("size", [1, limits.ASKED_BODY_MEMORY_BYTES, 1_000_000])
def test_body_of_any_size_is_read_before_the_question_and_sent_after_the_answer(size):
    async def run():
        scene, start = Scene(ASK), os.urandom(size)
        link = await scene.call("POST /", body=start, more=1)
        assert scene.asked == []
        link.client.received(b"z")
        await turns()
        assert (is_read(link), scene.origin.mock_calls, scene.asked[0].body_size) == (True, [], size + 1)
        assert limits.HELD_BODY_BYTES - scene.storage.memory <= limits.ASKED_BODY_MEMORY_BYTES

        scene.answers[0].set_result((Answer.ONCE, "carol"))
        await turns()
        assert b"".join(each.args[0] for each in scene.origin.send_data.call_args_list) == start + b"z"
        scene.origin.send_end.assert_called_once()
        assert (scene.storage.memory, scene.storage.disk) == (limits.HELD_BODY_BYTES, limits.ASKED_BODY_DISK_BYTES)

    asyncio.run(run())


def test_bodies_that_wait_on_disk_are_bounded():
    async def run():
        scene = Scene(ASK)
        scene.storage.disk = 150_000
        for _ in range(2):
            await scene.call("POST /", body=bytes(100_000))

        assert (len(scene.asked), [each.reason for each in scene.denials()]) == (1, ["limit"])

    asyncio.run(run())


def test_stream_is_asked_about_when_it_pauses_and_shares_its_question_with_none(monkeypatch):
    monkeypatch.setattr(limits, "ASKED_BODY_PAUSE_SECONDS", 0)

    async def run():
        scene = Scene(ASK)
        links = [await scene.call("POST /", body=b"a", more=1) for _ in range(2)]
        while len(scene.asked) < 2:
            await asyncio.sleep(0.001)
        assert [(each.body, each.is_whole) for each in scene.asked] == [("a", False)] * 2
        assert scene.asked[0] != scene.asked[1]

        scene.answers[0].set_result((Answer.ONCE, "carol"))
        await turns()
        links[0].client.received(b"z")
        assert [each.args[0] for each in scene.origin.send_data.call_args_list] == [b"a", b"z"]

    asyncio.run(run())


@pytest.mark.parametrize("behind_it", [b"", b"GET /next HTTP/1.1\r\nHost: a.test\r\n\r\n"])
def test_question_ends_as_soon_as_its_client_closes_its_side(behind_it):
    async def run():
        scene = Scene(ASK)
        link = await scene.call("POST /", body=b"a")
        link.client.received(behind_it)
        assert is_read(link)
        link.client.ended()
        await turns()

        assert (scene.answers[0].cancelled(), [each.reason for each in scene.denials()]) == (True, ["approval"])

    asyncio.run(run())


@pytest.mark.parametrize("field", ["X-HTTP-Method-Override: DELETE", "X-Original-URL: /admin"])
def test_no_field_turns_an_excepted_request_into_another(field):
    async def run():
        scene = Scene(ASK, [Call("a.test", 443, "GET", "/a")])
        await scene.call("GET /a", field)
        await scene.call("GET /a")

        assert (len(scene.denials()), scene.origin.send_request.call_count) == (1, 1)

    asyncio.run(run())
