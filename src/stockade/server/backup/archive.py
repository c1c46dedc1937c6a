"""A backup's file: tar archives, one after the other, in one zstd frame with a checksum.

GNU tar writes and unpacks them, since layers have whiteouts, hard links and extended attributes, and volumes have
holes. It unpacks only what `check` has read to its end, and lists the members for that too: `tarfile` reads some
otherwise, such as a sparse file with over 8 GiB of data.
"""

import contextlib
import functools
import os
import re
import shutil
import stat
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import msgspec

from stockade.concurrency.threads import start_thread
from stockade.drivers.local import programs
from stockade.model import limits
from stockade.model.backup import FORMAT, Backup
from stockade.model.errors import InvalidInput, Unavailable
from stockade.model.text import quoted
from stockade.system_calls import memfd_create

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MANIFEST = "backup.json"
PARTS = ("key", "spools", "volumes", "snapshots", "images", "workspaces", "confirmed", "stockade.db")  # Of a home.

# These hold a sandbox's or an image's files, of any kind. Outside them are only plain files and folders.
_IN_A_TREE = re.compile(r"(volumes/[^/]+/[^/]+\.files|snapshots/layers/[^/]+/files|images/sha256-\w+/files)/")
_OPTIONS = ("--numeric-owner", "--xattrs", "--xattrs-include=*", "--xattrs-exclude=security.selinux")
_LONGEST_PATH = 4095  # tar packs a longer one, and cannot unpack it.
_TOO_LONG = "?" * _LONGEST_PATH + "*"  # A pattern. A folder's name in the file gains a slash.
_IN_BYTES = {"LC_ALL": "C"}
_MANIFEST_BYTES = _LINE_BYTES = 64 * limits.KIB
_LISTED = re.compile(r'(.)[^"]* "((?:[^"\\]|\\.)*+)"(?: (?:->|link to) "((?:[^"\\]|\\.)*+)")?\n')


class _Member(NamedTuple):
    kind: str  # As `ls -l` has it, or h for a hard link.
    name: str
    target: str


class _TarFailed(Unavailable):
    def __init__(self, said: str, folder: Path) -> None:
        super().__init__(f"{said}; check {folder} and its disk")
        self.said = said


class Writer:
    """Adds to a new backup. `add` blocks, in a thread that passes its privileges on."""

    def __init__(self, file: BinaryIO) -> None:
        self._frame = zstd.ZstdFile(file, "w", options={zstd.CompressionParameter.checksum_flag: 1})
        self.close = self._frame.close

    def add(self, folder: Path, names: Sequence[str], may_gain_links: bool = False) -> list[str]:
        """A file that changes meanwhile is a failure, unless it is one whose count of links alone can.

        Returns the names beneath which a path was left out for its length. A sandbox can make one, and must not
        thereby keep all else from being saved.
        """
        with open(memfd_create("names"), "w+b") as listed:
            listed.write(b"".join(os.fsencode(each) + b"\0" for each in names))
            listed.seek(0)
            argv = ["--create", "--format=posix", "--sparse", "--warning=no-file-ignored", "--null", "--files-from=-"]
            argv = ["--anchored", f"--exclude={_TOO_LONG}", *argv]
            with _tar(folder, argv, listed, subprocess.PIPE, is_strict=not may_gain_links) as tar:
                assert tar.stdout is not None
                shutil.copyfileobj(tar.stdout, self._frame, limits.MIB)
        return [each for each in names if _has_too_long_path(folder, each)]


def check(file: BinaryIO) -> Backup:
    """Reads all of it. Raises InvalidInput, whose text follows the file's name."""
    try:
        backup, links, tops = _manifest(file), set[str](), set[str]()
        with _listing(file) as members:
            if next(members, None) != ("-", MANIFEST, ""):
                raise ValueError(MANIFEST)
            for member in members:
                _check_member(member, links)
                tops.add(member.name.partition("/")[0])
    except EOFError:
        raise InvalidInput("is cut short; copy it again, or take another backup") from None
    except _TarFailed as error:
        raise InvalidInput(f"is damaged, or this machine's tar is not GNU tar ({quoted(error.said)})") from None
    except (zstd.ZstdError, tarfile.TarError, ValueError, OverflowError, msgspec.MsgspecError):
        raise InvalidInput("is damaged, or was not made by `stockade server backup`; take another file") from None
    if not {"key", "stockade.db"} <= tops:
        raise InvalidInput("lacks the database or its key; take another file")
    return backup


def unpack(file: BinaryIO, folder: Path) -> None:
    """Into an empty folder."""
    argv = ["--extract", "--ignore-zeros", "--same-permissions", "--delay-directory-restore", "--warning=no-timestamp"]
    with _tar(folder, argv, subprocess.PIPE, subprocess.DEVNULL, is_strict=True) as tar:
        _feed(tar, file)
    _check_unpacked(folder)


def _check_unpacked(folder: Path) -> None:
    """A link or a folder can claim to have content. tar then lists no member within that, and yet unpacks each."""
    pending = [name for name in os.listdir(folder) if name != MANIFEST]
    while pending:
        found = os.lstat(folder / (name := pending.pop()))
        is_folder, is_file = stat.S_ISDIR(found.st_mode), stat.S_ISREG(found.st_mode) and found.st_nlink == 1
        if name.partition("/")[0] not in PARTS or not (is_folder or is_file):
            raise InvalidInput(f"the file {_holds(name)}")
        if is_folder and not _IN_A_TREE.match(f"{name}/"):
            pending += (f"{name}/{each}" for each in os.listdir(folder / name))


def _holds(name: str) -> str:
    return f"holds {quoted(name[:200])}, which no backup does; take another file"


def _feed(tar: subprocess.Popen[bytes], file: BinaryIO) -> None:
    assert tar.stdin is not None
    file.seek(0)
    with zstd.ZstdFile(file) as frame:
        with contextlib.suppress(BrokenPipeError), tar.stdin:  # tar has failed, and says why.
            shutil.copyfileobj(frame, tar.stdin, limits.MIB)
        while frame.read(limits.MIB):  # The checksum comes last.
            pass


@contextlib.contextmanager
def _listing(file: BinaryIO) -> Iterator[Iterator[_Member]]:
    """A fault in the frame is raised in place of the block's own, which it would explain."""
    argv = ["--list", "--verbose", "--ignore-zeros", "--absolute-names", "--quoting-style=c"]
    with _tar(Path("/"), argv, subprocess.PIPE, subprocess.PIPE, is_strict=True) as tar:
        assert tar.stdout is not None
        feeding = start_thread(lambda: _feed(tar, file))
        try:
            yield map(_member_in, iter(functools.partial(tar.stdout.readline, _LINE_BYTES), b""))
        finally:
            tar.stdout.close()
            feeding.result()


def _member_in(line: bytes) -> _Member:
    if not (found := _LISTED.fullmatch(line.decode("ascii"))):
        raise ValueError(line)
    kind, name, target = (
        os.fsdecode(each.encode().decode("unicode_escape").encode("latin-1")) for each in found.groups("")
    )
    return _Member(kind, name.removesuffix("/") if kind == "d" else name, target)


def _has_too_long_path(folder: Path, name: str) -> bool:
    argv = [programs.path_of("find"), name, "-path", _TOO_LONG, "-printf", "found", "-quit"]
    found = subprocess.run(argv, cwd=folder, env=_IN_BYTES, capture_output=True, check=False)
    if found.returncode:
        raise Unavailable(f"cannot read all of {folder / name}; check it and its disk")
    return bool(found.stdout)


def _manifest(file: BinaryIO) -> Backup:
    file.seek(0)
    with zstd.ZstdFile(file) as frame, tarfile.open(fileobj=frame, mode="r:") as archive:
        first = archive.next()
        if first is None or first.name != MANIFEST or not first.isfile() or not (content := archive.extractfile(first)):
            raise ValueError(MANIFEST)
        fields = msgspec.json.decode(content.read(_MANIFEST_BYTES), type=dict[str, Any])
    if fields.get("format") != FORMAT:
        raise InvalidInput("was made by a newer Stockade; upgrade this one")
    return msgspec.convert(fields, Backup)


def _check_member(member: _Member, links: set[str]) -> None:
    """Nothing may lead out of the folder, or make one of the server's own files a link or a device."""

    def is_inside(name: str) -> bool:
        parts = name.split("/")
        is_behind_link = any("/".join(parts[:end]) in links for end in range(1, len(parts)))
        return parts[0] in PARTS and {"", ".", ".."}.isdisjoint(parts) and not is_behind_link

    kind, name, target = member
    is_sound = len(os.fsencode(name)) <= _LONGEST_PATH and is_inside(name)
    is_sound = is_sound and bool(kind in "-d" or _IN_A_TREE.match(name))
    if kind == "h":
        is_sound = is_sound and is_inside(target) and bool(_IN_A_TREE.match(target))
    if not is_sound or name in links:
        raise InvalidInput(_holds(name))
    if kind == "l" or (kind == "h" and target in links):
        links.add(name)


@contextlib.contextmanager
def _tar(
    folder: Path, argv: list[str], stdin: IO[bytes] | int, stdout: int, is_strict: bool
) -> Iterator[subprocess.Popen[bytes]]:
    """To tar, an attribute that it could not set is only a warning. With `is_strict`, all that it says is a failure."""
    whole = [programs.path_of("tar"), "--file=-", f"--directory={folder}", *_OPTIONS, *argv]
    with open(memfd_create("said"), "w+", errors="replace") as errors:
        with subprocess.Popen(whole, stdin=stdin, stdout=stdout, stderr=errors, env=_IN_BYTES) as tar:
            yield tar
        errors.seek(0)
        said = errors.readline(limits.RECORD_TEXT).strip()
    if tar.returncode not in (0, 1) or (is_strict and (said or tar.returncode)):  # 1: a file has changed.
        raise _TarFailed(said or f"tar ended with status {tar.returncode}", folder)
