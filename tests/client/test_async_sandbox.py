import asyncio
import os
import threading

import pytest

from lab.sdk import output
from lab.waiting import eventually
from stockade import AsyncExecution, AsyncSandbox, Execution, NotFound, Sandbox
from stockade.client.api import Api
from stockade.client.event_loop import IN_LOOP


def test_the_async_classes_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert (public(AsyncSandbox), public(AsyncExecution)) == (public(Sandbox), public(Execution))


def test_commands_files_and_streams_work_and_the_block_deletes():
    async def main():
        async with AsyncSandbox.create(env={"WORD": "async"}) as box:
            await box.write_file("file", "text")
            await box.exec("mkfifo pipe")
            reader, _ = await asyncio.gather(box.exec("cat pipe"), box.exec("cat file > pipe"))
            assert reader.stdout == await box.read_file("file") == b"text"
            assert (await box.exec(["cat"], stdin=(data := os.urandom(2_000_000)))).stdout == data
            async with await box.stream("read line; echo $line $WORD") as execution:
                await execution.write("said\n")
                assert [piece.data async for piece in execution] == [b"said async\n"]
                assert (await execution.wait()).exit_code == 0
        with pytest.raises(NotFound):
            await AsyncSandbox.get(box.name)

    asyncio.run(main())


def test_cancelling_exec_kills_its_command(plain_box):
    def runs():
        return "sleep 605" in output(plain_box, "ps -eo args")

    async def main():
        box = await AsyncSandbox.get(plain_box.name)
        task = asyncio.create_task(box.exec("trap '' HUP; sleep 605"))
        await asyncio.to_thread(eventually, runs)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    eventually(lambda: not runs())


@pytest.mark.parametrize("keep", [False, True])
def test_cancelling_create_leaves_no_sandbox(stockade, monkeypatch, keep):
    name, check = f"cancelled-{keep}", Api.check

    async def main():
        async def cancel_once_it_is_sent(api, reply):
            if api.waiter is IN_LOOP and (keep or reply is not first.setdefault("lease", reply)):
                task.cancel()
            await check(api, reply)

        first = {}
        monkeypatch.setattr(Api, "check", cancel_once_it_is_sent)
        await asyncio.wait([task := asyncio.create_task(AsyncSandbox.create(name=name, keep=keep))])
        assert task.cancelled()

    asyncio.run(main())
    eventually(lambda: "sandbox.delete" in {each["action"] for each in stockade.audit("--sandbox", name)})


def test_calls_take_no_threads_and_a_sandbox_outlives_its_loop(plain_box, monkeypatch):
    box = asyncio.run(AsyncSandbox.get(plain_box.name))

    async def main():
        calls = [box.exec(f"echo {number}") for number in range(8)]
        results = await asyncio.gather(*calls, box.info(), box.write_file("/tmp/a", "a"), box.audit(), box.logs())
        assert [each.stdout for each in results[:8]] == [b"%d\n" % number for number in range(8)]

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
        asyncio.run(main())


def test_a_cancelled_read_loses_no_output_and_a_flood_can_be_cancelled(plain_box):
    async def main():
        box = await AsyncSandbox.get(plain_box.name)
        async with await box.stream("read line; echo $line") as execution:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(aiter(execution)), 0.05)
            await execution.write("late\n")
            assert (await execution.wait()).stdout == b"late\n"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(box.exec("yes"), 0.3)

    asyncio.run(main())


def test_a_task_that_writes_a_lot_drains_while_another_reads(plain_box):
    async def main():
        box = await AsyncSandbox.get(plain_box.name)
        async with await box.stream("wc -c") as execution:
            result = asyncio.create_task(execution.wait())
            for _ in range(4):
                await execution.write(bytes(1_000_000))
                assert await execution.drain()
            await execution.close_stdin()
            assert (await result).stdout == b"4000000\n"
            assert not await execution.drain()

    asyncio.run(main())


def test_a_copy_works_and_a_cancelled_one_stops(plain_box, tmp_path):
    (tmp_path / "small").write_text("text")
    plain_box.exec("truncate -s 8G /tmp/huge")

    async def main():
        box = await AsyncSandbox.get(plain_box.name)
        await box.copy_in(tmp_path / "small", "/tmp/small")
        await box.copy_out("/tmp/small", tmp_path / "back")
        task = asyncio.create_task(box.copy_out("/tmp/huge", tmp_path / "huge"))
        while not any(each.stat().st_size > 4 for each in tmp_path.iterdir()):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())

    assert (tmp_path / "back").read_text() == "text"
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 2**30
    eventually(lambda: "huge" not in output(plain_box, "ps -eo args"))
    plain_box.exec("rm /tmp/huge")
