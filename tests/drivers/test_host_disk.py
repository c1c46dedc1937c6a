"""The disk under STOCKADE_HOME fills up, and no write that was accepted is lost."""

import contextlib
import itertools
import os
import subprocess
import time

import pytest

import lab
from lab import images, sdk
from lab.filling import full
from lab.project import Project
from lab.sdk import output
from lab.waiting import eventually

pytestmark = pytest.mark.slow

MIB = 1 << 20
NO_MOUNTS = pytest.mark.not_on("rootless", "cluster", reason="their disks and volumes are no files of ours")
# Writes numbered blocks until one is refused or $2 MiB are there, and prints how many were accepted.
WRITE = """
import os, sys
file, count = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), 0
try:
    while count < int(sys.argv[2]) * 16 and os.write(file, b"%16d" % count * 4096) == 65536:
        count += 1
except OSError as error:
    assert error.errno == 28, error
os.fsync(file)
print(count)
"""
# Counts the blocks that are right, as read from the device.
READ = """
import os, sys
file, count = os.open(sys.argv[1], os.O_RDONLY), 0
os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
while os.read(file, 65536) == b"%16d" % count * 4096:
    count += 1
print(count)
"""
# Answers each line with the blocks that its two disks have left, until a line is empty.
SAY_SPARE = """
import os
while input():
    os.write(1, b"%d" % sum(os.statvfs(each).f_bavail for each in ("/tmp", "/data")))
"""
# Makes empty files until one is refused or 40,000 are there, and prints how many were accepted.
MAKE_FILES = """
import os
count = 0
try:
    while count < 40_000:
        os.close(os.open(f"/data/{count}", os.O_WRONLY | os.O_CREAT))
        count += 1
except OSError as error:
    assert error.errno == 28, error
os.fsync(os.open("/data", os.O_RDONLY))
print(count)
"""


def write(box, path, mebibytes):
    return int(output(box, ["python3", "-c", WRITE, path, str(mebibytes)]))


def read(box, path):
    return int(output(box, ["python3", "-c", READ, path]))


def free(install):
    found = os.statvfs(install.home)
    return found.f_bavail * found.f_frsize


@contextlib.contextmanager
def filled(install, name="filler"):
    """By something that is no sandbox, and takes all that is free at once."""
    with (install.home / name).open("wb") as filler:
        try:
            with contextlib.suppress(OSError):
                left = free(install)  # Not what the disks give back meanwhile.
                while size := min(left, free(install)):
                    left -= size
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)
            yield
        finally:
            os.unlink(filler.name)


@pytest.fixture
def install(small_install):
    return small_install(384 * MIB)


def test_a_sandbox_that_fills_the_disk_harms_no_neighbour_and_no_record(install):
    neighbour, hog = sdk.create(install, volumes=["kept:/data"]), sdk.create(install, volumes=["hog:/data"])
    before = write(neighbour, "/data/before", 2)
    taken = write(hog, "/data/all", 1000)
    assert 100 * 16 < taken < 384 * 16
    eventually(lambda: free(install) > MIB)
    assert read(hog, "/data/all") == taken
    after = write(neighbour, "/data/after", 100)
    hog.delete()
    install.ok("volume", "delete", "hog")
    neighbour.stop()
    neighbour.start()
    assert (read(neighbour, "/data/before"), read(neighbour, "/data/after")) == (before, after)
    assert write(neighbour, "/data/later", 50) == 50 * 16
    assert install.json("audit", "verify")["ok"]


@pytest.mark.not_on("cluster", reason="a pod's workspace is on its own disk")
def test_a_sandbox_that_fills_the_disk_through_its_workspace_gives_the_space_back_as_it_ends(install):
    neighbour = sdk.create(install, volumes=["kept:/data"])
    before = write(neighbour, "/data/before", 2)
    with contextlib.closing(Project(install)) as project:
        result = project.run("echo work > notes; mkdir node_modules; ! cat /dev/zero > node_modules/all")
        assert "No space left on device" in result.stderr
        eventually(lambda: free(install) > 100 * MIB)
        assert project.run("cat notes").stdout == "work\n"
    assert read(neighbour, "/data/before") == before
    assert install.json("audit", "verify")["ok"]


@pytest.mark.not_on("cluster", reason="a pod's workspace is on its own disk")
def test_a_spare_copy_is_kept_until_the_disk_is_nearly_full(install):
    def spares():
        return list(install.home.glob("folders/*/state/spare/*"))

    with contextlib.closing(Project(install)) as project:
        project.run("echo work > notes")
        time.sleep(4)
        assert len(spares()) == 1
        with filled(install):
            eventually(lambda: not spares())
        project.ok("undo")
        assert project.files() == {}


@NO_MOUNTS
def test_a_full_host_is_named_as_the_cause_and_deleted_files_give_their_space_back(install):
    box = sdk.create(install)
    assert write(box, "/tmp/all", 1000) > 250 * 16
    assert "set aside for it under STOCKADE_HOME" in box.info()["incidents"][0]
    assert "free some space" in install("sandbox", "create").stderr
    assert free(install) > 16 * MIB
    output(box, "rm /tmp/all")
    eventually(lambda: free(install) > 100 * MIB)
    assert box.info()["usage"]["disk"] < 4 * MIB
    install.ok("sandbox", "create")


@NO_MOUNTS
def test_nothing_is_lost_when_something_else_fills_the_disk_while_no_server_runs(install, tmp_path):
    script = """until [ $(stat -f -c %a /workspace) = 0 ]; do sleep 0.05; done
        for f in /tmp/f /data/f; do python3 -c "$0" $f 999; done 1<>/workspace/counts"""
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "counts").write_text(" " * 100)  # Its copy needs no new block.
    box = sdk.create(install, volumes=["kept:/data"], workspace=workspace, command=["sh", "-c", script, WRITE])
    (counts,) = install.home.glob("folders/*/state/runs/*/copy/files/counts")
    install.ok("server", "stop")
    with filled(install):
        eventually(lambda: len(counts.read_text().split()) == 2)
        install.ok("sandbox", "list")
    accepted = [int(each) for each in counts.read_text().split()]
    eventually(lambda: (workspace / "counts").read_text() == counts.read_text())
    assert min(accepted) > 16
    assert [read(box, "/tmp/f"), read(box, "/data/f")] == accepted
    eventually(lambda: write(box, "/data/more", 30) == 30 * 16)
    box.delete()
    assert not list(install.home.glob("volumes/*/*.holder"))


@NO_MOUNTS
def test_new_files_are_refused_before_the_table_that_lists_them_has_no_space(install):
    """Empty files take no block that a balloon could withhold, only inodes."""
    box = sdk.create(install, volumes=["kept:/data"])
    with box.stream(["python3", "-c", SAY_SPARE + MAKE_FILES]) as making, contextlib.ExitStack() as stack:
        said, names = iter(making), (f"filler-{number}" for number in itertools.count())

        def is_all_given_back():  # What the disks give back is room again, until that is filled too.
            stack.enter_context(filled(install, next(names)))
            making.write("spare\n")
            return int(next(said).data) == 0 and free(install) < 16 * MIB  # Less than is kept for records.

        eventually(is_all_given_back)
        making.write("\n")
        made = int(b"".join(each.data for each in said))
    assert 0 < made < 12_000
    box.stop()
    box.start()
    assert int(output(box, "find /data -type f -empty | wc -l")) == made
    assert int(output(box, ["python3", "-c", MAKE_FILES])) == 40_000


@NO_MOUNTS
def test_a_fast_writer_is_not_refused_while_the_host_has_room(new_box):
    result = new_box().exec("dd if=/dev/zero of=/tmp/large bs=1M count=3000")  # More than any headroom.
    assert result.exit_code == 0, result


@NO_MOUNTS
def test_one_allocation_beyond_the_headroom_is_refused_with_its_cause(stockade):
    result = stockade.sh("fallocate -l 10M /tmp/small && echo fits && fallocate -l 9G /tmp/large")
    assert (result.stdout, "allocate less in one call" in result.stderr) == ("fits\n", True)


def test_a_command_on_a_disk_with_no_block_left_does_not_keep_its_sandbox_from_ending(install):
    box = sdk.create(install)
    with full(install):
        if lab.VARIANT != "gvisor":
            install.ok("exec", box.name, "--", "true")  # The launcher needs no file.
        result = install("exec", "-e", "PATH=bin:/usr/bin", box.name, "--", "true")  # It leaves this to the runtime.
        if lab.VARIANT == "rootless":  # Only crun needs no file to start a command.
            assert result.returncode == 0, result.stderr
        else:
            assert (result.returncode, "free some space" in result.stderr) == (125, True), result.stderr
        install.ok("sandbox", "delete", box.name)


def test_the_server_starts_and_deletes_on_a_disk_that_something_else_filled(install):
    box = sdk.create(install, volumes=["old:/data"])
    install.ok("server", "stop")
    with filled(install):
        install.ok("sandbox", "delete", box.name)
        install.ok("volume", "delete", "old")
        assert "volume.delete" in {each.get("action") for each in install.audit()}


@NO_MOUNTS
def test_many_sandboxes_start_on_a_small_disk_and_one_can_still_write_most_of_it(install):
    boxes = [sdk.create(install) for _ in range(10)]
    assert write(boxes[0], "/tmp/large", 120) == 120 * 16


@NO_MOUNTS
def test_a_volume_with_no_space_set_aside_opens_whole(install, tmp_path):
    """As the first release left it: sparse, and far larger than the host's disk."""
    sdk.create(install, volumes=["old:/data"]).delete()
    (image,) = install.home.glob("volumes/*/old.ext4")
    (files := tmp_path / "files").mkdir()
    (files / "kept").write_bytes(b"".join(b"%16d" % count * 4096 for count in range(100)))
    os.truncate(image, 0)
    os.truncate(image, 10 << 30)
    extended = "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=1000:1000"
    subprocess.check_call(["mkfs.ext4", "-qF", "-b4096", "-m0", "-O^resize_inode", "-E", extended, "-d", files, image])
    box = sdk.create(install, volumes=["old:/data"])
    assert output(box, "ls -A /data").split() == ["kept", "lost+found"]
    assert (read(box, "/data/kept"), write(box, "/data/new", 50)) == (100, 50 * 16)
    box.delete()
    subprocess.run(["e2fsck", "-fn", image], check=True, capture_output=True)


def test_an_image_that_does_not_fit_is_refused_and_leaves_nothing(small_install, tmp_path):
    install = small_install(64 * MIB)
    (large := tmp_path / "large").mkdir()
    layout = images.write_layout(large, images.layer({f"file{n}": "x" * 4 * MIB for n in range(20)}))
    result = install("image", "pull", layout)
    assert (result.returncode, "free some space" in result.stderr) == (1, True), result.stderr
    assert free(install) > 40 * MIB
    assert install.json("audit", "verify")["ok"]
