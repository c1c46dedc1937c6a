"""Knows, without reading it, that a file in memory still equals its copy in a layer. Used by the `LayerWriter`.

On tmpfs a write through a mapping can leave the ctime as it was. But it needs the file to be open for writing. While
that lasts, mappings included, the kernel grants no read lease. When it ends, a one-shot inotify watch is removed, so
asking for the watch again gives another number. No event has to be read.
"""

import contextlib
import fcntl
import os
import signal
import threading

from inotify_simple import INotify, flags

from stockade.linux import no_links
from stockade.model import limits

_F_GET_SEALS = 1034  # `fcntl` lacks it in a Python that was built with old headers, as conda's is.
_Pair = tuple[int, ...]  # The inodes and ctimes of a file and its copy.


class Untouched:
    """One for all sandboxes. Each method takes the descriptor of a file that is open for reading, in a paused sandbox.

    Where it cannot tell, it says nothing, and the contents are compared.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inotify: INotify | None = None
        self._pairs: dict[int, _Pair] = {}  # By watch, with the longest unused first.

    def watch(self, file: int) -> int | None:
        """Before the file is read. The number is the same as last time only if nothing can have written to it since."""
        if os.fstat(file).st_size < limits.WATCHED_FILE_LEAST or not _is_in_memory_with_no_writer(file):
            return None
        with self._lock, contextlib.suppress(OSError):  # The user has too many.
            self._inotify = self._inotify or INotify()
            watch: int = self._inotify.add_watch(no_links.path_to(file), flags.CLOSE_WRITE | flags.ONESHOT)
            self._pairs[watch] = self._pairs.pop(watch, ())
            if len(self._pairs) > limits.WATCHED_FILES:
                del self._pairs[oldest := next(iter(self._pairs))]
                with contextlib.suppress(OSError):  # It has gone already.
                    self._inotify.rm_watch(oldest)
            return watch
        return None

    def note_equal(self, watch: int | None, file: os.stat_result, copy: os.stat_result) -> None:
        with self._lock:
            if watch in self._pairs:
                self._pairs[watch] = _pair(file, copy)

    def is_equal(self, watch: int | None, file: os.stat_result, copy: os.stat_result) -> bool:
        with self._lock:
            return watch is not None and self._pairs.get(watch) == _pair(file, copy)


def _pair(file: os.stat_result, copy: os.stat_result) -> _Pair:
    return file.st_ino, file.st_ctime_ns, copy.st_ino, copy.st_ctime_ns


def _is_in_memory_with_no_writer(file: int) -> bool:
    try:
        # Only tmpfs itself has seals. Through an overlay, a mapping outlives what a lease and a watch can see.
        fcntl.fcntl(file, _F_GET_SEALS)
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Which is ignored. SIGIO would end the server.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True
