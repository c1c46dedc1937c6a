"""Copies files and folders to and from a sandbox, placed as `cp -r` places them: for `sandbox cp` and the SDK."""

import contextlib
import os
import posixpath
import tarfile
from collections.abc import Iterator

from stockade.client.api import Api, path
from stockade.client.http import Reply, Write
from stockade.client.unpacking import unpack
from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound, StockadeError, Unavailable
from stockade.model.spec import COPY_FAILED, GID, UID, USER

_BLOCK = 256 * limits.KIB


def copy_in(api: Api, sandbox: str, source: str, destination: str) -> None:
    if not os.path.exists(source):
        raise NotFound(f"cannot copy {source}: there is no such file or folder")
    if not os.path.isdir(source) and not os.path.isfile(source):
        raise InvalidInput(f"cannot copy {source}: it is neither a file nor a folder")
    kind = api.call("GET", path("sandboxes", sandbox, "path"), path=destination)["kind"]
    folder, name = _place(source, os.path.isdir(source), destination, kind)
    real, read_only = os.path.realpath(source), list[bytes]()

    def as_the_agents(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid, member.gid, member.uname, member.gname = UID, GID, USER, USER
        member.mode &= 0o777
        if member.isdir() and member.mode & 0o700 != 0o700:  # It could not be filled, so it gets its mode afterwards.
            read_only.append(b"%o\0./%b\0" % (member.mode, os.fsencode(member.name)))
            member.mode |= 0o700
        return None if member.isdev() else member

    def pack(write: Write) -> None:
        sink = _Sink(write)
        with tarfile.open(
            fileobj=sink, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_BLOCK, copybufsize=_BLOCK
        ) as archive:  # type: ignore[call-overload]
            for place, name_there in _walk(real, name):
                archive.add(place, name_there, recursive=False, filter=as_the_agents)
                # tarfile would remember every file. Only one with a second name is needed again.
                archive.members.clear()
                if (found := os.lstat(place)).st_nlink == 1:
                    archive.inodes.pop((found.st_ino, found.st_dev), None)

    with _reporting(source):
        api.open("PUT", path("sandboxes", sandbox, "archive"), pack, path=folder).close()
    if read_only:
        api.open("PUT", path("sandboxes", sandbox, "modes"), b"".join(reversed(read_only)), path=folder).close()


def _walk(top: str, name: str) -> Iterator[tuple[str, str]]:
    """Each path with its name in the archive, a folder before its contents. It does not recurse, for deep trees."""
    if name != ".":
        yield top, name
    folders = [(top, "" if name == "." else f"{name}/")] if os.path.isdir(top) else []
    while folders:
        folder, prefix = folders.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                yield entry.path, prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, f"{prefix}{entry.name}/"))


def copy_out(api: Api, sandbox: str, source: str, destination: str) -> None:
    if os.path.islink(destination):
        raise InvalidInput(f"{destination} is a link, which a sandbox may have made; name the place that you mean")
    source_kind = api.call("GET", path("sandboxes", sandbox, "path"), path=source)["kind"]
    kind = "folder" if os.path.isdir(destination) else "file" if os.path.exists(destination) else "missing"
    folder, name = _place(source, source_kind == "folder", destination, kind)
    # With `/.`, a link to a folder is copied as that folder.
    packed = posixpath.join(source, ".") if source_kind == "folder" else source
    with (
        _reporting(destination),
        api.open("GET", path("sandboxes", sandbox, "archive"), path=packed) as reply,
    ):
        unpack(download(reply), posixpath.basename(packed), folder, name)


def download(reply: Reply) -> Iterator[bytes]:
    """A file's or an archive's bytes. If they are cut short, raises with the cause that ends them."""
    tail = b""
    try:
        for piece in reply.pieces():
            tail = (tail + piece[-4096:])[-4096:]
            yield piece
    except Unavailable:
        if COPY_FAILED in tail:
            raise StockadeError(tail.rpartition(COPY_FAILED)[2].decode(errors="replace")) from None
        raise


def _place(source: str, is_folder: bool, destination: str, kind: str) -> tuple[str, str]:
    """The folder to copy into, and the name there. `.` stands for the source's contents."""
    if kind == "folder" or destination.endswith("/"):
        if kind == "file":
            raise InvalidInput(f"{destination} is not a folder; remove the / or name a folder")
        if kind == "missing" and is_folder:
            return _split(destination)
        name = posixpath.basename(source.rstrip("/"))
        return destination, "." if name in ("", ".", "..") else name
    if kind == "file" and is_folder:
        raise InvalidInput(f"cannot copy the folder {source} over the file {destination}; name a folder")
    return _split(destination)


def _split(destination: str) -> tuple[str, str]:
    folder, name = posixpath.split(destination.rstrip("/"))
    return folder or ".", name


@contextlib.contextmanager
def _reporting(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"cannot copy: {error.filename or place}: {error.strerror or error}") from None


class _Sink:
    """A file object that has only `write`, for tarfile."""

    def __init__(self, write: Write) -> None:
        self.write = write
