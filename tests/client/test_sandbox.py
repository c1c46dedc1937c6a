import os
import signal
import subprocess
import sys
import time

import pytest

import stockade as package
from lab import sdk
from lab.sdk import output
from lab.waiting import eventually
from stockade import Sandbox

JOB = """
import os, urllib.request
request = urllib.request.Request("https://api.example.com/", headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
open("report.json", "wb").write(urllib.request.urlopen(request).read())
"""


def test_a_job_runs_with_a_secret_and_leaving_the_block_deletes_it(internet):
    with Sandbox.create(allow=["api.example.com"], secrets={"TOKEN@api.example.com": "the-real-token"}) as box:
        box.write_file("job.py", JOB)
        assert box.exec(["python3", "job.py"], timeout=60)[:6] == (0, b"", b"", False, False, False)
        assert box.read_file("report.json") == b"ok\n"
    assert internet.requests[0].header("Authorization") == "Bearer the-real-token"
    assert [each["credentials"] for each in box.audit() if each["kind"] == "http"] == [["TOKEN"]]
    with pytest.raises(package.NotFound):
        Sandbox.get(box.name)


def test_the_death_of_its_client_deletes_a_sandbox_unless_it_is_kept():
    create = "Sandbox.create(labels={'client': 'dies'}, name="
    script = f"from stockade import Sandbox; {create}'leased'); {create}'stays', keep=True); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        assert len(Sandbox.list({"client": "dies"})) == 2
        client.kill()
    eventually(lambda: [box.name for box in Sandbox.list({"client": "dies"})] == ["stays"])
    Sandbox.get("stays").delete()


@pytest.mark.slow
def test_a_forked_child_neither_ends_its_parents_sandbox_nor_keeps_it_alive():
    script = """
import os, time
from stockade import Sandbox
with Sandbox.create(labels={"client": "forks"}):
    if os.fork():
        input()
print(os.getpid(), flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        child = int(client.stdout.readline())
        try:
            time.sleep(1)
            assert len(Sandbox.list({"client": "forks"})) == 1
            client.kill()
            eventually(lambda: not Sandbox.list({"client": "forks"}), seconds=10)
        finally:
            os.kill(child, signal.SIGKILL)


def test_output_streams_while_input_is_open(plain_box):
    with plain_box.stream("read line; echo got $line; read line; echo $line >&2; exec sleep 600") as execution:
        pieces = iter(execution)
        execution.write("one\n")
        assert next(pieces) == ("stdout", b"got one\n")
        execution.write(b"two\n")
        assert next(pieces) == ("stderr", b"two\n")
        execution.signal(signal.SIGTERM)
        assert execution.wait().exit_code == 143


def test_leaving_a_stream_kills_its_command_even_one_that_floods(plain_box):
    with plain_box.stream("trap '' HUP PIPE; sleep 604 & yes") as execution:
        next(iter(execution))
        time.sleep(0.3)  # Every buffer fills.
    eventually(lambda: "604" not in output(plain_box, "ps -eo args"), seconds=10)


def test_large_binary_input_and_files_pass_whole(plain_box):
    data = os.urandom(3_000_000)
    assert plain_box.exec(["cat"], stdin=data).stdout == data
    assert plain_box.exec(["true"], stdin=data).exit_code == 0
    for content in (data, b""):
        plain_box.write_file("new folder/$(file) #?&.bin", content)
        assert plain_box.read_file("/workspace/new folder/$(file) #?&.bin") == content


def test_a_result_tells_of_a_timeout_a_terminal_and_denials(plain_box):
    result = plain_box.exec("echo partial; sleep 600", timeout=0.5)
    assert (result.exit_code, result.timed_out, result.stdout) == (124, True, b"partial\n")
    assert output(plain_box, ["stty", "size"], terminal=(30, 100)) == "30 100"
    [denial] = plain_box.exec(["curl", "https://other.example.com/"]).denials
    assert "--allow other.example.com" in denial.fix


@pytest.mark.parametrize(
    ("kind", "attempt"),
    [
        (package.CommandNotFound, lambda box: box.exec(["absent"])),
        (package.CommandNotExecutable, lambda box: box.exec(["/etc/hosts"])),
        (package.InvalidInput, lambda box: box.exec([])),
        (package.IsAFolder, lambda box: box.read_file("/tmp")),
        (package.IsAFolder, lambda box: box.write_file("/tmp", "text")),
        (package.FileTooLarge, lambda box: box.read_file("/etc/passwd", max_bytes=10)),
        (package.NotFound, lambda box: box.read_file("absent")),
        (package.NotFound, lambda box: box.url(8000)),
        (package.Forbidden, lambda box: box.write_file("/etc/passwd", bytes(8_000_000))),
        (package.Conflict, lambda box: Sandbox.create(name=box.name)),
        (package.InvalidInput, lambda _: Sandbox.create(memory="lots")),
        (package.Unauthenticated, lambda _: Sandbox.list(server="https://localhost:1")),
        (package.Unavailable, lambda _: Sandbox.list(server="https://localhost:1", token="any")),
        (TypeError, lambda _: Sandbox.create(alow=[])),
    ],
)
def test_each_failure_has_its_exception(plain_box, kind, attempt):
    with pytest.raises(kind):
        attempt(plain_box)


@pytest.mark.parametrize("name", ["nonexistent", "a: No such file", "a: Is a directory\nb", "d" * 200 + "/e" * 600])
def test_a_files_name_has_no_say_in_its_exception(plain_box, name):
    plain_box.write_file(path := f"/tmp/names/{name}", "text")
    assert plain_box.read_file(path) == b"text"
    output(plain_box, ["chmod", "0", path])
    for attempt in (lambda: plain_box.read_file(path), lambda: plain_box.write_file(path, "other")):
        with pytest.raises(package.Forbidden):
            attempt()
    with pytest.raises(package.NotFound):
        plain_box.read_file(f"{path}: Permission denied")


def test_a_relative_workdir_starts_at_the_working_folder(plain_box):
    plain_box.write_file("nested/file", "")
    assert output(plain_box, ["pwd"], workdir="nested") == "/workspace/nested"


def test_a_command_may_fill_its_bound_and_no_more(plain_box):
    argument = "x" * 65536
    assert len(plain_box.exec(["printf", "%s", *[argument] * 23]).stdout) == 23 * 65536
    with pytest.raises(package.InvalidInput, match="put it in a file"):
        plain_box.exec(["printf", "%s", *[argument] * 24])


def test_options_take_pythons_own_types(tmp_path):
    options = {"env": {"COUNT": 3, "DATA": tmp_path}, "cpu": 0.5, "memory": 1 << 27, "auto_stop": 90, "ports": [80]}
    with Sandbox.create(workspace=tmp_path, **options) as box:
        view = box.info()
        assert (view["limits"]["millicpu"], view["limits"]["memory"], view["auto_stop"]) == (500, 1 << 27, 90)
        assert output(box, "echo $COUNT $DATA $MORE $PWD", env={"MORE": tmp_path}, workdir=tmp_path).split() == [
            "3",
            *[str(tmp_path)] * 3,
        ]


@pytest.mark.slow
def test_the_sdk_reaches_a_remote_server(remote, tmp_path):
    data = os.urandom(3_000_000)
    (tmp_path / "file").write_bytes(data)
    with sdk.pointed_at(remote.caller("scripted")), Sandbox.create() as box:
        box.copy_in(tmp_path / "file", "file")
        assert box.exec("cat file -", stdin=data).stdout == data * 2
        assert box.info()["owner"] == "scripted"


@pytest.mark.slow
def test_leaving_a_remote_stream_kills_its_command_too(remote):
    with sdk.pointed_at(remote.caller("scripted")), Sandbox.create() as box:
        for _ in range(5):
            with box.stream("trap '' HUP PIPE; sleep 600 & yes") as execution:
                next(iter(execution))
            eventually(lambda: box.info()["usage"]["pids"] == 1, seconds=10)
