"""The pool of spares, with a builder that builds nothing. The server ends if `keep` does."""

import asyncio
import dataclasses
from unittest.mock import AsyncMock

import pytest

from stockade.drivers.local.spares import shape_of
from stockade.model import limits
from stockade.model.spec import Resources, SandboxSpec
from stockade.server.sandboxes import spares

SPEC = SandboxSpec(Resources(1000, limits.GIB, 100, limits.GIB))


@pytest.fixture(autouse=True)
def always_idle(monkeypatch):
    monkeypatch.setattr(spares, "_IDLE_SECONDS", 0)


def ask_twice(pool, owner):
    for _ in range(2):
        with pool.taking(owner, SPEC, is_named=False):
            pass


async def goes_on(builder, turns, later_owners):
    pool = spares.Spares(builder, "")
    ask_twice(pool, "first")
    keeping = asyncio.create_task(pool.keep())
    for _ in range(turns):
        await asyncio.sleep(0)
    for owner in later_owners:
        ask_twice(pool, owner)
    for _ in range(50):
        await asyncio.sleep(0)
    return keeping.cancel()


@pytest.mark.parametrize("turns", range(16))
def test_other_requests_may_come_at_any_moment(turns):
    assert asyncio.run(goes_on(AsyncMock(shape_of=lambda spec: spec), turns, ["second", "third"]))


def test_no_failure_of_a_build_ends_the_server():
    builder = AsyncMock(shape_of=lambda spec: spec)
    builder.build_spare.side_effect = RuntimeError("can't start new thread")

    assert asyncio.run(goes_on(builder, 0, []))
    builder.build_spare.assert_awaited_once()


def test_a_budget_makes_no_difference_to_a_spare():
    assert shape_of(dataclasses.replace(SPEC, budget=1000)) == shape_of(SPEC)
