"""Input, output, signals and exit status behave as with `docker run`."""

import signal
import subprocess

import pytest

import lab

pytestmark = pytest.mark.slow


def test_output_error_and_status_are_passed_on_apart(box):
    result = box.sh("echo out; echo err >&2; exit 42")

    assert (result.stdout, result.stderr, result.returncode) == ("out\n", "err\n", 42)


def test_binary_input_comes_back_whole(box):
    data = lab.content(5_000_000)

    assert box.exec("cat", input=data, text=False).stdout == data


def test_streams_can_be_opened_by_name(box):
    result = box.sh("cat /dev/stdin >/dev/stdout; echo err >/dev/stderr", input="in\n")

    assert (result.stdout, result.stderr) == ("in\n", "err\n")


def test_arguments_arrive_as_they_are(box):
    words = ["", "a b", "--", "--rm", "$HOME", "line\nbreak", "bücher"]

    assert box.exec("printf", "%s|", *words).stdout == "|".join(words) + "|"


def test_argument_that_is_not_utf8_is_refused_by_name(box):
    result = box.exec("echo", "caf\udce9")

    assert result.returncode == 125
    assert "UTF-8" in result.stderr


def test_command_that_ignores_endless_input_still_ends(box):
    with open("/dev/zero") as endless, box.popen("head", "-c", "3", stdin=endless) as command:
        assert command.communicate(timeout=30) == ("\0\0\0", "")
    assert command.returncode == 0


def test_command_ends_though_its_background_child_holds_the_output(box):
    result = box.sh("sleep 600 & echo $!")

    assert box.sh(f"kill {int(result.stdout)}").returncode == 0


def test_reader_that_leaves_ends_the_command_quietly(box):
    with box.popen("yes") as command:
        command.stdout.readline()
        command.stdout.close()
        assert command.wait(30) == 128 + signal.SIGPIPE
        assert command.stderr.read() == ""


@pytest.mark.parametrize(
    ("argv", "status", "said"),
    [
        (["no-such-program"], 127, "not found"),
        (["/etc/passwd"], 126, "permission denied"),
        (["/tmp"], 126, "cannot be run"),
        (["sh", "-c", "kill -9 $$"], 137, ""),
    ],
)
def test_exit_status_is_as_in_a_shell(box, argv, status, said):
    result = box.exec(*argv)

    assert result.returncode == status
    assert said in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_reaches_the_command(box, number):
    script = f"trap 'echo caught; exit 7' {number.name[3:]}; echo ready; while :; do sleep 0.05; done"
    with box.popen("sh", "-c", script, stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == "ready\n"
        command.send_signal(number)

        assert (command.stdout.read(), command.wait(30)) == ("caught\n", 7)


def test_status_is_kept_when_the_denials_cannot_be_shown(box):
    with open("/dev/full", "w") as full, box.popen("curl", "-s", "api.example.net", stderr=full) as command:
        assert command.wait(30) == 6


def test_timeout_gives_124(stockade, box):
    result = stockade("exec", "--timeout", "100ms", box.name, "--", "sleep", "600")

    assert result.returncode == 124
    assert "--timeout" in result.stderr


def test_working_folder_is_the_workspace_unless_one_is_named(stockade, box):
    missing = stockade("exec", "-w", "/nowhere", box.name, "--", "pwd")

    assert box.ok("pwd") == "/workspace\n"
    assert stockade.ok("exec", "-w", "/tmp", box.name, "--", "pwd") == "/tmp\n"
    assert (missing.returncode, "/nowhere" in missing.stderr) == (125, True)
