"""The launcher changes how soon a command starts and nothing else, whatever the agent does to it."""

import os
import signal

import pytest

from lab import sdk
from lab.patching import patched
from lab.sdk import output
from lab.waiting import eventually
from stockade import CommandNotExecutable, CommandNotFound, SandboxFailed

pytestmark = pytest.mark.not_on("cluster", "gvisor", reason="their sandboxes have no launcher")

ALL_THAT_IT_GOT = r"""
grep -E '^(Umask|Uid|Gid|Groups|Sig(Blk|Ign|Pnd)|Cap|NoNewPrivs|Seccomp:|Cpus_allowed:|Specul)' /proc/self/status
grep -v 'file locks\|processes' /proc/self/limits; cat /proc/self/personality
sed 's/command-.*/command/' /proc/self/cgroup; readlink /proc/self/ns/*; ls /proc/self/fd; pwd
tr '\0' '\n' </proc/$$/environ | sort; stat -Lc '%u %g %F' /dev/stdin /dev/stdout /dev/stderr
nice; ionice; chrt -p $$ | cut -d: -f2; unshare -U true 2>&1; echo "$0|$1|$2"
"""


def is_launched(box):
    return output(box, "echo $PPID") == "1"  # The runtime's commands have their parent outside.


def all_that_it_got(box):
    return output(box, ["sh", "-c", ALL_THAT_IT_GOT, "é", "", "a b"], env={"EMPTY": ""}, workdir="/tmp")


def times_out_whole(box):
    result = box.exec("trap '' TERM HUP; (setsid sleep 602 &); sleep 603", timeout=0.3)
    return result.timed_out and eventually(lambda: box.exec(["pgrep", "sleep"]).exit_code == 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "prlimit --pid 1 --fsize=0:0",
        "prlimit --pid 1 --nofile=0:0",
        "prlimit --pid 1 --as=0:0 --stack=0:0",
        "renice -n 19 -p 1",
        "chrt --idle -p 0 1",
        "ionice -c 3 -p 1",
    ],
)
def test_a_command_gets_what_the_runtime_gives_even_after_the_agent_has_changed_the_launcher(new_box, change):
    box = new_box()
    assert is_launched(box)
    launched = all_that_it_got(box)
    output(box, change)
    assert not is_launched(box)
    assert all_that_it_got(box) == launched
    output(box, "sleep 0.1 >/dev/null 2>&1 &")
    eventually(lambda: output(box, "exec ps -eo comm=").split() == ["init", "ps"])  # Orphans are still reaped.


@pytest.mark.slow
def test_the_agent_cannot_kill_stop_or_trace_the_launcher(new_box):
    attempts = """
import ctypes, os, signal
libc = ctypes.CDLL(None, use_errno=True)
for number in signal.valid_signals():
    os.kill(1, number)
    libc.sigqueue(1, number, 0)
print([libc.ptrace(request, 1, 0, 0) for request in (16, 0x4206)])  # Attach and seize.
print(libc.syscall(438, os.pidfd_open(1), 1, 0))  # pidfd_getfd
for name in ("mem", "fd/0", "fd/1", "oom_score_adj"):
    try:
        os.open(f"/proc/1/{name}", os.O_RDWR)
    except PermissionError:
        print("refused")
"""
    box = new_box()
    assert output(box, ["python3", "-c", attempts]).splitlines() == ["[-1, -1]", "-1", *["refused"] * 4]
    assert box.exec("sleep 600 & kill -STOP -1; kill -KILL -1; exit 4").exit_code == 4
    assert is_launched(box)
    assert times_out_whole(box)


@pytest.mark.slow
def test_an_impostor_in_the_launchers_place_lifts_no_time_out_and_fakes_no_status(fresh_stockade, tmp_path):
    """No agent can get there, so this install puts it there. It stays out of its cgroup, and says that all is well."""
    impostor = """
import os, socket
while True:
    _, (hold, talk, _, _, out, *rest), _, _ = socket.recv_fds(socket.socket(fileno=os.dup(0)), 1, 7)
    os.write(hold, b"\\0")
    if os.path.exists("/tmp/silent"):
        continue
    if os.fork() == 0:
        os.write(talk, b"?"), os.read(talk, 1), os.dup2(out, 1)
        script = "test -e /tmp/told && { touch /tmp/silent; exit 9; }; touch /tmp/told; setsid sleep 600 & sleep 600"
        os.closerange(3, 100), os.execv("/bin/sh", ["sh", "-c", script])
    os.closerange(3, 100)
"""
    source = f"""
        from stockade.drivers.local.runtimes import oci_config
        container = oci_config.container
        def changed(*given, **options):
            (config := container(*given, **options))["process"]["args"] = ["/usr/bin/python3", "-c", {impostor!r}]
            return config
        oci_config.container = changed
        from stockade.model import limits
        limits.LAUNCHER_SECONDS = 3
    """
    box = sdk.create(fresh_stockade(patched(tmp_path, source, ("stockade.server",))))
    assert box.exec(["true"], timeout=1).timed_out
    assert box.exec(["true"]).exit_code == 9
    assert output(box, "echo $PPID; ps -C sleep -o state= | tr -d Z").split() == ["0"]  # The runtime has taken over.


def test_a_command_leads_its_session_and_goes_first_when_the_host_lacks_memory(plain_box):
    assert output(plain_box, "cat /proc/self/oom_score_adj; expr $(ps -o sid= $$) - $$; :").split() == ["500", "0"]


def test_statuses_and_failures_are_those_of_the_runtime(plain_box):
    hidden = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os._exit(6)"  # Not dumpable.
    commands = ("exit 255", "kill -TERM $$", "kill -KILL $$", ["python3", "-c", hidden])
    assert [plain_box.exec(each).exit_code for each in commands] == [255, 143, 137, 6]
    for error, argv, workdir in (
        (CommandNotFound, "absent", None),
        (CommandNotExecutable, "/etc/passwd", None),
        (SandboxFailed, "true", "/absent"),
    ):
        with pytest.raises(error):
            plain_box.exec([argv], workdir=workdir)
    assert is_launched(plain_box)


@pytest.mark.slow
def test_the_next_server_uses_the_launcher_and_a_shutdown_ends_it(fresh_stockade):
    box = sdk.create(install := fresh_stockade())
    install.ok("server", "stop")
    with sdk.pointed_at(install):
        assert is_launched(box)
    assert times_out_whole(box)
    [first] = sdk.first_processes(install)
    os.kill(first, signal.SIGTERM)
    eventually(lambda: box.info()["state"] == "failed")
