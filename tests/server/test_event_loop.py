"""The server's event loop waits for neither the database nor the disk.

Besides these tests, every install of the lab fails its test if a database call was made on the loop's thread.
"""

import contextlib
import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lab
from lab import images, sdk
from lab.patching import patched
from lab.remote import Remote
from lab.sdk import output
from lab.waiting import eventually
from stockade import StockadeError

pytestmark = pytest.mark.slow

# With no time-out, a call that waited for the locked database would never end.
PATIENT = "from stockade.server.store import dialects; dialects._BUSY_MILLISECONDS = 3_600_000"
BLOCKING = """
    from stockade.server.access.tokens import Tokens
    async def visible(self, caller):
        return self._store.tokens.all()
    Tokens.visible = visible
"""
MANY = 40  # More than the server has threads for reading.


@contextlib.contextmanager
def blocking_calls(install, folder):
    """Afterwards, the system calls of the loop's thread that touched a file under `folder` or the install's home, or
    that started or awaited a process. A read from the log's pipe does not wait."""
    install.ok("sandbox", "list")
    found, trace, pid = [], folder / "trace", install.json("server", "status")["pid"]
    argv = ["strace", "-p", str(pid), "-y", "-s0", "-e", "trace=%file,%desc,vfork,wait4", "-o", trace]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            assert "attached" in tracer.stderr.readline()
            yield found
        finally:
            tracer.terminate()
    for line in trace.read_text().splitlines():
        if (line.startswith(("vfork", "wait4")) and "WNOHANG" not in line) or (
            (str(install.home) in line or str(folder) in line) and "/log.pipe>" not in line
        ):
            found.append(line)


@pytest.mark.parametrize("runtime", ["runc", "gvisor"])
def test_the_loop_touches_no_file_while_it_serves(fresh_stockade, internet, tmp_path, runtime):
    install = fresh_stockade(STOCKADE_AUDIT_RETENTION="1s", STOCKADE_EXPORT_FILE=tmp_path / "export")
    (policy := tmp_path / "policy.yaml").write_text("rules: [{allow: api.example.com, credentials: [key]}]")
    for name in ("layout", "workspace"):
        (tmp_path / name).mkdir()
    image = images.write_layout(tmp_path / "layout", images.busybox_layer())

    with blocking_calls(install, tmp_path) as found:
        install.ok("credential", "set", "key", "--env", "KEY", "--host", "api.example.com", input="the-real-key")
        install.ok("policy", "set", "named", policy)
        install.ok("token", "create", "alice")
        options = {"volumes": ["kept:/data"], "workspace": tmp_path / "workspace", "ports": [8000], "runtime": runtime}
        box = sdk.create(install, policy="named", command="echo started; sleep 600", **options)
        assert output(box, "curl -s https://api.example.com/") == "ok"
        assert box.exec("curl -s https://other.example.com/", terminal=(24, 80)).denials
        assert box.exec("sleep 600", timeout=0.2).timed_out
        with box.stream("echo ready; sleep 600") as running:
            next(iter(running))
            running.signal(signal.SIGINT)
            running.wait()
        box.write_file("/data/file", "text")
        assert install.ok("sandbox", "logs", box.name) == "started\n"
        assert subprocess.check_output(["curl", "-sp", "-x", box.proxy_url(), "http://api.example.com/"]) == b"ok\n"
        assert install.sh("echo ran", "--image", image, "--runtime", runtime).stdout == "ran\n"
        os.kill(install.json("server", "status")["workers"][0], signal.SIGKILL)
        for command in (
            f"sandbox update {box.name} --allow www.example.com",
            "halt",
            "resume",
            "audit verify",
            "audit export",
            "token list",
            f"sandbox snapshot {box.name} saved",
            f"sandbox fork {box.name}",
            "snapshot delete saved",
            f"sandbox stop {box.name}",
            f"sandbox start {box.name}",
            f"sandbox get {box.name}",
            f"sandbox delete {box.name}",
            "volume list",
            "volume delete kept",
            "image prune",
            "policy delete named",
            "credential delete key",
        ):
            install.ok(*command.split())

    assert not found, "\n".join(found)


def test_a_database_call_on_the_loop_is_found_out(fresh_stockade, tmp_path):
    install = fresh_stockade(patched(tmp_path / "patch", BLOCKING))

    with blocking_calls(install, tmp_path) as found:
        install.ok("token", "list")

    assert any("stockade.db" in each for each in found)
    eventually(lambda: "blocked the event loop" in (install.home / "server.log").read_text())
    os.truncate(install.home / "server.log", 0)


def test_a_locked_database_holds_up_only_the_calls_that_write_to_it(internet, tmp_path):
    with Remote(internet, patched(tmp_path / "patch", PATIENT)) as install, ThreadPoolExecutor(MANY) as threads:
        box, admin = sdk.create(install, allow=["api.example.com"]), install.caller("root", "admin")
        with contextlib.closing(sqlite3.connect(install.home / "stockade.db", timeout=30)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            body = {"user": "alice", "role": "user", "expires": "1h"}
            writes = [threads.submit(admin.request, "POST", "/v1/tokens", body) for _ in range(MANY)]
            spooled = (install.home / "spools").iterdir
            eventually(lambda: sum(each.read_bytes().count(b"for alice") for each in spooled()) == MANY)

            assert output(box, "curl -s https://api.example.com/") == "ok"
            assert admin.request("GET", f"/v1/sandboxes/{box.name}")[0] == 200  # Its token is read from the database.
            assert len(install.json("token", "list")) == 1
            assert not any(each.done() for each in writes)

        assert {each.result()[0] for each in writes} == {201}
        assert [each["host"] for each in install.audit() if each["kind"] == "http"] == ["api.example.com"]


@pytest.fixture
def own_disk(tmp_path):
    """A file system that can be frozen: every write to it then waits, as on a disk that has stalled."""
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mkfs.ext4", "-q", tmp_path / "disk.ext4", "1G"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", tmp_path / "disk.ext4", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
    (tmp_path / "disk.ext4").unlink()


@contextlib.contextmanager
def frozen(folder):
    assert folder.is_mount()
    subprocess.run(["fsfreeze", "--freeze", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", folder], check=True)


def test_a_stalled_disk_holds_up_only_the_calls_that_write_to_it(own_disk, internet, tmp_path):
    with lab.Stockade(internet.ca_file, home=own_disk / "home") as install, ThreadPoolExecutor() as threads:
        box = sdk.create(install, command="while :; do echo chatter; sleep 0.01; done")
        workers = install.json("server", "status")["workers"]
        with box.stream(["cat"], timeout=60) as running:
            with frozen(own_disk):
                held = threads.submit(box.exec, "echo late")  # Its record has to be written first.
                os.kill(workers[-1], signal.SIGKILL)  # The server logs that, and makes a spool for the next.
                eventually(lambda: not Path(f"/proc/{workers[-1]}").exists())

                running.write("echoed")
                assert next(iter(running)).data == b"echoed"
                assert [each["name"] for each in install.json("sandbox", "list")] == [box.name]
                assert box.info()["state"] == "running"
                assert "halted" in install("halt").stderr  # It also says that this is not stored yet.
                with pytest.raises(StockadeError, match="halted"):
                    sdk.create(install)
                assert not held.done()

            assert held.result().stdout == b"late\n"
        assert "halt" in {each.get("action") for each in install.audit()}
