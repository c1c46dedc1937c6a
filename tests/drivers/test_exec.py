import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lab
from lab import sdk
from lab.sdk import output
from lab.waiting import eventually
from stockade.model import limits

MIB = 1 << 20
OWN_PROCESSES = 3 if lab.VARIANT == "cluster" else 2  # The first one and `ps`. In a pod, also the helper that runs it.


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


@pytest.mark.slow
def test_output_that_is_on_its_way_arrives(plain_box):
    script = "exec > >(tee /tmp/out) 2> >(tee /tmp/err >&2); echo result; echo problem >&2"
    results = [plain_box.exec(["bash", "-c", script]) for _ in range(12)]
    assert {(each.stdout, each.stderr, each.notices) for each in results} == {(b"result\n", b"problem\n", ())}


def test_a_filter_that_holds_everything_back_is_read_to_its_end(plain_box):
    result = plain_box.exec(["bash", "-c", "exec > >(tail -c 3000000); head -c 3000000 /dev/zero"])
    assert len(result.stdout) == 3_000_000


@pytest.mark.slow
def test_a_client_that_reads_late_loses_nothing(plain_box):
    with plain_box.stream(["bash", "-c", "exec > >(tail -c 2000000); head -c 2000000 /dev/zero"]) as execution:
        time.sleep(limits.LATE_OUTPUT_SECONDS + 1)
        assert len(execution.wait().stdout) == 2_000_000


# Writes more than a pipe holds to both streams, once it is told to.
LATE_WRITER = """(
until [ -e /tmp/go ]; do sleep 0.5; done
head -c 3000000 /dev/zero && head -c 3000000 /dev/zero >&2 && echo last && touch /tmp/written
) & echo started"""


def let_it_write(box):
    output(box, "touch /tmp/go")
    eventually(lambda: box.exec("test -e /tmp/written").exit_code == 0)


@pytest.mark.parametrize("terminal", [None, (24, 80)])
def test_a_background_process_is_not_waited_for_and_can_write(new_box, terminal):
    box = new_box()
    script = f"trap '' HUP; {LATE_WRITER}" if terminal else LATE_WRITER  # A terminal hangs up, as under ssh.
    assert output(box, script, terminal=terminal) == "started"
    let_it_write(box)
    eventually(lambda: len(output(box, ["ps", "-e", "-o", "pid="]).split()) == OWN_PROCESSES)


@pytest.mark.slow
def test_a_background_process_can_write_after_the_server_has_gone(fresh_stockade):
    box = sdk.create(install := fresh_stockade())
    output(box, LATE_WRITER)
    install.ok("server", "stop")
    install.ok("sandbox", "list")
    let_it_write(box)


def test_what_the_main_command_leaves_behind_writes_to_the_log(new_box):
    box = new_box(command=LATE_WRITER)
    eventually(lambda: box.info()["exit_code"] == 0)
    let_it_write(box)
    eventually(lambda: box.logs().endswith(b"last\n"))


@pytest.mark.slow
@pytest.mark.parametrize("endless", ["yes", "while :; do echo tick; sleep 0.02; done", "while :; do :; done"])
def test_a_background_process_that_never_rests_is_left_with_a_notice(new_box, endless):
    box = new_box()
    result = box.exec(f"({endless}) & echo $! >/tmp/pid", max_output=64 * MIB)
    assert result.exit_code == 0
    assert len(result.stdout) <= limits.LATE_OUTPUT_BYTES + 2 * limits.OUTPUT_TAIL_BYTES
    assert ["discarded" in each for each in result.notices] == [True]
    assert output(box, "ps -o stat= -p $(cat /tmp/pid)")[0] in "RSD"


@pytest.mark.slow
def test_a_timeout_does_not_count_the_wait_for_late_output(new_box):
    box = new_box()
    result = box.exec("while :; do echo tick; sleep 0.02; done &", timeout=limits.LATE_OUTPUT_SECONDS - 0.1)
    assert (result.exit_code, result.timed_out) == (0, False)


@pytest.mark.parametrize("cause", ["no such file or directory", "permission denied"])
def test_a_command_that_sounds_like_the_runtime_keeps_its_status(plain_box, cause):
    assert plain_box.exec(f"echo 'exec /bin/tool: {cause}' >&2; exit 1").exit_code == 1


@pytest.mark.parametrize(("interpreter", "status"), [("/absent", 127), ("/etc/passwd", 126)])
def test_a_script_whose_interpreter_cannot_run_has_the_status_for_that(stockade, plain_box, interpreter, status):
    output(plain_box, f"echo '#!{interpreter}' >/tmp/script; chmod +x /tmp/script")
    assert stockade("exec", plain_box.name, "--", "/tmp/script").returncode == status


@pytest.mark.parametrize(
    ("command", "typed", "last"),
    [
        ("wc -c", b"", b"0"),
        ("wc -c", b"line\n", b"5"),
        ("wc -c", b"line\nand a half ", b"16"),
        ("cat; cat; echo both", b"line\n", b"both"),
        ("sleep 0.5; bash --norc -i; echo; echo left", b"true\n", b"left"),  # It reads key by key, and starts late.
    ],
)
def test_end_of_input_reaches_a_command_on_a_terminal(plain_box, command, typed, last):
    result = plain_box.exec(command, stdin=typed, terminal=(24, 80), timeout=30)
    assert (result.exit_code, result.stdout.split()[-1]) == (0, last)
