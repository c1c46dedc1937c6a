from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from lab.sdk import output
from lab.waiting import eventually

MIB = 1 << 20


def test_exec_passes_input_output_options_and_status(stockade, plain_box):
    script = "cat; echo $WORD $PWD >&2; exit 7"
    result = stockade("exec", "-e", "WORD=a", "-w", "/tmp", plain_box.name, "--", "sh", "-c", script, input="in")
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "a /tmp\n")


@pytest.mark.slow
def test_many_commands_run_at_once(plain_box):
    """None can end before all have begun."""
    output(plain_box, "mkdir /tmp/crowd")
    script = "touch /tmp/crowd/{0}; until [ $(ls /tmp/crowd | wc -l) = 16 ]; do sleep 0.2; done; echo {0}"
    with ThreadPoolExecutor(16) as threads:
        said = threads.map(lambda number: output(plain_box, script.format(number), timeout=60), range(16))
    assert list(map(int, said)) == list(range(16))


def test_a_timeout_ends_the_whole_tree_and_no_other(stockade, new_box):
    box = new_box()
    output(box, "sleep 601 >/dev/null 2>&1 &")
    tree = "trap '' TERM HUP; (setsid sleep 602 &); sleep 603 & echo started; wait"
    result = stockade("exec", "--timeout", "1s", box.name, "--", "sh", "-c", tree)
    assert (result.returncode, result.stdout) == (124, "started\n")
    eventually(lambda: output(box, "ps -o args= -C sleep") == "sleep 601")


def test_exec_and_the_main_command_have_the_same_privileges(new_box):
    show = "grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp)' /proc/self/status; readlink /proc/self/ns/*; echo end"
    show = show.replace("ns/*", "root") if lab.VARIANT == "gvisor" else show  # It numbers namespaces by process.
    box = new_box(command=show)
    eventually(lambda: box.logs().endswith(b"end\n"))
    assert box.exec(show).stdout == box.logs()
    assert b"CapBnd:\t0000000000000000" in box.logs()


def test_a_result_is_bounded_and_says_so(plain_box):
    result = plain_box.exec("head -c 3000000 /dev/zero; echo short >&2", max_output=MIB)
    assert (len(result.stdout), result.stderr, result.truncated) == (MIB, b"short\n", True)
    assert not plain_box.exec("head -c 1000 /dev/zero", max_output=1000).truncated


@pytest.mark.slow
def test_logs_are_bounded_and_keep_the_latest(new_box):
    box = new_box(command="echo first; head -c 30000000 /dev/zero; echo last")
    eventually(lambda: box.logs().endswith(b"last\n"))
    assert 4 * MIB <= len(box.logs()) <= 10 * MIB
    assert b"first" not in box.logs()
