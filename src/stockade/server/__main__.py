"""The server process. Usage: python -m stockade.server; it reads the STOCKADE_ variables."""

import fcntl
import gc
import logging
import os
import resource
import signal
import sys
from pathlib import Path

from stockade.install import home
from stockade.model.errors import Conflict, StockadeError


def main() -> int:
    logging.basicConfig(format="%(asctime)s server %(levelname)s %(message)s")
    logging.getLogger("stockade").setLevel(logging.INFO)
    try:
        folder = _prepare()
        if not _lock(folder):
            print(f"a server already runs for {folder}; `stockade server stop` stops it", file=sys.stderr)
            return home.ALREADY_RUNNING
        if (folder / home.RESTORING).exists():
            raise Conflict(f"a restore into {folder} was cut short; run `stockade server restore` again")
        # Only now, so that the losers of a race to start cost next to nothing.
        gc.disable()  # Until `serve` is ready: collections would slow the start, and find nothing.
        from stockade.drivers.local.files.room import Reserve
        from stockade.drivers.local.runtimes import own_cgroup
        from stockade.workspace.host_folders import HostFolders

        os.environ["PATH"] = ":".join(filter(HostFolders(folder).is_trusted, os.get_exec_path())) or os.defpath
        Reserve(folder).release()
        own_cgroup.claim()
        if home.is_rootless():
            from stockade.drivers.local.driver import enter_user_namespace

            enter_user_namespace(folder)
        import uvloop

        from stockade.server.background_log import logging_in_background
        from stockade.server.wiring import serve

        with logging_in_background():
            uvloop.run(serve(folder))
    except (StockadeError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _prepare() -> Path:
    os.umask(0o077)
    # What our caller ignored or blocked would be passed on to every agent.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return Path(home.make_home(home.home_folder()))


def _lock(folder: Path) -> bool:
    """Held until the process ends."""
    descriptor = os.open(folder / home.LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    os._exit(status)  # Without waiting for a thread that a hung file system holds.
