"""Whatever GNU tar has packed passes the check of a backup, and comes back."""

import io
import os
import subprocess
import tarfile

import msgspec
import pytest

from stockade.model.backup import FORMAT, Backup
from stockade.server.backup import archive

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
