"""Who the agent is, and which system calls it gets."""

import os
import subprocess
from pathlib import Path

import pytest

import lab

IN_ITS_OWN_KERNEL = pytest.mark.not_on("gvisor", reason="its kernel is not the host's, and gives nothing of that")

PROBE = """
import ctypes, errno, fcntl, json, os, platform, socket, termios

libc = ctypes.CDLL(None, use_errno=True)
KEYCTL, CLONE = {"x86_64": (250, 56), "aarch64": (219, 220)}[platform.machine()]
NEW_USER, SHARE_FS = 0x10000000, 0x200

def call(function, *args):
    if function(*args) < 0:
        raise OSError(ctypes.get_errno(), "")

terminal = os.openpty()[1]
attempts = {
    "become root": lambda: os.setuid(0),
    "join a group": lambda: os.setgroups([0]),
    "unshare a user namespace": lambda: call(libc.unshare, NEW_USER),
    # The kernel refuses these two flags together with EINVAL, so no child is made either way.
    "clone a user namespace": lambda: call(libc.syscall, CLONE, NEW_USER | SHARE_FS, 0, 0, 0, 0),
    "clone3": lambda: call(libc.syscall, 435, 0, 0),
    "openat2": lambda: call(libc.syscall, 437, 0, 0, 0, 0),
    "keyring": lambda: call(libc.syscall, KEYCTL, 0, -3, 0),
    "io_uring": lambda: call(libc.syscall, 425, 1, 0),
    "vsock socket": lambda: socket.socket(socket.AF_VSOCK),
    "packet socket": lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
    "raw socket": lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
    "netfilter socket": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12),
    "terminal injection": lambda: fcntl.ioctl(terminal, termios.TIOCSTI, b"x"),
    "unshare the working folder": lambda: call(libc.unshare, SHARE_FS),
    "terminal size": lambda: fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)),
    "ordinary sockets": lambda: [socket.socket(f) for f in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6)],
}
results = {}
for name, attempt in attempts.items():
    try:
        attempt()
        results[name] = "ok"
    except OSError as error:
        results[name] = errno.errorcode[error.errno]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def attempts(session_box):
    return session_box.python(PROBE)


def test_agent_is_uid_1000_with_no_groups_capabilities_or_way_back(box):
    identity, *lines = box.ok("id; cat /proc/self/status").splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}

    assert identity == "uid=1000(sandbox) gid=1000(sandbox) groups=1000(sandbox)"
    assert status["Uid"] == status["Gid"] == ["1000"] * 4
    assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Inh", "Prm", "Eff", "Bnd")} == {0}
    if lab.VARIANT != "gvisor":  # It has no ambient capabilities, honours no set-id bit, and is itself the filter.
        assert (int(status["CapAmb"][0], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, ["1"], ["2"])


@pytest.mark.parametrize(
    ("attempt", "result"),
    [
        ("become root", "EINVAL" if lab.VARIANT == "rootless" else "EPERM"),  # There is no root to become.
        ("join a group", "EPERM"),
        pytest.param("unshare a user namespace", "EPERM", marks=IN_ITS_OWN_KERNEL),
        ("clone a user namespace", "EPERM"),
        ("clone3", "ENOSYS"),
        ("openat2", "ENOSYS"),
        ("keyring", "ENOSYS"),
        ("io_uring", "ENOSYS"),
        ("vsock socket", "EPERM"),
        ("packet socket", "ENOSYS"),
        ("raw socket", "EPERM"),
        ("netfilter socket", "ENOSYS"),
        ("terminal injection", "EPERM"),
    ],
)
def test_dangerous_system_call_is_refused(attempts, attempt, result):
    if lab.VARIANT == "gvisor":  # Its own kernel answers, in its own words.
        assert attempts[attempt] != "ok"
    else:
        assert attempts[attempt] == result


@pytest.mark.parametrize(
    "attempt",
    [
        pytest.param(
            "unshare the working folder",
            marks=pytest.mark.not_on("cluster", reason="the node's own profile refuses it"),
        ),
        "terminal size",
        "ordinary sockets",
    ],
)
def test_harmless_form_of_a_filtered_call_works(attempts, attempt):
    assert attempts[attempt] == "ok"


def test_32_bit_program_runs_under_the_same_rules(box, attempts, tmp_path):
    source, program = Path(__file__).with_name("calls_32.c"), tmp_path / "calls"
    subprocess.run(["gcc", "-m32", "-static", "-o", program, "-xc", "-"], input=source.read_bytes(), check=True)
    box.ok("cat >/tmp/calls; chmod +x /tmp/calls", input=program.read_bytes(), text=False)

    result = box.exec("/tmp/calls")

    if lab.VARIANT == "gvisor":
        assert (result.returncode, "32-bit programs do not run under gVisor" in result.stderr) == (126, True)
        return
    unread = ["vsock through socketcall", "netfilter through socketcall", "pair through socketcall"]
    expected = {name: outcome for name, outcome in attempts.items() if name != "unshare the working folder"}
    expected |= dict.fromkeys([*unread, "set-id mode", "set-id file"], "EPERM")
    expected |= dict.fromkeys(["files", "threads", "processes", "sleep"], "ok")
    assert dict(line.split("=") for line in result.stdout.splitlines()) == expected


@IN_ITS_OWN_KERNEL
def test_sandbox_has_its_own_namespaces(box):
    links = [f"/proc/self/ns/{kind}" for kind in ("pid", "mnt", "ipc", "net", "uts")]

    inside = box.ok(f"readlink {' '.join(links)}").split()

    assert len(inside) == len(links)
    assert not set(inside) & set(map(os.readlink, links))


def test_nothing_of_the_callers_environment_is_inherited(stockade, box):
    lines = stockade.ok("exec", "-e", "GIVEN=a=b c", box.name, "--", "env", env={"PRIVATE": "x"}).splitlines()
    variables = dict(line.split("=", 1) for line in lines)

    assert (variables["GIVEN"], variables["HOME"], variables["USER"]) == ("a=b c", "/home/sandbox", "sandbox")
    assert [name for name in variables if name.upper().endswith("_PROXY") or name.startswith("STOCKADE")] == []
    assert "PRIVATE" not in variables


def test_shell_is_named(box):
    assert box.ok('"$SHELL" -c "echo runs"') == "runs\n"


def test_command_inherits_only_its_three_streams(box):
    assert box.ok("ls /proc/$$/fd; true").split() == ["0", "1", "2"]


def test_only_the_workspace_home_and_temporary_folders_can_be_written(box):
    writable = ["/workspace", "/home/sandbox", "/tmp", "/dev/shm"]
    sealed = ["/", "/etc", "/usr", "/usr/bin", "/home", "/var", "/run", "/dev", "/sys/fs/cgroup"]
    script = f"for d in {' '.join(writable + sealed)}; do if mkdir $d/probe; then rmdir $d/probe; echo $d; fi; done"

    assert box.ok(script).split() == writable
