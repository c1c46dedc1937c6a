"""A server that is there and does not answer holds nobody for ever, and cannot keep a halt from happening."""

import asyncio
import contextlib
import os
import signal

import pytest

from lab import sdk
from lab.remote import Remote
from lab.waiting import eventually
from stockade import AsyncSandbox, Sandbox, Unavailable
from stockade.cli.main import build_parser
from stockade.client.api import Api
from stockade.model import limits

pytestmark = pytest.mark.slow

FETCH = "curl -sS --max-time 1 https://www.example.com/"


@pytest.fixture(scope="module")
def install(session_internet):
    with Remote(session_internet) as running:
        yield running


@pytest.fixture
def impatient(monkeypatch):
    """For calls that this process makes."""
    monkeypatch.setattr(limits, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(limits, "PROBE_SECONDS", 1.0)
    monkeypatch.setattr(limits, "HALT_LOCAL_SECONDS", 0.5)


@contextlib.contextmanager
def frozen(install):
    pid = install.json("server", "status")["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def command(install, *words):
    arguments = build_parser(words[0]).parse_args(words)
    with sdk.pointed_at(install):
        arguments.handler(Api(print), arguments)


@pytest.mark.parametrize("is_remote", [False, True])
def test_calls_fail_while_it_is_frozen_and_a_quiet_command_does_not(install, impatient, is_remote):
    with sdk.pointed_at(install.caller("alice") if is_remote else install), Sandbox.create() as box:
        twin = asyncio.run(AsyncSandbox.get(box.name))
        assert box.exec("sleep 1.5; echo patient").stdout == b"patient\n"

        with box.stream("sleep 600") as running, frozen(install):

            async def all_at_once():
                blocking = map(asyncio.to_thread, (box.info, running.wait, lambda: box.write_file("f", bytes(2**24))))
                return await asyncio.gather(*blocking, twin.exec("true"), twin.logs(), return_exceptions=True)

            for outcome in asyncio.run(all_at_once()):
                assert isinstance(outcome, Unavailable)
                assert "does not answer" in str(outcome)

        assert box.exec("echo back").stdout == b"back\n"  # Its lease was kept.


def test_a_remote_halt_says_that_it_was_not_confirmed(install, impatient):
    admin = install.caller("operator", "admin")

    with frozen(install), pytest.raises(Unavailable, match="traffic may still flow"):
        command(admin, "halt")


@pytest.mark.parametrize("is_killed", [False, True], ids=["it wakes up", "it is replaced"])
def test_a_local_halt_cuts_the_traffic_and_holds(install, internet, impatient, tmp_path, capsys, is_killed):
    script = f"while :; do {FETCH} >/dev/null 2>&1; echo $? >>tries; done"
    box = sdk.create(install, allow=["www.example.com"], workspace=tmp_path, command=script)

    def next_tries():
        """The exit statuses of two fetches that begin from now on."""
        eventually((tries := tmp_path / "tries").exists)
        before = len(tries.read_text().split())
        return eventually(lambda: len(new := tries.read_text().split()[before + 1 :]) >= 2 and new[:2])

    assert next_tries() == ["0", "0"]
    with frozen(install):
        for _ in range(2):  # The second finds no worker left.
            command(install, "halt")
            assert "workers, which carry all traffic, were killed" in capsys.readouterr().err
        internet.clear()
        assert "0" not in next_tries()
        if is_killed:
            command(install, "server", "stop", "--force")
            assert "was killed" in capsys.readouterr().err

    install.ok("sandbox", "list")
    eventually(lambda: not (install.home / "halt.request").exists())
    assert eventually(lambda: (status := install.json("server", "status"))["workers"] and status)["halted"]
    assert "0" not in next_tries()
    assert internet.requests == []
    install.ok("resume")
    eventually(lambda: next_tries() == ["0", "0"])
    install.ok("sandbox", "delete", box.name)
