"""Real disks on a host that takes as long as the test likes to set space aside for some of them."""

import contextlib
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import syscalls
from lab.waiting import eventually
from stockade.drivers.local.files import room
from stockade.drivers.local.files.disks import Disks
from stockade.linux import kernel
from stockade.model.limits import GIB, MIB


@pytest.fixture
def home(tmp_path):
    syscalls.mount_tmpfs(tmp_path, "size=256m")
    (home := tmp_path / "home").mkdir()  # It goes with the mount, so the watching thread has nowhere to write.
    yield home
    syscalls.detach(tmp_path)


@pytest.mark.slow
def test_a_writer_gets_room_while_its_neighbours_wait_for_the_host(home, monkeypatch):
    disks, allocate = Disks(home), kernel.allocate
    slow, waiting, go_on = set(), set(), threading.Event()

    def allocate_slowly(descriptor, offset, length):
        if (image := Path(f"/proc/self/fd/{descriptor}").readlink()).parent in slow:
            waiting.add(image.parent)
            go_on.wait()
        allocate(descriptor, offset, length)

    def mount(sandbox):
        sandbox.mkdir()
        stack.callback(disks.release, sandbox)
        disks.mount_scratch(sandbox, GIB, sandbox / "disk")

    monkeypatch.setattr(kernel, "allocate", allocate_slowly)
    idle, writer, new = [home / f"idle-{number}" for number in range(9)], home / "writer", home / "new"
    with contextlib.ExitStack() as stack:
        for sandbox in (*idle, writer):
            mount(sandbox)
        slow.update([*idle, new])
        subprocess.run(["mount", "-o", "remount,size=1500m", home.parent], check=True)  # Now each may have more.
        with ThreadPoolExecutor() as threads:
            try:
                made = threads.submit(mount, new)
                eventually(lambda: new in waiting and len(waiting) > 8)
                with (writer / "disk/file").open("wb", buffering=0) as file:
                    for _ in range(50):
                        eventually(lambda: disks.space(writer).spare > 3 * MIB)
                        assert file.write(bytes(2 * MIB)) == 2 * MIB
            finally:
                go_on.set()
        made.result()


def test_files_that_grow_at_once_share_what_is_free_and_count_nothing_twice(home):
    claims, free = room.Claims(), room.available(home)
    (first := home / "first").touch()
    (second := home / "second").touch()

    def left():
        with claims.claim(second, GIB) as size:
            return size

    with claims.claim(first, 100 * MIB) as size, first.open("wb") as file:
        assert (size, left()) == (100 * MIB, free - 100 * MIB)
        os.posix_fallocate(file.fileno(), 0, 60 * MIB)
        assert left() == free - 100 * MIB
    assert left() == free - 60 * MIB
    with claims.claim(first, GIB):
        assert left() == 0
        first.unlink()
        assert left() == free
