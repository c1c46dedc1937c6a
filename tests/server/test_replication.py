"""When a server of a cluster vouches for its grants. A change for thousands of sandboxes takes a while."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.server.cluster import replication
from stockade.server.proxies.halt import Halt
from stockade.server.store.replicas import Replica


@pytest.mark.parametrize(
    ("seconds", "has_database", "refusal"),
    [(limits.CATCH_UP_SECONDS - 1, True, None), (limits.CATCH_UP_SECONDS + 1, True, "behind"), (4, False, "database")],
)
def test_leases_outlast_a_slow_change_but_not_an_endless_one(monkeypatch, seconds, has_database, refusal):
    clock, store = SimpleNamespace(now=0.0), mock.Mock()
    monkeypatch.setattr(replication, "time", SimpleNamespace(monotonic=lambda: clock.now))
    store.replicas.look.return_value = 1, [Replica("own", "10.0.0.1", 1)]
    server = replication.Replication(platform := mock.AsyncMock(store=store), "own", "10.0.0.1", ())

    async def ask_during_a_change():
        await server.join()
        has_begun = asyncio.Event()

        async def reload():
            has_begun.set()
            await asyncio.Event().wait()

        platform.policies.reload, platform.stopping = reload, mock.Mock()
        store.replicas.look.return_value = 2, [Replica("own", "10.0.0.1", 1)]
        tasks = [asyncio.create_task(server.follow())]
        await has_begun.wait()
        clock.now, renewals = seconds, store.replicas.renew.call_count
        if has_database:
            tasks.append(asyncio.create_task(server.stay_alive(pytest.fail)))
            while store.replicas.renew.call_count < renewals + 2:  # By the second, the first has counted.
                await asyncio.sleep(0.01)
        return server.addresses()

    monkeypatch.setattr(limits, "BEAT_SECONDS", 0.01)
    if refusal:
        with pytest.raises(Unavailable, match=refusal):
            asyncio.run(ask_during_a_change())
    else:
        assert asyncio.run(ask_during_a_change()) == ["10.0.0.1"]


def test_a_halt_reaches_a_server_that_is_busy_with_another_change():
    store, gateways = mock.Mock(), mock.AsyncMock()
    store.replicas.look.return_value, store.setting.return_value = (1, []), None
    platform = mock.AsyncMock(store=store, halt=Halt(store, None, gateways))
    server = replication.Replication(platform, "own", "10.0.0.1", ())

    async def halt_elsewhere_and_never_end():
        store.setting.return_value = "by alice"
        await asyncio.Event().wait()

    async def follow():
        await server.join()
        platform.policies.reload, store.replicas.look.return_value = halt_elsewhere_and_never_end, (2, [])
        following = asyncio.create_task(server.follow())
        while not (gateways.halt.called or following.done()):
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(follow(), 30))
    assert (gateways.halt.call_args_list, platform.halt.since) == ([mock.call(True)], "by alice")
