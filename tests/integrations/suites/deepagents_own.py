"""What LangChain's tests leave out."""

import asyncio

import pytest

from lab.sdk import output
from lab.waiting import eventually
from stockade import NotFound, Sandbox
from stockade.integrations.deepagents import StockadeSandbox


@pytest.fixture(scope="module")
def box():
    with Sandbox.create(allow=["api.example.com"]) as box:
        yield box


def test_a_denial_is_explained_and_an_allowed_call_is_left_alone(box):
    assert StockadeSandbox(box).execute("curl -sS https://api.example.com/").output == "ok\n"
    denied = StockadeSandbox(box).execute("curl -sS https://other.example.com/")
    assert denied.exit_code == 6
    assert "Denied by the sandbox: other.example.com (no-rule)" in denied.output


def test_a_script_is_bashs_and_its_errors_keep_their_place(box):
    assert StockadeSandbox(box).execute("echo {a,b}; echo c >&2; echo d").output == "a b\nc\nd\n"


def test_long_output_keeps_its_two_ends(box):
    backend = StockadeSandbox(box, max_output=10)
    long, fitting = backend.execute("printf start; head -c 1000000 /dev/zero; printf ended"), backend.execute("seq 5")
    assert (long.output, long.truncated) == ("start\n[1000000 bytes left out]\nended", True)
    assert (fitting.output, fitting.truncated) == ("1\n2\n3\n4\n5\n", False)


def test_the_default_timeout_holds_unless_a_command_names_its_own(box):
    backend = StockadeSandbox(box, timeout=1)
    ended = backend.execute("sleep 600")
    assert (ended.exit_code, "time-out" in ended.output) == (124, True)
    assert backend.execute("sleep 1.2", timeout=0).exit_code == 0


async def test_cancelling_kills_the_command(box):
    running = asyncio.create_task(StockadeSandbox(box).aexecute("sleep 611"))
    await asyncio.to_thread(eventually, lambda: "sleep 611" in output(box, "ps -eo args"))
    running.cancel()
    await asyncio.wait([running])
    eventually(lambda: "sleep 611" not in output(box, "ps -eo args"))


async def test_a_command_that_cannot_be_sent_fails_and_raises_nothing(box):
    backend = StockadeSandbox(box)
    for response in (backend.execute("echo \0"), await backend.aexecute("#" * 200_000)):
        assert (response.exit_code, "in a file" in response.output) == (1, True)


def test_each_file_of_a_batch_has_its_own_outcome(box):
    paths = ["/usr/file", "/tmp", "/tmp/a\0b", "/tmp/fine"]
    errors = [each.error for each in StockadeSandbox(box).upload_files([(path, b"") for path in paths])]
    assert errors == ["permission_denied", "is_directory", "invalid_path", None]


def test_write_and_glob_keep_to_the_current_protocol(box):
    backend = StockadeSandbox(box)
    assert [backend.write("/tmp/found/in/file", text).error for text in ("first", "second")] == [None, None]
    assert box.read_file("/tmp/found/in/file") == b"second"
    assert [each["path"] for each in backend.glob("*", "/tmp/found").matches] == ["/tmp/found/in/file"]


def test_a_sandbox_that_is_gone_does_not_pass_for_a_missing_file():
    with Sandbox.create() as box:
        backend = StockadeSandbox(box)
        assert backend.download_files(["/tmp/absent"])[0].error == "file_not_found"
    with pytest.raises(NotFound):
        backend.download_files(["/tmp/absent"])


def test_a_name_is_no_sandbox(box):
    with pytest.raises(TypeError, match=r"Sandbox\.create"):
        StockadeSandbox(box.name)
