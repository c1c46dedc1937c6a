"""Against a tree of plain files, laid out as the kernel documents. It shows what is written, not the enforcing."""

from stockade.drivers.local.runtimes.cgroups import Cgroups
from stockade.drivers.local.runtimes.delegation import Delegation
from stockade.model.spec import Resources


def test_a_sandboxs_cgroup_goes_beneath_the_one_that_the_server_claimed_with_its_limits(tmp_path):
    (own := tmp_path / "server").mkdir()
    (tmp_path / "cgroup.subtree_control").write_text("cpu memory pids\n")
    assert Delegation.within(Cgroups(own, own, own, own, True)) is None  # We could move no process there.
    (tmp_path / "cgroup.procs").touch()
    beside = tmp_path / "terminal.scope"
    assert Delegation.within(Cgroups(beside, beside, beside, beside, True)) is None  # That parent is systemd's.

    [folder] = Delegation.within(Cgroups(own, own, own, own, True)).make("all/one", Resources(500, 1 << 30, 40, 0))

    assert folder == tmp_path / "all/one"
    assert (tmp_path / "all/cgroup.subtree_control").read_text() == "+cpu +memory +pids"
    written = {each.name: each.read_text() for each in folder.iterdir()}
    assert written == {"cpu.max": "50000 100000", "memory.max": "1073741824", "pids.max": "40"}
