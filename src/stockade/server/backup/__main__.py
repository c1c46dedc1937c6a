"""The process behind `stockade server restore`. Usage: python -m stockade.server.backup FILE; it reads STOCKADE_HOME.

It holds the server's lock. While the folder `restore.unfinished` exists no server starts, and the next restore begins
by clearing away what this one left.
"""

import contextlib
import fcntl
import os
import signal
import sys
from pathlib import Path
from typing import BinaryIO

from stockade.drivers.local import programs
from stockade.drivers.local.files import trees
from stockade.drivers.local.snapshots.capture import sync_folder
from stockade.install import home
from stockade.linux import apparmor, kernel, user_namespace
from stockade.model.backup import Backup
from stockade.model.errors import Conflict, InvalidInput, StockadeError

# A failed start of a server leaves the first two, and the top of a file system has the third.
_HARMLESS = {home.LOCK, home.LOG, "lost+found"}


def restore(name: str) -> Backup:
    folder = Path(home.home_folder())
    with open(name, "rb") as file:
        if not file.seekable():
            raise InvalidInput(f"{name} is a pipe, and a backup is read twice; save it to a file first")
        _require_empty(folder)
        if home.is_rootless():  # As the server does, for folders that their owner may not enter.
            apparmor.enter_profile()
            user_namespace.enter_new()
            programs.pass_privileges_on()
        backup = _checked(name, file)
        with open(Path(home.make_home(str(folder))) / home.LOCK, "a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise Conflict(f"a server or another restore runs for {folder}; name a new STOCKADE_HOME") from None
            _require_empty(folder)
            _clear(folder)
            try:
                _fill(folder, file, backup)
            finally:
                _clear(folder)
    return backup


def _require_empty(folder: Path) -> None:
    found = set(os.listdir(folder)) if folder.exists() else set()
    if found - _HARMLESS and home.RESTORING not in found:
        raise Conflict(f"{folder} is not empty, and a restore replaces nothing; move it away, or set STOCKADE_HOME")


def _checked(name: str, file: BinaryIO) -> Backup:
    from stockade.server.backup import archive  # Libraries may start threads, which must wait for the namespace.

    try:
        backup = archive.check(file)
    except InvalidInput as error:
        raise InvalidInput(f"{name} {error}") from None
    if backup.rootless != home.is_rootless():
        whose = "an ordinary user" if backup.rootless else "root"
        raise InvalidInput(
            f"{name} is of an install of {whose}, whose files are stored otherwise; restore it as {whose}"
        )
    return backup


def _fill(folder: Path, file: BinaryIO, backup: Backup) -> None:
    from stockade.server.api.owner_socket import own_name
    from stockade.server.backup import archive
    from stockade.server.store.chain import admin_record
    from stockade.server.store.store import Store

    (draft := folder / home.RESTORING).mkdir()
    sync_folder(folder)
    archive.unpack(file, draft)
    (draft / archive.MANIFEST).unlink()
    (draft / "key").chmod(0o600)
    store = Store(draft)  # That checks the key and the format.
    with contextlib.closing(store.database):
        store.spools.drain()
        with store.database.writing(durable=True) as connection:
            record = admin_record(own_name(), "server.restore", f"from a backup made at {backup.made}")
            store.chain.append(connection, [record], {})
    for part in list(draft.iterdir()):
        part.rename(folder / part.name)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    kernel.sync_file_system(descriptor)
    os.close(descriptor)
    draft.rmdir()
    sync_folder(folder)


def _clear(folder: Path) -> None:
    """What an unfinished restore has made, and last the folder that marks it as such."""
    from stockade.server.backup.archive import PARTS

    if (folder / home.RESTORING).exists():
        for name in (*PARTS, home.RESTORING):
            if (folder / name).exists():
                trees.remove(folder / name)


def main(name: str) -> int:
    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        backup = restore(name)
    except StockadeError as error:
        said = str(error)
    except OSError as error:
        said = f"cannot use {error.filename or name}: {error.strerror}"
    except KeyboardInterrupt:
        said = "it was interrupted"
    else:
        print(f"stockade: restored the backup of {backup.made[:19]}Z into {home.home_folder()}", file=sys.stderr)
        return 0
    print(f"stockade: nothing was restored: {said}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
