"""What a sandbox on the host image sees of the machine."""

import os
from pathlib import Path

import pytest

from stockade.model import limits

pytestmark = pytest.mark.slow


def test_homes_data_and_the_install_are_not_there(stockade, project_box, folders):
    hidden = ["/root", "/var/lib/dpkg", "/var/log", "/etc/shadow", "/etc/ssh", "/etc/apt", "/etc/pip.conf"]
    hidden += [stockade.home, folders.base / "outside"]

    seen = project_box.ok(f"for p in /usr/bin/env {' '.join(map(str, hidden))}; do ls -d $p || true; done")

    assert seen.split() == ["/usr/bin/env"]
    assert project_box.ok("ls -A /home; ls -A /run").split() == ["sandbox"]


def test_etc_is_made_for_the_sandbox(project_box):
    *users, name = project_box.ok("cut -d: -f1 /etc/passwd; hostname").split()

    assert (users, name) == (["root", "sandbox", "nobody"], project_box.name)


def test_no_process_or_network_device_of_the_host_is_seen(project_box):
    assert "pytest" not in project_box.ok("cat /proc/[0-9]*/cmdline || true")
    assert project_box.ok("ls /sys/class/net").split() == ["lo"]


@pytest.mark.not_on("gvisor", "rootless", reason="the cgroups are not shown inside")
def test_default_limits_are_in_force(project_box):
    script = "cd /sys/fs/cgroup; cat pids.max memory.max cpu.max pids/pids.max memory/memory.limit_in_bytes"

    values = project_box.sh(f"{script} cpu/cpu.cfs_quota_us").stdout.split()

    assert {str(limits.DEFAULT_PIDS), str(limits.DEFAULT_MEMORY), str(limits.DEFAULT_MILLICPU * 100)} <= set(values)


def test_what_is_written_outside_the_workspace_is_private(stockade, project_box):
    name = f"note-{os.urandom(4).hex()}"
    files = f"/tmp/{name} /dev/shm/{name} ~/{name}"
    project_box.ok(f"touch {files}")

    assert stockade.sh(f"ls {files}").stdout == ""
    assert not Path("/tmp", name).exists()
    assert not Path("/dev/shm", name).exists()


def test_writable_copy_leaves_the_host_folder_alone(stockade):
    result = stockade.sh("echo new >/usr/local/share/note; cat /usr/local/share/note", "--writable", "/usr/local/share")

    assert result.stdout == "new\n"
    assert not Path("/usr/local/share/note").exists()
