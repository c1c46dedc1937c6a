"""A sandbox makes the archive of a copy out, so it can hold anything."""

import contextlib
import stat
import tarfile
import tracemalloc

import pytest

from stockade import InvalidInput
from stockade.client.unpacking import unpack


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, len(data)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf() + data + bytes(-len(data) % 512)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, kind, linkname=str(target))


TOP, END = entry("top", tarfile.DIRTYPE, mode=0o755), bytes(1024)
ESCAPES = {
    "dot-dot": lambda _: [entry("top/../../outside/file", data=b"x")],
    "absolute": lambda outside: [entry(f"{outside}/file", data=b"x")],
    "a neighbour of the destination": lambda _: [entry("neighbour", data=b"x")],
    "through a link": lambda outside: [link("top/l", outside), entry("top/l/file", data=b"x")],
    "over a link": lambda outside: [link("top/l", outside / "file"), entry("top/l", data=b"x")],
    "a mode through a link": lambda outside: [link("top/l", outside), entry("top/l", tarfile.DIRTYPE, mode=0o777)],
    "a hard link out": lambda _: [link("top/l", "top/../../outside/file", tarfile.LNKTYPE)],
    "a hard link through a link": lambda outside: [
        link("top/l", outside),
        link("top/h", "top/l/file", tarfile.LNKTYPE),
    ],
    "a hard link to a link": lambda outside: [link("top/l", outside / "file"), link("top/h", "top/l", tarfile.LNKTYPE)],
    "the top as a link": lambda outside: [link("top", outside), entry("top/file", data=b"x")],
}


def copy_out(tmp_path, entries):
    unpack(iter(entries), "top", str(tmp_path / "into"), "copy")
    return tmp_path / "into/copy"


def test_an_honest_archive_is_unpacked(tmp_path):
    copy = copy_out(tmp_path, [TOP, entry("top/file", data=b"text"), link("top/l", "file"), END])
    assert (copy / "l").read_text() == "text"


@pytest.mark.parametrize("escape", ESCAPES)
def test_nothing_beyond_the_destination_changes(tmp_path, escape):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("untouched")

    def look():
        return [(each, each.stat().st_ctime_ns, each.stat().st_mode) for each in (outside, *outside.iterdir())]

    before = look()
    with contextlib.suppress(InvalidInput, OSError):
        copy_out(tmp_path, [*([] if "top as" in escape else [TOP]), *ESCAPES[escape](outside), END])
    assert (look(), (outside / "file").read_text()) == (before, "untouched")
    assert [each.name for each in (tmp_path / "into").iterdir()] == ["copy"]


def test_devices_pipes_owners_and_set_id_bits_are_dropped(tmp_path):
    special = [entry("top/disk", tarfile.BLKTYPE), entry("top/pipe", tarfile.FIFOTYPE)]
    [file] = copy_out(tmp_path, [TOP, *special, entry("top/tool", mode=0o6755, uid=1000), END]).iterdir()
    assert (stat.filemode(file.stat().st_mode), file.stat().st_uid) == ("-rwxr-xr-x", 0)


@pytest.mark.parametrize(
    "entries",
    [
        [b"not an archive" * 100],
        [TOP, entry("top/cut", size=5000)],
        [TOP, entry("top/file", mtime=10**30)],
        [TOP, entry("top/long", tarfile.GNUTYPE_LONGNAME, bytes(4 << 20))],
        [TOP, *[entry("top/long", tarfile.GNUTYPE_LONGNAME, b"top/x")] * 900],
        [TOP, b"a damaged header" * 32, entry("top/lost"), END],
    ],
    ids=["no archive", "cut short", "a time out of range", "a huge name", "endless names", "a damaged header"],
)
def test_a_damaged_archive_is_an_error(tmp_path, entries):
    with pytest.raises(InvalidInput, match="copy again"):
        copy_out(tmp_path, entries)


def test_headers_do_not_add_up_in_memory(tmp_path):
    def entries():
        yield TOP
        for number in range(40):
            yield tarfile.TarInfo.create_pax_global_header({f"key{number}": "x" * 500_000})
            yield entry("top/file")
        yield END

    tracemalloc.start()
    try:
        copy_out(tmp_path, entries())
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
