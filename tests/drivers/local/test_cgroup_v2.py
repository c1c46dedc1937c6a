"""Against a tree of plain files, laid out as the kernel documents. It shows the reading, not the enforcing."""

import pytest

from stockade.drivers.local.runtimes.cgroups import Cgroups

FILES = {
    "memory.current": "1048576\n",
    "memory.events": "low 0\nhigh 0\nmax 31\noom 3\noom_kill 2\noom_group_kill 0\n",
    "cpu.stat": "usage_usec 1500000\nuser_usec 1000000\nsystem_usec 500000\n",
    "pids.current": "7\n",
    "pids.max": "40\n",
    "pids.events": "max 5\n",
    "cgroup.procs": "42\n",
}


@pytest.fixture
def cgroups(tmp_path):
    (folder := tmp_path / "cgroup/system.slice/stockade-1").mkdir(parents=True)
    (tmp_path / "cgroup/cgroup.controllers").write_text("cpu memory pids\n")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (tmp_path / "proc/42").mkdir(parents=True)
    (tmp_path / "proc/42/cgroup").write_text("0::/system.slice/stockade-1\n")
    return Cgroups.of(42, tmp_path / "cgroup", tmp_path / "proc")


def test_use_and_incidents_are_read(cgroups):
    assert (cgroups.memory_bytes(), cgroups.cpu_seconds(), cgroups.process_count()) == (1048576, 1.5, 7)
    assert (cgroups.oom_kills(), cgroups.forks_refused(), cgroups.members()) == (2, 5, {42})


def test_a_commands_tree_is_killed_through_cgroup_kill(cgroups):
    cgroups.make_tree("command")
    (switch := cgroups.pids / "command/cgroup.kill").touch()
    assert cgroups.kill_tree("command")
    assert switch.read_text() == "1"
    assert cgroups.forks_refused() == 5
