"""The base class of the OCI runtimes, through which the local driver runs runc, crun and runsc. Every call blocks."""

import abc
import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import termios
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from stockade.concurrency.threads import start_thread
from stockade.drivers.driver import Command, Plan
from stockade.drivers.local import programs
from stockade.drivers.local.files import room
from stockade.drivers.local.launcher import program as launcher
from stockade.drivers.local.runtimes import cgroups, oci_config, pause
from stockade.drivers.local.runtimes.accounts import Accounts
from stockade.drivers.local.runtimes.cgroups import Cgroups
from stockade.linux import no_links
from stockade.linux.descriptors import WatchedProcess, is_at_work
from stockade.model import limits
from stockade.model.errors import CommandNotExecutable, CommandNotFound, SandboxFailed, StockadeError
from stockade.system_calls import memfd_create

Stdio = tuple[int, int, int]

NOWHERE: Stdio = (subprocess.DEVNULL,) * 3
_NO_32_BITS = "; 32-bit programs do not run under gVisor, and need --runtime runc"


class Runtime(abc.ABC):
    """An OCI runtime's commands for one sandbox. A *tree* is a command with its descendants, named so that it can be
    killed.
    """

    PROGRAM: ClassVar[str]
    has_launcher = False
    # Once `watch` has been called:
    accounts: Accounts
    root: str  # A path to the sandbox's root folder.

    def __init__(self, home: Path, sandbox_id: str) -> None:
        self._state, self._id, self._folder = home / "runtime", sandbox_id, home / "sandboxes" / sandbox_id
        self._cgroup = f"{cgroups.group_of(home)}/{cgroups.name_of(sandbox_id)}"

    @abc.abstractmethod
    def run(self, plan: Plan, root: Path, network: str) -> int:
        """Start the first process, and return its id."""

    def read_state(self) -> None:
        """Reads from the disk what `watch` needs."""
        self.has_launcher = launcher.is_in(self._folder)

    def watch(self, first_pid: int) -> None:
        """In the event loop, after `run` or after a restart of the server, and after `read_state`."""
        self.accounts, self.root, self._first_pid = Cgroups.of(first_pid), f"/proc/{first_pid}/root", first_pid

    @abc.abstractmethod
    def _exec(self, process: dict[str, Any], stdio: Stdio, tree: str, options: Sequence[str]) -> int: ...

    def exec(self, command: Command, stdio: Stdio, tree: str, options: Sequence[str] = ()) -> int:
        try:
            return self._exec(oci_config.process(command), stdio, tree, options)
        except programs.ProgramFailed as error:
            raise _explained(error.said, command) from None

    def exec_on_terminal(self, command: Command, tree: str) -> tuple[int, int]:
        """The process id, and our side of its terminal."""
        with (
            self._scratch_file() as file,
            no_links.opened(str(self._folder)) as folder,
            socket.socket(socket.AF_UNIX) as console_socket,
        ):
            path = f"{programs.path_for_children(folder)}/{file.name}"  # A socket's path must be short.
            console_socket.bind(path)
            console_socket.listen()
            console_socket.settimeout(limits.PROGRAM_SECONDS)
            coming = start_thread(lambda: _receive_terminal(console_socket, command.terminal or (0, 0)))
            try:
                pid = self.exec(command, NOWHERE, tree, ["--console-socket", path])
            except BaseException:
                console_socket.shutdown(socket.SHUT_RDWR)
                if not coming.exception():
                    os.close(coming.result())
                raise
            return pid, coming.result()

    def open_tree(self, tree: str) -> int | None:
        """For a command of the launcher's. A file with which it enters the tree by itself, where that is quicker."""
        return self.accounts.open_tree(tree) if isinstance(self.accounts, Cgroups) else None

    async def take_into_tree(self, pid: int, tree: str) -> None:
        """Before that command runs, and whatever it did with that file. Raises OSError."""
        assert isinstance(self.accounts, Cgroups)
        if not self.accounts.is_in_tree(pid, tree):
            await asyncio.to_thread(self.accounts.move_to_tree, pid, tree)

    def signal(self, process: WatchedProcess, tree: str, number: int, to_group: bool) -> None:
        """Does not block."""
        if not to_group:
            process.signal(number)
        elif not process.ended.done():  # Until it is reaped, its id is not reused.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(os.getpgid(process.pid), number)

    def kill_round(self, tree: str) -> bool:
        """True once nothing is left of the tree."""
        return self.accounts.kill_tree(tree)

    def is_busy(self, tree: str) -> bool:
        return any(map(is_at_work, self.accounts.members(tree)))

    def ask_to_stop(self) -> None:
        # Older processes first, so that a shell hears of it before its child's end lets it finish.
        for pid in sorted(self.accounts.members() - {self._first_pid}):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """No process of the sandbox runs in this block. No command may be started in it."""
        return pause.paused(self._folder, self._first_pid, self.accounts, cgroups.name_of(self._id))

    def has_commands(self) -> bool:
        return bool(self.accounts.members() - {self._first_pid})

    def status_of(self, status: int) -> int:
        """A command's exit status, given that of the process that stood for it."""
        return status

    def last_words(self) -> str | None:
        """Why the sandbox has ended, if the runtime knows."""
        return None

    def first_pid(self) -> int | None:
        """None unless the sandbox runs."""
        try:
            state = json.loads(programs.run([*self._base(), "state", self._id]))
        except (programs.ProgramFailed, ValueError):
            return None
        return int(state["pid"]) if state["status"] == "running" else None

    def delete(self) -> None:
        if (self._state / self._id).exists():
            programs.run([*self._base(), "delete", "--force", self._id])
            shutil.rmtree(self._state / self._id, ignore_errors=True)

    def _base(self) -> list[str]:
        return [self.PROGRAM, "--root", str(self._state)]

    def _new_name(self) -> str:
        return self._id

    def _start(self, config: dict[str, Any], options: Sequence[str] = (), through: Sequence[str] = ()) -> int:
        (self._folder / "config.json").write_text(json.dumps(config))
        arguments = ["run", "--bundle", str(self._folder), *options, self._new_name()]
        if not launcher.is_in(self._folder):
            return self._detach(arguments, NOWHERE, through)
        one, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with one, other:
            return self._detach(arguments, (one.fileno(), other.fileno(), subprocess.DEVNULL), through)

    def _join(self, process: dict[str, Any], stdio: Stdio, options: Sequence[str], through: Sequence[str] = ()) -> int:
        with open(memfd_create("process"), "w") as description:
            json.dump(process, description)
            description.flush()
            arguments = ["exec", "--process", programs.path_for_children(description.fileno()), *options, self._id]
            return self._detach(arguments, stdio, through)

    def _detach(self, arguments: list[str], stdio: Stdio, through: Sequence[str]) -> int:
        """`through` is a command that ends by executing the rest of its arguments."""
        verb, *rest = arguments
        with self._file_for_pid() as pid_file, open(memfd_create("log"), errors="replace") as log:
            logging = ["--log", programs.path_for_children(log.fileno()), "--log-format", "json"]
            argv = [*self._base(), *logging, verb, "--detach", "--pid-file", str(pid_file), *rest]
            if programs.run_on([*through, programs.path_of(argv[0]), *argv[1:]], stdio) == 0:
                return int(pid_file.read_text())
            said = _errors_in(log.read())
        raise programs.ProgramFailed(self.PROGRAM, self._cause_among(said) if said else "it gave no cause")

    def _cause_among(self, errors: list[str]) -> str:
        return errors[-1]

    def _file_for_pid(self) -> contextlib.AbstractContextManager[Path]:
        return self._scratch_file()

    @contextlib.contextmanager
    def _scratch_file(self) -> Iterator[Path]:
        file = self._folder / f"scratch-{os.urandom(6).hex()}"
        try:
            yield file
        finally:
            file.unlink(missing_ok=True)


def _receive_terminal(console_socket: socket.socket, size: tuple[int, int]) -> int:
    """While the runtime is still starting the command: gVisor does not set the size by itself."""
    with console_socket.accept()[0] as sender:
        [terminal] = socket.recv_fds(sender, 4096, 1, socket.MSG_CMSG_CLOEXEC)[1]
    termios.tcsetwinsize(terminal, size)
    return terminal


def _errors_in(log: str) -> list[str]:
    """The log is JSON objects, with or without line ends between them."""
    errors, decode = [], json.JSONDecoder(strict=False).raw_decode
    with contextlib.suppress(ValueError):
        while log := log.lstrip():
            entry, end = decode(log)
            errors += [entry["msg"]] if entry["level"] in ("error", "fatal") else []
            log = log[end:]
    return errors


def _explained(said: str, command: Command) -> StockadeError:
    program, lowered = command.argv[0], said.lower()
    if "no space left" in lowered and ("scratch-" in lowered or "pid file" in lowered):
        return SandboxFailed(f"the command could not start: {room.ADVICE}")
    if "chdir" in lowered or "initial working directory" in lowered:
        return SandboxFailed(f"cannot enter the working folder {command.workdir} in the sandbox; check -w")
    if any(sign in lowered for sign in (" exec: ", "executable", "failed to load ")):
        if any(sign in lowered for sign in ("not found", "no such file")):
            return CommandNotFound(f"{program}: command not found in the sandbox")
        hint = _NO_32_BITS if "failed to load " in lowered and "exec format" in lowered else ""
        return CommandNotExecutable(f"{program}: cannot be run: {lowered.rpartition(': ')[2]}{hint}")
    return SandboxFailed(f"the command could not start (a sandbox at its process or memory limit starts none): {said}")
