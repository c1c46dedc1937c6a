"""`stockade mcp`, through the official client."""

import asyncio
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from lab.waiting import eventually
from stockade import Sandbox
from stockade.model import limits

EXAMPLE = json.loads((Path(__file__).parents[3] / "examples/mcp.json").read_text())["mcpServers"]["sandbox"]
CALL = 'curl -sS -H "Authorization: Bearer $TOKEN" https://{}.example.com/'

pytestmark = pytest.mark.asyncio(loop_scope="module")


def connect(*arguments, env=None, cwd=None, **options):
    server = StdioServerParameters(
        command=EXAMPLE["command"], args=arguments, env={**os.environ, **(env or {})}, cwd=cwd
    )
    return Client(server, **options)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="module")
async def client(workspace):
    """The example's server. A client must be entered and left in one task."""
    entered, done = asyncio.Future(), asyncio.Event()

    async def hold():
        async with connect(*EXAMPLE["args"], "--name", "served", env=EXAMPLE["env"], cwd=workspace) as client:
            entered.set_result(client)
            await done.wait()

    await asyncio.wait([holding := asyncio.create_task(hold()), entered], return_when=asyncio.FIRST_COMPLETED)
    yield (entered if entered.done() else holding).result()
    done.set()
    await holding


async def call(client, tool, **arguments):
    """Whether it worked, and each block of text."""
    result = await client.call_tool(tool, arguments)
    return not result.is_error, *(each.text for each in result.content)


async def test_a_model_writes_runs_and_reads(client, workspace):
    assert (await call(client, "write_file", path="new/job.sh", content="echo ✓ >out; echo said >&2; exit 3"))[0]
    assert await call(client, "run_command", command="sh new/job.sh") == (False, "Exit status 3.", "said\n")
    assert await call(client, "read_file", path="out") == (True, "Characters 0 to 2 of 2.", "✓\n")
    assert (workspace / "out").read_text() == "✓\n"
    await call(client, "write_file", path="a.json", content='{"a": null}')
    assert (workspace / "a.json").read_text() == '{"a": null}'


async def test_the_model_uses_a_secret_that_it_cannot_see(client):
    assert await call(client, "run_command", command=CALL.format("api")) == (True, "Exit status 0.", "ok\n")
    assert [each["credentials"] for each in Sandbox.get("served").audit() if each["kind"] == "http"] == [["TOKEN"]]
    *_, variables = await call(client, "run_command", command="env")
    assert "TOKEN=" in variables
    assert EXAMPLE["env"]["TOKEN"] not in variables


async def test_a_denial_is_explained_and_no_argument_lifts_it(client):
    tools = {each.name: set(each.input_schema["properties"]) for each in (await client.list_tools()).tools}
    assert tools == {
        "run_command": {"command", "timeout"},
        "read_file": {"path", "offset"},
        "write_file": {"path", "content"},
    }
    worked, account, _ = await call(client, "run_command", command=CALL.format("other"), allow=["other.example.com"])
    assert not worked
    assert "Denied by the sandbox: other.example.com (no-rule); to allow it, add --allow other.example.com" in account
    assert "Only the person" in account


async def test_output_is_bounded_and_keeps_its_end(client):
    _, _, output = await call(client, "run_command", command="seq 1000000")
    assert (output[:4], output[-9:], "bytes left out" in output) == ("1\n2\n", "\n1000000\n", True)
    assert len(output) < limits.MCP_TEXT + 100


async def test_a_long_file_is_read_in_parts(client, workspace):
    (workspace / "long").write_text("é" * limits.MCP_TEXT + "rest")
    _, account, first = await call(client, "read_file", path="long")
    assert (first, account.endswith(f"offset {limits.MCP_TEXT}.")) == ("é" * limits.MCP_TEXT, True)
    assert (await call(client, "read_file", path="long", offset=limits.MCP_TEXT))[2] == "rest"


async def test_each_mistake_is_an_answer_with_its_cause(client):
    await call(client, "run_command", command=r"printf '\377' >binary; truncate -s 17M huge")
    for cause, tool, arguments in [
        ("No such file", "read_file", {"path": "absent"}),
        ("Is a directory", "read_file", {"path": "/tmp"}),
        ("not UTF-8", "read_file", {"path": "binary"}),
        ("grep or sed", "read_file", {"path": "huge"}),
        ("smaller offset", "read_file", {"path": "/etc/hosts", "offset": 10_000}),
        ("can write in", "write_file", {"path": "/usr/file", "content": ""}),
        ("NUL", "run_command", {"command": "\0"}),
        ("less than or equal", "run_command", {"command": "true", "timeout": 10**9}),
        ("time-out", "run_command", {"command": "sleep 600", "timeout": 1}),
    ]:
        worked, account = await call(client, tool, **arguments)
        assert (worked, cause in account) == (False, True), account


async def test_cancelling_a_call_kills_its_command(client):
    def runs():
        return b"sleep 612" in Sandbox.get("served").exec("ps -eo args").stdout

    running = asyncio.create_task(call(client, "run_command", command="sleep 612"))
    await asyncio.to_thread(eventually, runs)
    running.cancel()
    await asyncio.to_thread(eventually, lambda: not runs())


async def test_an_older_client_is_served_too_and_the_sandbox_ends_with_the_session():
    async with connect("mcp", "--label", "session=ends", mode="legacy") as client:
        assert await call(client, "run_command", command="id -u") == (True, "Exit status 0.", "1000\n")
        assert len(Sandbox.list({"session": "ends"})) == 1
    eventually(lambda: not Sandbox.list({"session": "ends"}))


async def test_an_interrupt_ends_it_and_its_sandbox_while_its_input_is_open():
    argv, pipe = ["stockade", "mcp", "--label", "session=interrupted"], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as server:
        print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        assert len(Sandbox.list({"session": "interrupted"})) == 1
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == -signal.SIGINT
    eventually(lambda: not Sandbox.list({"session": "interrupted"}))


async def test_a_wrong_option_ends_it_with_one_line_and_nothing_on_the_protocols_stream():
    result = subprocess.run(["stockade", "mcp", "--memory", "lots"], input="", capture_output=True, text=True)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert "--memory" in result.stderr
