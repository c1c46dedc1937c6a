"""Snapshots at their bounds, and when the server dies in the middle of one."""

import os
from pathlib import Path

import pytest

from lab import sdk, syscalls
from lab.patching import patched
from lab.sdk import output
from lab.waiting import eventually
from stockade import SandboxFailed
from stockade.model import limits

pytestmark = pytest.mark.slow

HANGING = """
import os, pathlib, threading
from stockade.drivers.local.snapshots.layer_writer import LayerWriter
write = LayerWriter.write
def hang(*arguments):
    write(*arguments)
    pathlib.Path(os.environ["STOCKADE_HOME"], "hangs").touch()
    threading.Event().wait()
LayerWriter.write = hang
"""


def process_with(argument):
    for each in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if os.fsencode(argument) in each.read_bytes().split(b"\0"):
                return int(each.parent.name)
        except OSError:
            continue
    raise AssertionError(f"no process has the argument {argument}")


def test_a_chain_can_be_longer_than_a_stack_of_layers(fresh_stockade):
    install = fresh_stockade()
    box = sdk.create(install)
    counts = (limits.SNAPSHOT_LAYERS, limits.SNAPSHOT_LAYERS + 2)
    with box.stream('while read -r n; do echo "$n" >"$n"; rm -f "$((n - 2))"; echo; done') as writer:
        answers = iter(writer)
        for number in range(1, counts[1] + 1):
            writer.write(f"{number}\n")
            next(answers)
            box.snapshot(f"s{number}")
    for count in counts:
        assert install.sh("cat *", "--from", f"s{count}").stdout.split() == [str(count - 1), str(count)]


def test_the_source_runs_on_when_the_server_dies_during_its_snapshot(fresh_stockade, tmp_path, kill):
    install = fresh_stockade(patched(tmp_path / "patch", HANGING))
    box = sdk.create(install)
    output(box, "echo kept >/tmp/file")
    note = install.home / "sandboxes" / box.id / "paused"
    for with_its_helper in (False, True):
        server = install.json("server", "status")["pid"]
        with install.popen("sandbox", "snapshot", box.name, "torn") as taking:
            eventually((install.home / "hangs").exists)
            (install.home / "hangs").unlink()
            freezer = Path(note.read_text().split()[1])
            frozen = freezer.read_text()
            kill(*([process_with(note)] if with_its_helper else []), server)
            assert taking.wait() == 1
        if not with_its_helper:  # No server is needed.
            eventually(lambda: freezer.read_text() != frozen and not note.exists())  # noqa: B023
        assert install.json("snapshot", "list") == []
        assert (output(box, "cat /tmp/file"), list(install.home.glob("snapshots/layers/*"))) == ("kept", [])


def test_a_snapshot_leaves_the_room_for_records(fresh_stockade):
    install = fresh_stockade()
    box = sdk.create(install)
    # A file system of their own, so that the space which sandboxes' disks take and give back does not count.
    (place := install.home / "snapshots").mkdir()
    syscalls.mount_tmpfs(place, f"size={limits.RECORDS_ROOM_LEAST + 4 * limits.MIB},mode=700")
    try:
        output(box, "head -c 6M /dev/urandom >large")
        with pytest.raises(SandboxFailed, match="the disk under STOCKADE_HOME is full"):
            box.snapshot("large")
        assert not list(place.glob("layers/*"))
        output(box, "truncate -s 1M large")
        assert box.snapshot("large") == "large"
    finally:
        syscalls.detach(place)
