"""A lasting command outlives its terminal, in real tmux. `tests/drivers/test_attach.py` has what differs by driver."""

import contextlib
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from lab import sdk
from lab.project import Project
from lab.user_shell import DETACH, UserShell
from lab.waiting import eventually
from stockade import Forbidden, NotFound
from stockade.client.api import Api
from stockade.client.execution import Execution

pytestmark = pytest.mark.slow

# `run`, as `agent` calls it.
LASTING = """import functools
from stockade.cli import main, running
running.launch = functools.partial(running.launch, lasting=True)
main.main()"""
# A full-screen program. It draws at each change of size, and runs each line that it reads.
PROGRAM = r"""
import os, signal, sys
draw = lambda *_: os.write(1, b"\x1b[H\x1b[2Jscreen of %d by %d\n" % tuple(os.get_terminal_size()))
signal.signal(signal.SIGWINCH, draw)
os.write(1, b"\x1b[?1049h\x1b[?25l\x1b[?1000h\x1b[?1h")
draw()
for line in sys.stdin:
    if os.system(line):
        sys.exit(5)
"""
FULL_SCREEN, FRESH = "1 0 1 1", "0 1 0 0"


@pytest.fixture
def project(stockade):
    with contextlib.closing(Project(stockade)) as made:
        yield made


@pytest.fixture
def new_shell(stockade, project):
    (project.base / "lasting.py").write_text(LASTING)
    (project / "program.py").write_text(PROGRAM)
    with contextlib.ExitStack() as stack:
        yield lambda install=stockade, **size: stack.enter_context(
            contextlib.closing(UserShell(install, project.path, **size))
        )


def start(shell, name, *options):
    run = ["run", "--rm", "--name", name, "--workspace", ".", *options]
    shell.run(sys.executable, "../lasting.py", *run, "--", "python3", "program.py")
    shell.wait_for("screen of 120 by 40")
    return shell


def attach(shell, *name):
    shell.run("stockade", "attach", *name)
    shell.wait_for("screen of")
    return shell


def names(install):
    return [each["name"] for each in install.json("sandbox", "list")]


def leave_to_finish(shell, script):
    """The program ends, with 5, once /tmp/go is there."""
    shell.enter(f"echo wait$((1))ng; until [ -e /tmp/go ]; do sleep 0.1; done; {script}; false")
    shell.wait_for("wait1ng")
    shell.keys(DETACH)
    shell.wait_for("status 0.")


def test_the_screen_and_its_modes_come_back_however_the_terminal_was_lost(stockade, new_shell):
    first = start(new_shell(), "lasting")
    first.type("\x1b[92;5u")  # The detach key, in kitty's protocol.
    first.wait_for("`stockade attach lasting` returns to it")
    assert first.modes() == FRESH

    second = attach(new_shell(columns=90, rows=30))
    second.wait_for("screen of 90 by 30")
    assert second.modes() == FULL_SCREEN

    attach(first, "lasting")
    assert "another terminal has attached" in second.wait_for("status 0.")
    assert second.modes() == FRESH

    closed = first.client()
    first.close()
    eventually(lambda: not Path(f"/proc/{closed}").exists())
    for number, status in ((signal.SIGTERM, 0), (signal.SIGKILL, 137)):
        os.kill(attach(second).client(), number)
        second.wait_for(f"status {status}.")

    last = attach(new_shell())
    last.enter("false")
    last.wait_for("status 5.")
    assert last.modes() == FRESH
    assert "lasting" not in names(stockade)
    actions = [each.get("action") for each in stockade.audit("--sandbox", "lasting")]
    assert actions.count("sandbox.attach") == actions.count("sandbox.detach") == 5


def test_the_first_client_can_be_lost_too_and_a_stalled_one_blocks_nothing(new_shell, project):
    shell = start(new_shell(), "stalled")
    shell.enter("echo wait$((1))ng; until [ -e go ]; do sleep 0.1; done; seq 600000; touch printed")
    shell.wait_for("wait1ng")
    terminal = int(shell("display", "-p", "#{pid}"))
    os.kill(terminal, signal.SIGSTOP)
    try:
        (project / "go").touch()
        eventually((project / "printed").exists)
    finally:
        os.kill(terminal, signal.SIGCONT)
    shell.wait_for("screen of 120 by 40")
    shell.close()

    other = attach(new_shell())
    assert other.modes() == FULL_SCREEN  # They were set in output that is no longer kept.
    other.enter("false")
    other.wait_for("status 5.")


def test_an_end_while_detached_deletes_writes_back_and_is_told_later(stockade, new_shell, project):
    shell = start(new_shell(), "left")
    other = start(new_shell(), "other")
    leave_to_finish(shell, "curl -s https://denied.example.com; echo work > result")
    shell.run("stockade", "attach")
    assert "  stockade attach other" in shell.wait_for("status 125.")
    other.enter("false")
    other.wait_for("status 5.")

    stockade("exec", "left", "--", "touch", "/tmp/go")
    eventually(lambda: "left" not in names(stockade))

    assert (project / "result").read_text() == "work\n"
    told = stockade("attach", cwd=project.path)
    assert told.returncode == 5
    assert all(each in told.stderr for each in ("in left ended at", "denied denied.example.com", "workspace:"))
    assert "there is no sandbox" in stockade("attach", "never").stderr


def test_without_a_terminal_or_without_lasting_it_ends_with_its_client(stockade, new_shell, project):
    shell = new_shell()
    for name, program, pipe in (("piped", f"{sys.executable} ../lasting.py", "</dev/null"), ("tied", "stockade", "")):
        shell.enter(f"clear; {program} run --rm --name {name} -- sh -c 'echo $0$((1)); sleep 600' {name} {pipe}")
        shell.wait_for(f"{name}1")
        os.kill(shell.client(), signal.SIGKILL)
        eventually(lambda name=name: name not in names(stockade))


def test_a_restart_of_the_server_ends_it_and_loses_no_change(fresh_stockade, new_shell, project):
    shell = start(new_shell(install := fresh_stockade()), "restarted")
    shell.enter("echo work > result; echo wrote$((1))")
    shell.wait_for("wrote1")
    assert "restarted" in install("server", "stop").stderr

    install.ok("server", "stop", "--force")

    shell.wait_for("status 125.")
    assert shell.modes() == FRESH
    eventually(lambda: not names(install))
    assert (project / "result").read_text() == "work\n"


def test_on_a_remote_server_it_is_its_owners_and_waits_until_its_changes_are_fetched(remote, new_shell, project):
    with tempfile.TemporaryDirectory(prefix="client-", ignore_cleanup_errors=True) as home:
        owner, stranger, auditor = remote.caller("lena"), remote.caller("sam"), remote.caller("ann", "auditor")
        owner.env["STOCKADE_HOME"] = home
        shell = start(new_shell(owner), "far")
        leave_to_finish(shell, "echo work > result")
        assert [len(each.request("GET", "/v1/terminals")[1]) for each in (owner, stranger)] == [1, 0]
        assert auditor.request("GET", "/v1/terminals")[0] == 403
        for caller, refusal in ((stranger, NotFound), (auditor, Forbidden)):
            with sdk.pointed_at(caller), pytest.raises(refusal):
                Execution(Api(print), "far", {"terminal": [24, 80]}, route="attach")
        attach(shell).keys(DETACH)
        shell.wait_for("status 0.")

        remote("exec", "far", "--", "touch", "/tmp/go")
        eventually(lambda: any(each.get("action") == "workspace.wait" for each in remote.audit("--sandbox", "far")))
        assert not (project / "result").exists()
        told = owner("attach", cwd=project.path)

        assert (told.returncode, (project / "result").read_text()) == (5, "work\n"), told.stderr
        assert "far" not in names(remote)


def test_denials_and_approvals_are_told_beside_the_screen(stockade, new_shell, project):
    rules = "[{deny: quiet.example.com, quiet: true}, {ask: asked.example.com}]"
    (project / "policy.yaml").write_text(f"rules: {rules}")
    shell = start(new_shell(), "told", "--policy", "policy.yaml", "--explain-denials")
    (outer := new_shell(rows=41)).run(
        "env", "-u", "TMUX", "tmux", "-S", shell("display", "-p", "#{socket_path}").strip(), "attach"
    )
    outer.wait_for("screen of")
    shell("pipe-pane", f"cat > {project.base}/written")
    written = (project.base / "written").read_bytes
    calls = "for each in quiet new new; do curl -so /dev/null https://$each.example.com; done"
    # The denial comes while a sequence is unfinished.
    shell.enter(rf"printf '\033[3'; {calls}; sleep 2; printf 1mred; curl -s https://asked.example.com; true")
    eventually(lambda: (project.base / "written").exists() and b"waits for an answer" in written())

    told = b"stockade: denied new.example.com, to allow it: stockade allow new.example.com --sandbox told\x07"
    stockade.ok("approval", "deny", *(each["id"] for each in stockade.json("approval", "list", "--sandbox", "told")))
    eventually(lambda: told in written())
    assert b"\x1b[31mred" in written()
    assert written().count(told) == 1
    assert b"denied quiet" not in written()
    assert "stockade:" not in shell.screen()
    eventually(lambda: "message: stockade: denied new.example.com" in shell("show-messages"))
    shell.enter("false")
    assert "denied GET new.example.com:443/" in shell.wait_for("status 5.")
