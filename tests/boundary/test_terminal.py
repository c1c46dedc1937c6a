"""A caller with a terminal gives the command one."""

import contextlib
import fcntl
import os
import select
import termios
from subprocess import PIPE

import pytest

import lab

pytestmark = pytest.mark.slow


class Terminal:
    def __init__(self):
        self.keyboard, self.device = os.openpty()
        self.screen = b""
        termios.tcsetwinsize(self.keyboard, (31, 101))

    @contextlib.contextmanager
    def running(self, stockade, *args, **streams):
        streams = {"stdin": self.device, "stdout": self.device, "stderr": self.device, **streams}
        with stockade.popen(*args, **streams, start_new_session=True, preexec_fn=self._take_control) as command:
            try:
                yield command
            finally:
                command.kill()

    def expect(self, text):
        while text not in self.screen:
            assert select.select([self.keyboard], [], [], 30)[0], f"no {text} in {self.screen}"
            self.screen += os.read(self.keyboard, 4096)

    def type(self, keys):
        os.write(self.keyboard, keys)

    def _take_control(self):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.keyboard)
    os.close(terminal.device)


def test_run_without_a_command_gives_a_shell_and_restores_the_terminal(stockade, terminal):
    before = termios.tcgetattr(terminal.device)
    with terminal.running(stockade, "run", "--rm") as command:
        terminal.expect(b"$ ")
        by_name = (
            (b"/dev/stdout",) * 2 if lab.VARIANT == "gvisor" else (b"/dev/tty", b"$(tty)")
        )  # It has no name there.
        terminal.type(b"echo $((6 * 7)) >%b; echo $((6 * 8)) >%b; exit 3\n" % by_name)
        terminal.expect(b"42\r\n48\r\n")

        assert command.wait(30) == 3
    assert termios.tcgetattr(terminal.device) == before
    assert b"job control" not in terminal.screen


def test_window_size_is_passed_on_and_followed(stockade, box, terminal):
    script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.05; done"
    with terminal.running(stockade, "exec", box.name, "--", "sh", "-c", script) as command:
        terminal.expect(b"31 101")
        termios.tcsetwinsize(terminal.keyboard, (40, 120))
        terminal.expect(b"40 120")

        assert command.wait(30) == 0


def test_ctrl_c_interrupts_the_command(stockade, box, terminal):
    with terminal.running(stockade, "exec", box.name, "--", "sh", "-c", "echo ready; exec sleep 600") as command:
        terminal.expect(b"ready")
        terminal.type(b"\x03")

        assert command.wait(30) == 130


def test_ctrl_d_ends_the_input(stockade, box, terminal):
    with terminal.running(stockade, "exec", box.name, "--", "sh", "-c", "echo ready; wc -l") as command:
        terminal.expect(b"ready")
        terminal.type(b"a\rb\r\x04")
        terminal.expect(b"2\r\n")

        assert command.wait(30) == 0


def test_piped_output_gets_no_terminal(stockade, box, terminal):
    with terminal.running(stockade, "exec", box.name, "--", "sh", "-c", "test -t 1; echo $?", stdout=PIPE) as command:
        assert command.stdout.read() == "1\n"
