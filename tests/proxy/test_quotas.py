"""A sandbox's sockets are counted on both sides and always given back, and a slow sandbox gets longer to speak."""

import asyncio
import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from stockade.model import limits
from stockade.model.record import Reason
from stockade.net.deadlines import within
from stockade.policy.decision import Decision
from stockade.policy.hosts import Host, Target
from stockade.proxy.egress import resolver, sockets
from stockade.proxy.egress.connections import Capacity, Connections
from stockade.proxy.egress.failures import Refused, Unreachable

LOOPBACK = ipaddress.ip_address("127.0.0.1")


def connections(capacity, most):
    return Connections(mock.Mock(**{"backoff.return_value": 0}), capacity, most)


def test_halt_at_any_step_of_a_new_connection_closes_it_and_gives_its_room_back():
    async def run():
        quota = connections(capacity := Capacity(100), 1)
        loop = asyncio.get_running_loop()

        def server_for(_):
            def halt(steps):
                loop.call_soon(halt, steps - 1) if steps else quota.cut_all()

            loop.call_soon(halt, delay)
            return lambda link: asyncio.Event().wait()

        with socket.create_server((str(LOOPBACK), 0)) as listener:
            listener.setblocking(False)
            accepting = asyncio.create_task(quota.accept(listener, server_for))
            for delay in range(8):  # noqa: B007
                with socket.create_connection(listener.getsockname()) as client:
                    client.setblocking(False)
                    await asyncio.wait([asyncio.create_task(loop.sock_recv(client, 1))], timeout=5)
                await asyncio.sleep(0.01)
                assert (quota.has_room(), capacity.free) == (True, 100)
            accepting.cancel()

    asyncio.run(run())


def test_sockets_to_origins_are_bounded_and_give_their_room_back():
    async def run():
        quota = connections(capacity := Capacity(100), 2)
        with socket.create_server((str(LOOPBACK), 0)) as origin:
            target = Target(Host.of(LOOPBACK), origin.getsockname()[1])
            closed = [LOOPBACK + 1, LOOPBACK + 2]
            with pytest.raises(Unreachable):
                await sockets.dial(target, closed, quota)
            links = [await sockets.dial(target, addresses, quota) for addresses in ([closed[0], LOOPBACK], [LOOPBACK])]
            assert capacity.free == 98
            with pytest.raises(Refused, match="over 2 connections to origins"):
                await sockets.dial(target, [LOOPBACK], quota)

            links[0].abort()
            await asyncio.sleep(0)
            links[0] = await sockets.dial(target, [LOOPBACK], quota)
            for each in links:
                each.abort()
            await asyncio.sleep(0)
            assert capacity.free == 100

    asyncio.run(run())


def test_name_that_is_denied_while_its_lookup_waits_is_not_looked_up(monkeypatch):
    monkeypatch.setattr(resolver, "_getaddrinfo", looked_up := mock.Mock(return_value=(LOOPBACK,)))
    denied = mock.Mock(side_effect=Refused(Decision.refusal(Reason.RULE, "no")))

    async def run():
        with ThreadPoolExecutor() as threads:
            lookups = resolver.Resolver(threads)
            with pytest.raises(Refused):
                await lookups.lookup("denied.test", denied)
            assert await lookups.lookup("allowed.test", lambda: None) == (LOOPBACK,)

    asyncio.run(run())
    assert looked_up.mock_calls == [mock.call("allowed.test")]


@pytest.mark.parametrize(
    ("millicpu", "open_now", "seconds"), [(2000, 32, 10), (8000, 1, 10), (100, 1, 200), (2000, 320, 100), (10, 1, 300)]
)
def test_time_for_first_bytes_grows_with_less_cpu_and_more_clients(millicpu, open_now, seconds):
    quota = connections(Capacity(1000), limits.CONNECTIONS)
    quota.millicpu = millicpu
    for _ in range(open_now):
        quota.add(mock.Mock(on_lost=None))

    assert quota.opening_seconds() == seconds


def test_deadline_follows_a_patience_that_grows_and_still_ends():
    async def run():
        async with within(iter([0, 60]).__next__):
            await asyncio.sleep(0.02)
        with pytest.raises(TimeoutError):
            async with within(lambda: 0):
                await asyncio.sleep(60)

    asyncio.run(run())
