import asyncio

import pytest

from stockade.concurrency.tasks import to_its_end


def test_a_cancelled_caller_cleans_up_only_after_the_work_has_ended():
    events = []

    async def main():
        began, may_end = asyncio.Event(), asyncio.Event()

        async def work():
            began.set()
            await may_end.wait()
            events.append("ended")

        async def caller():
            try:
                await to_its_end(work())
            finally:
                events.append("cleaned up")

        task = asyncio.create_task(caller())
        await began.wait()
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
        may_end.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert events == ["ended", "cleaned up"]
