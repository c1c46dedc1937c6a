"""What a model call costs when its connection ends with no reply, and which budget admits it."""

import asyncio
from unittest.mock import Mock

import pytest

from stockade.model.bodies import Api, ModelCall
from stockade.model.usage import TokenUsage
from stockade.proxy.egress.failures import BrokenOff, Refused
from stockade.proxy.egress.meter import Meter
from stockade.proxy.filters.inspectors import model_usage
from stockade.wire.events import Request
from stockade.wire.inspect.model_requests import ModelRequest


@pytest.mark.parametrize(("seconds", "charged"), [(0.1, 0), (300, 30)])
def test_a_kept_connection_that_breaks_is_free_only_as_the_request_sets_out(monkeypatch, seconds, charged):
    monkeypatch.setattr(model_usage, "time", Mock(monotonic=Mock(side_effect=[1000, 1000 + seconds])))
    egress = Mock()
    tally = model_usage.Tally(egress, ModelRequest(ModelCall(Api.OPENAI), TokenUsage(10, 20, calls=1)))
    tally.is_budgeted = True
    stream = model_usage.UsageStream(Mock(), tally, Mock(), Mock(), asked=False)
    stream.send_request(Request("POST", None, "/", None, [], 2), "llm.example.com", Mock())
    stream.send_data(b"{}")
    stream.origin_failed(BrokenOff("closed"), stale=True)
    stream.release()
    assert [each.args[0].usage.total for each in egress.meter.report.call_args_list] == [charged]


@pytest.mark.parametrize(("before", "after"), [(100, 10), (10, 100), (100, 200)])
def test_a_call_that_waited_goes_by_the_budget_of_now(before, after):
    spent, reserved = 50, set()

    async def admit(call):
        meter.budget = after
        return spent if spent >= call["budget"] else reserved.add(call["id"])

    async def spend(call):
        reserved.remove(call["id"])

    async def passes():
        egress = Mock(meter=meter, policy=Mock(decide=lambda _: Mock(budget=None)))
        try:
            await model_usage.Tally(egress, ModelRequest(ModelCall(Api.OPENAI))).admit(Mock())
            return True
        except Refused:
            return False
        finally:
            await asyncio.sleep(0)

    meter = Meter(admit, spend)
    meter.budget = before
    assert asyncio.run(passes()) == (after > spent) == len(reserved)
