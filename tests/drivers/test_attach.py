"""What each driver has to do for a command to outlive its terminal, and to go on after Ctrl-Z."""

import contextlib

import pytest

from lab.user_shell import DETACH, UserShell

pytestmark = pytest.mark.slow

# As a full-screen program does: it reads the key itself, stops its process group, and draws again at SIGCONT.
SUSPENDING = r"""trap 'echo continued; exit 7' CONT; stty raw; printf '\033[?25lready'; head -c 1 >/dev/null
printf '\033[?25h'; stty sane
kill -$0 0; while :; do sleep 0.05; done"""


@pytest.fixture
def shell(stockade, tmp_path):
    with contextlib.closing(UserShell(stockade, tmp_path)) as shell:
        yield shell


def test_a_shell_is_left_and_found_again_with_its_job_control(stockade, shell):
    shell.run("stockade", "run", "--name", "left-shell", "--", "env", "PS1=box> ", "bash", "--norc")
    shell.wait_for("Ctrl-\\ detaches")
    shell.wait_for("box>")
    shell.enter("sh -c 'echo job $((6 * 7)); exec sleep 600'")
    shell.wait_for("job 42")
    shell.keys("C-z")
    shell.wait_for("Stopped")
    shell.keys(DETACH)
    shell.wait_for("status 0.")

    shell("resize-window", "-x", 100, "-y", 30)
    shell.run("stockade", "attach", "left-shell")
    shell.wait_for("job 42")
    shell.enter("sleep 0.5; stty size; echo $(jobs -s | wc -l) stopped; kill -9 %1; disown -a; exit 3")

    screen = shell.wait_for("status 3.")
    assert "30 100" in screen
    assert "1 stopped" in screen
    stockade.ok("sandbox", "delete", "left-shell")


@pytest.mark.parametrize("stop", ["TSTP", "STOP"])
def test_a_program_that_suspends_itself_at_ctrl_z_goes_on(plain_box, shell, stop):
    plain_box.write_file("/tmp/suspending", SUSPENDING.replace("$0", stop))
    shell.run("stockade", "exec", plain_box.name, "--", "sh", "-c", "sh /tmp/suspending; exit $?")
    shell.wait_for("ready")

    shell.keys("C-z")

    assert "continued" in shell.wait_for("status 7.")
