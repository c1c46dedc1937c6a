import asyncio
import os

import pytest

from lab.sdk import output
from lab.waiting import eventually
from stockade import AsyncExecution, AsyncSandbox, Execution, NotFound, Sandbox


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


def test_cancelling_create_leaves_no_sandbox(stockade):
    async def main():
        task = asyncio.create_task(AsyncSandbox.create(name="cancelled"))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    eventually(lambda: "sandbox.delete" in {each["action"] for each in stockade.audit("--sandbox", "cancelled")})
