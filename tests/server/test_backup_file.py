"""Nothing that a sandbox does spoils a backup, and nothing that no backup holds is restored."""

import asyncio
import contextlib
import io
import os
import subprocess
import tarfile
from unittest import mock

import msgspec
import pytest

from stockade.drivers.driver import WILL_NOT_PAUSE, Volume
from stockade.drivers.local.instance import LocalInstance
from stockade.model.backup import FORMAT, Backup
from stockade.model.errors import Conflict, InvalidInput
from stockade.server.backup import archive
from stockade.server.backup.writing import Backups
from stockade.server.callers import THE_SERVER

BACKUP = Backup(FORMAT, "", False, 1, 0, 0)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home/volumes/alice/v.files").mkdir(parents=True)
    for name, content in {archive.MANIFEST: msgspec.json.encode(BACKUP), "key": b"k", "stockade.db": b"d"}.items():
        (tmp_path / "home" / name).write_bytes(content)
    return tmp_path / "home"


def packed(home, *names):
    argv = ["tar", "--create", "--file=-", "--format=posix", "--sparse", *names]
    return subprocess.run(argv, cwd=home, capture_output=True, check=True).stdout


def round_trip(home, members):
    file = io.BytesIO(archive.zstd.compress(packed(home, archive.MANIFEST, "key", "stockade.db") + members))
    assert archive.check(file) == BACKUP
    (restored := home.with_name("restored")).mkdir()
    archive.unpack(file, restored)
    return restored


def test_no_name_that_a_sandbox_chooses_spoils_a_backup(home):
    folder = "volumes/alice/v.files"
    names = [
        b"1 hdrcharset=\xff\n",
        b'a" -> "b',
        b"??(\\",
        *(b"x" + bytes([n]) for n in range(1, 256) if n != ord("/")),
    ]
    for name in map(os.fsdecode, names):
        (home / folder / name).symlink_to(name)

    restored = round_trip(home, packed(home, folder))

    assert {os.fsencode(each.name): os.fsencode(os.readlink(each)) for each in (restored / folder).iterdir()} == {
        name: name for name in names
    }


def test_a_sparse_file_whose_size_is_in_a_pax_record_comes_back(home):
    """As tar writes a volume with over 8 GiB of data."""
    with (home / (name := "volumes/alice/v.ext4")).open("wb") as image:
        for number in range(1000):
            os.pwrite(image.fileno(), b"x", number * 16384)
    member = packed(home, name)
    records = tarfile.TarInfo.frombuf(member[:512], "utf-8", "strict")
    rest = member[512 + records.size + -records.size % 512 :]
    text = member[512:][: records.size] + b"16 size=%d\n" % tarfile.TarInfo.frombuf(rest[:512], "utf-8", "strict").size
    records.size = len(text)

    restored = round_trip(home, records.tobuf(tarfile.USTAR_FORMAT) + text + bytes(-len(text) % 512) + rest)

    assert (restored / name).read_bytes() == (home / name).read_bytes()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.FIFOTYPE])
@pytest.mark.parametrize(
    ("name", "hidden_kind"),
    [("key", tarfile.SYMTYPE), ("no-part", tarfile.REGTYPE), ("volumes/alice/v.files/key", tarfile.LNKTYPE)],
)
def test_a_member_that_hides_in_another_is_refused(home, kind, name, hidden_kind):
    outer, hidden = tarfile.TarInfo("volumes/alice/v.files/outer"), tarfile.TarInfo(name)
    outer.type, outer.linkname, outer.size = kind, "anywhere", 512
    hidden.type, hidden.linkname = hidden_kind, "stockade.db"

    with pytest.raises(InvalidInput, match="which no backup does"):
        round_trip(home, outer.tobuf(tarfile.USTAR_FORMAT) + hidden.tobuf(tarfile.USTAR_FORMAT))


def test_a_sandbox_that_will_not_pause_keeps_only_its_own_volume_out(home, tmp_path):
    def copy_to(folder):
        for name in ("key", "stockade.db"):
            (folder / name).touch()
        return []

    restless = mock.Mock(lock=asyncio.Lock(), instance=mock.Mock(LocalInstance))
    restless.stored.owner, restless.stored.spec.mounts = "alice", ()
    restless.stored.spec.volumes = volumes = [Volume("restless", "alice", None, None)]
    restless.instance.paused.side_effect = Conflict(WILL_NOT_PAUSE)
    platform = mock.AsyncMock(home=home, sandboxes=[restless], store=mock.Mock(copy_to=copy_to))
    driver = mock.MagicMock(list_volumes=mock.AsyncMock(return_value=[*volumes, Volume("v", "alice", None, None)]))
    driver.snapshots.describe_in = driver.images.describe_in = mock.AsyncMock(return_value=[])
    driver.disks.closed_volume = lambda *_: contextlib.nullcontext()
    driver.disks.flushed_volume = lambda owner, name: contextlib.nullcontext(home / f"volumes/{owner}/{name}.files")

    made = asyncio.run(Backups(platform, driver).write(THE_SERVER, str(tmp_path / "backup")))

    assert (made.volumes, made.left_out) == (1, ("alice's volume restless",))
    assert "volumes/alice/v.files" in str(archive.zstd.decompress((tmp_path / "backup").read_bytes()))
