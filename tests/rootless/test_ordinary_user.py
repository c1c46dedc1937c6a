"""What is different without root."""

import os
import subprocess
from pathlib import Path

import pytest

from lab import ordinary_user, sdk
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


def test_without_cgroups_an_asked_limit_is_an_error_and_a_default_one_a_warning(undelegated, stockade):
    for option, amount in (("--cpu", "1"), ("--memory", "1Gi"), ("--pids", "100")):
        refused = undelegated.sh("echo ran", option, amount)
        assert (refused.returncode, refused.stdout) == (125, "")
        assert f"{option} cannot be enforced" in refused.stderr
    warned = undelegated.sh("echo ran", "--disk", "1Gi")
    assert (warned.stdout, "no limit on cpu, memory, pids" in warned.stderr) == ("ran\n", True)
    assert stockade.sh("true", "--memory", "1Gi").stderr == ""
    rows = undelegated.json("verify")
    assert [row["guarantee"] for row in rows if row["status"] != "pass"] == ["cpu limit", "pids limit", "memory limit"]


def test_without_cgroups_a_timeout_ends_its_tree_alone_and_use_is_shown(undelegated):
    with pytest.warns(UserWarning, match="no limit"):
        box = sdk.create(undelegated, command="trap 'exit 9' TERM; sleep 601 & wait")

    assert box.exec("(env -i setsid sleep 602 &); sleep 603", timeout=1).timed_out
    eventually(lambda: output(box, "ps -o args= -C sleep") == "sleep 601")
    assert (box.info()["usage"]["pids"], box.info()["usage"]["memory"] > 0) == (3, True)
    assert box.info()["unenforced"] == ["cpu", "memory", "pids"]
    box.stop()
    assert box.info()["exit_code"] == 9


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
    stockade.ok("volume", "delete", "v")


def test_system_folder_with_a_mount_in_it_is_shown_read_only(fresh_stockade):
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "mode=777", "inner", "/usr/src"], user=0, check=True
    )  # The lab's own.
    try:
        Path("/usr/src/file").write_text("seen\n")
        result = fresh_stockade().sh("cat /usr/src/file; touch /usr/src/new")
    finally:
        subprocess.run(["umount", "--lazy", "/usr/src"], user=0, check=True)

    assert (result.stdout, "Read-only" in result.stderr) == ("seen\n", True), result.stderr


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
