"""What is different without root."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest

from lab import images, ordinary_user, sdk
from lab.patching import patched
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def undelegated(fresh_stockade):
    install = fresh_stockade()
    with install.popen("sandbox", "list", preexec_fn=ordinary_user.leave_delegation) as starting:
        assert starting.wait(60) == 0
    return install


def test_nothing_runs_as_root_and_a_worker_has_lost_the_users_files(stockade, plain_box):
    status = stockade.json("server", "status")
    (Path.home() / "private").write_text("private")

    for pid in (status["pid"], *status["workers"]):
        assert Path(f"/proc/{pid}/status").read_text().count(f"\t{ordinary_user.UID}") >= 4
    for worker in (Path(f"/proc/{pid}") for pid in status["workers"][:1]):
        assert "CapPrm:\t0000000000000000" in (worker / "status").read_text()
        assert os.readlink(worker / "ns/user") != os.readlink(f"/proc/{status['pid']}/ns/user")
        assert os.statvfs(worker / "root").f_flag & os.ST_RDONLY
        for file in (stockade.home / "key", Path.home() / "private"):
            assert (file.exists(), (worker / f"root{file}").exists()) == (True, False)


def test_without_cgroups_an_asked_limit_is_an_error_and_a_default_one_a_single_warning(undelegated, stockade):
    for option, amount in (("--cpu", "1"), ("--memory", "1Gi"), ("--pids", "100")):
        refused = undelegated.sh("echo ran", option, amount)
        assert (refused.returncode, refused.stdout) == (125, "")
        assert f"{option} cannot be enforced" in refused.stderr
    warned = undelegated.sh("echo ran", "--disk", "1Gi")
    assert (warned.stdout, "nothing limits a sandbox's CPU" in warned.stderr) == ("ran\n", True)
    assert undelegated.sh("true").stderr == ""
    assert stockade.sh("true", "--memory", "1Gi").stderr == ""
    rows = undelegated.json("verify")
    assert [row["guarantee"] for row in rows if row["status"] != "pass"] == ["cpu limit", "pids limit", "memory limit"]


def test_without_cgroups_a_timeout_ends_its_tree_alone_and_use_is_shown(undelegated):
    with pytest.warns(UserWarning, match="nothing limits"):
        box = sdk.create(undelegated, command="trap 'exit 9' TERM; sleep 601 & wait")

    assert box.exec("(env -i setsid sleep 602 &); sleep 603", timeout=1).timed_out
    eventually(lambda: output(box, "ps -o args= -C sleep") == "sleep 601")
    assert (box.info()["usage"]["pids"], box.info()["usage"]["memory"] > 0) == (3, True)
    assert box.info()["unenforced"] == ["cpu", "memory", "pids"]
    box.stop()
    assert box.info()["exit_code"] == 9


def test_without_cgroups_a_runaway_is_stopped_and_its_neighbour_goes_on(fresh_stockade):
    install = fresh_stockade(STOCKADE_MAX_MEMORY="128Mi", STOCKADE_MAX_PIDS="20")
    with install.popen("sandbox", "list", preexec_fn=ordinary_user.leave_delegation) as starting:
        assert starting.wait(60) == 0
    with pytest.warns(UserWarning, match="only watched"):
        box, neighbour = sdk.create(install), sdk.create(install)
    hold = "import time; held = bytes([1]) * ({} << 20); time.sleep({})"
    spawn = "until grep -q 'processes *20 ' /proc/$$/limits; do sleep 0.1; done; for _ in $(seq {}); do sleep 60 & done"

    assert box.exec(["python3", "-c", hold.format(60, 1.2)]).exit_code == 0
    killed = install("exec", box.name, "--", "python3", "-c", hold.format(200, 50))
    assert (killed.returncode, "memory" in killed.stderr) == (137, True), killed.stderr
    assert b"fork" in box.exec(spawn.format(40) + " >/dev/null").stderr.lower()
    assert box.info()["usage"]["pids"] <= 20
    assert neighbour.exec(spawn.format(10) + " >/dev/null 2>&1").exit_code == 0


def test_a_sandbox_outlives_the_server_and_gets_its_egress_back(fresh_stockade, internet):
    install = fresh_stockade()
    box = sdk.create(install, allow=["api.example.com"])
    output(box, "echo kept >note")
    install.ok("server", "stop")

    assert install.ok("exec", box.name, "--", "sh", "-c", "cat note; curl -s https://api.example.com/") == "kept\nok\n"


def test_no_helper_of_the_runtime_is_left_unreaped(stockade, new_box):
    box = new_box()
    stockade("exec", box.name, "--", "no-such-program")
    server = stockade.json("server", "status")["pid"]

    eventually(lambda: "Z" not in subprocess.check_output(["ps", "-o", "state=", "--ppid", str(server)], text=True))


def test_disk_with_a_volume_is_refused_and_a_volume_alone_is_a_warning(stockade):
    assert "cannot be enforced on a volume" in stockade.sh("true", "--volume", "v:/v", "--disk", "1Gi").stderr
    assert "nothing limits the size of a volume" in stockade.sh("true", "--volume", "v:/v").stderr
    assert "nothing limits the size of a volume" not in stockade.sh("true", "--volume", "v:/v").stderr
    stockade.ok("volume", "delete", "v")


def test_a_system_folder_with_a_mount_in_it_is_shown_read_only_and_is_not_searched(fresh_stockade, tmp_path):
    """As on WSL. The mounts are the lab's own."""
    (shim := tmp_path / "find").write_text("#!/bin/sh\necho searched >&2; exit 2\n")
    shim.chmod(0o755)
    with contextlib.ExitStack() as stack:
        for folder in (Path("/usr/src"), Path("/usr/src/inner")):
            folder.mkdir(exist_ok=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=777", "inner", folder], user=0, check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", folder], user=0, check=True)
            (folder / "file").write_text("seen\n")
            (listener := stack.enter_context(socket.socket(socket.AF_UNIX))).bind(f"{folder}/socket")
            listener.listen()
        os.symlink("inner/file", "/usr/src/link")
        result = fresh_stockade(PATH=f"{tmp_path}:{os.environ['PATH']}").sh(
            "cd /usr/src; cat file link; touch file new inner/new /usr/new; ls;"
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"inner/socket\")'"
        )

    assert result.stdout.split() == ["seen", "seen", "file", "inner", "link"], result.stderr
    assert (result.stderr.count("Read-only"), "ConnectionRefusedError" in result.stderr) == (4, True), result.stderr


def test_writable_is_a_copy_where_the_kernel_is_too_old_for_an_overlay(fresh_stockade, tmp_path):
    before_6_6 = """
        import errno, os
        def refuse(*_): raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        os.setxattr = refuse
    """
    image = images.write_layout(tmp_path / "image", images.busybox_layer(), images.layer({"app/old/file": "x"}))
    script = "mv /app/old /app/new && grep ' /app ' /proc/mounts"
    install = fresh_stockade(patched(tmp_path / "patch", before_6_6))
    result = install.sh(script, "--image", image, "--writable", "/app")

    assert result.stdout.split()[2:3] == ["tmpfs"], result.stderr


@pytest.mark.parametrize(
    ("host", "advice"),
    [
        ("containers._MARKS = ('/',)", "--privileged --cgroupns=host"),
        ("apparmor.restricts_user_namespaces = lambda: True", "stockade.apparmor /etc/apparmor.d/stockade && sudo"),
    ],
)
def test_a_refused_user_namespace_is_explained_for_the_kind_of_host(fresh_stockade, tmp_path, host, advice):
    simulation = f"""
        from stockade.linux import apparmor, containers, kernel
        def refuse(_): raise PermissionError(1, "Operation not permitted")
        kernel.unshare, apparmor.enter_profile, containers._MARKS = refuse, lambda: None, ()
        {host}
    """

    assert advice in fresh_stockade(patched(tmp_path, simulation)).sh("true").stderr


def test_a_machine_that_forbids_user_namespaces_has_its_setting_named(fresh_stockade, tmp_path):
    """The setting is changed for a user namespace of the test's own, in which the server then starts."""
    forbid = """
        from stockade.linux import user_namespace
        user_namespace.enter_new()
        with open("/proc/sys/user/max_user_namespaces", "w") as setting:
            setting.write("0")
    """
    install = fresh_stockade(patched(tmp_path, forbid))

    assert "sysctl user.max_user_namespaces=" in install.sh("true").stderr
    assert install("verify").stdout.startswith("FAIL  prerequisites  the server did not start: this machine forbids")


def test_the_fence_rises_while_the_first_process_is_still_the_runtimes(fresh_stockade, tmp_path):
    """Until it executes its program, that process is not dumpable. Here it stays so."""
    program = "import ctypes, signal; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); signal.pause()"
    slow = f"""
        import time
        from stockade.drivers.local.runtimes import oci_config
        from stockade.drivers.local import socket_fence
        container, rise = oci_config.container, socket_fence.SocketFence._raise
        def changed(*given, **options):
            (config := container(*given, **options))["process"]["args"] = ["/usr/bin/python3", "-c", {program!r}]
            return config
        oci_config.container, socket_fence.SocketFence._raise = changed, lambda self: time.sleep(0.5) or rise(self)
    """
    (workspace := tmp_path / "workspace").mkdir()
    result = fresh_stockade(patched(tmp_path / "patch", slow)).sh("echo ran", "--workspace", workspace)

    assert result.stdout == "ran\n", result.stderr
