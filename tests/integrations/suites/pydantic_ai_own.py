"""What Pydantic AI's tests leave out."""

import asyncio

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from lab.sdk import output
from lab.waiting import eventually
from stockade import AsyncSandbox, InvalidInput, Sandbox
from stockade.integrations.pydantic_ai import StockadeBackend, StockadeWorkspace
from stockade.model import limits


@pytest.fixture(scope="module")
def box():
    with Sandbox.create(allow=["api.example.com"]) as box:
        yield box


@pytest.fixture
def ref(box):
    return WorkspaceRef(provider="stockade", id=box.id)


@pytest.fixture
def workspace(ref):
    return Workspace(StockadeBackend(ref))


async def test_a_denial_is_explained_and_an_allowed_call_is_left_alone(workspace):
    allowed = await workspace.run(["curl", "-sS", "https://api.example.com/"])
    assert (allowed.stdout, allowed.stderr) == ("ok\n", "")
    denied = await workspace.run("curl -s https://other.example.com/ | cat", shell=True)
    assert (denied.exit_code, denied.stdout) == (0, "")
    assert denied.stderr.startswith("stockade: Denied by the sandbox: other.example.com (no-rule)")


async def test_endless_output_ends_its_command_and_output_that_fits_is_whole(ref):
    backend = StockadeBackend(ref, max_output=10)
    with pytest.raises(WorkspaceOutputLimitError) as raised:
        await backend.run(["yes"])
    assert (raised.value.limit, raised.value.stdout) == (10, "y\n" * 5)
    assert (await backend.run(["seq", "5"])).stdout == "1\n2\n3\n4\n5\n"


async def test_a_time_out_is_explained(workspace):
    with pytest.raises(WorkspaceTimeoutError) as raised:
        await workspace.run(["sleep", "600"], timeout=0.2)
    assert "time-out of 0.2 seconds" in raised.value.stderr


async def test_a_listing_is_bounded_over_all_its_pages(box, workspace, monkeypatch):
    output(box, "mkdir /tmp/many && cd /tmp/many && seq -f %0200g 700 | xargs touch")
    assert len(await workspace.list_dir("/tmp/many")) == 700
    monkeypatch.setattr(limits, "PYDANTIC_AI_LISTING_BYTES", 100_000)  # More than one page.
    with pytest.raises(WorkspaceError, match="listing is over"):
        await workspace.list_dir("/tmp/many")


async def test_a_copy_and_a_move_keep_a_program_runnable(box, workspace):
    output(box, "echo 'echo ran' >/tmp/program && chmod +x /tmp/program")
    await workspace.copy("/tmp/program", "/tmp/copied/program")
    await workspace.move("/tmp/copied", "/tmp/moved")
    assert output(box, "ls -A /tmp/moved && /tmp/moved/program") == "program\nran"
    with pytest.raises(PermissionError):
        await workspace.copy("/tmp/program", "/usr/program")


@pytest.mark.parametrize(("signal", "status"), [("TERM", 143), ("KILL", 137)])
async def test_a_signal_in_a_live_sandbox_is_a_result(workspace, signal, status):
    assert (await workspace.run(f"kill -{signal} $$", shell=True)).exit_code == status


async def test_a_sandbox_that_ends_passes_for_neither_a_signal_nor_a_missing_file():
    async with AsyncSandbox.create() as box:
        backend = StockadeBackend(box)
        running = asyncio.create_task(backend.run("touch started; exec sleep 600", shell=True))
        await box.exec("until [ -e started ]; do sleep 0.05; done")
        await box.stop()
        for operation in (running, backend.read_bytes("/tmp/absent")):
            with pytest.raises(WorkspaceUnavailableError):
                await operation
    with pytest.raises(WorkspaceUnavailableError):
        await backend.read_bytes("/tmp/absent")


async def test_a_ref_reaches_no_sandbox_by_its_name():
    async with AsyncSandbox.create(name="guessable"):
        for guess in ("guessable", "", "../sandboxes"):
            with pytest.raises(WorkspaceUnavailableError):
                await StockadeBackend(WorkspaceRef(provider="stockade", id=guess)).working_dir()


async def test_a_creation_outlasts_its_cancelled_caller():
    backend = StockadeBackend(labels={"test": "cancelled"})
    first = asyncio.create_task(backend.working_dir())
    await asyncio.sleep(0)  # The creation has begun.
    first.cancel()
    await asyncio.to_thread(eventually, lambda: backend.ref)
    async with await backend.sandbox() as box:
        assert [each.id for each in await AsyncSandbox.list({"test": "cancelled"})] == [box.id]


async def test_wrong_arguments_are_refused(box, workspace):
    with pytest.raises(TypeError, match="AsyncSandbox"):
        StockadeBackend(box)
    with pytest.raises(TypeError, match="allow cannot apply"):
        StockadeBackend(await workspace.backend.sandbox(), allow=["other.example.com"])
    with pytest.raises(ValueError, match="'local'"):
        StockadeBackend(WorkspaceRef(provider="local", id="/"))
    with pytest.raises(ValueError, match="in a file"):
        await workspace.run("echo \0", shell=True)
    with pytest.raises(InvalidInput, match="memory"):
        await StockadeBackend(memory="much").working_dir()


async def test_the_capability_keeps_a_conversation_in_its_sandbox_and_gives_another_its_own():
    def model(messages, _):
        last = messages[-1].parts[-1]
        return ModelResponse([TextPart(last.content) if last.part_kind == "tool-return" else ToolCallPart("count")])

    agent = Agent(FunctionModel(model), capabilities=[StockadeWorkspace(env={"MARK": "x"})])

    @agent.tool
    async def count(ctx: RunContext) -> str:
        return (await ctx.workspace.run("printf $MARK >>marks; cat marks", shell=True)).stdout

    first = await agent.run("Count")
    again, other = await agent.run("Count", message_history=first.all_messages()), await agent.run("Count")
    for each in (first, other):
        await (await each.workspace.backend.sandbox()).delete()
    assert [each.output for each in (first, again, other)] == ["x", "xx", "x"]
