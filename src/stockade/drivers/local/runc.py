"""The OCI runtime's command line. Every call blocks, and none leaves a runtime process behind."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from stockade.drivers.driver import Command
from stockade.drivers.local import no_links, oci_config, programs
from stockade.model.errors import CommandNotExecutable, CommandNotFound, SandboxFailed, StockadeError

_NOWHERE = (subprocess.DEVNULL,) * 3


class Runc:
    def __init__(self, state: Path, sandbox_id: str, folder: Path) -> None:
        self._state, self._id, self._folder = state, sandbox_id, folder

    def run(self, config: dict[str, object]) -> int:
        """Start the first process, and return its id."""
        (self._folder / "config.json").write_text(json.dumps(config))
        return self._detach(["run", "--bundle", str(self._folder), "--no-new-keyring"], _NOWHERE)

    def exec(self, command: Command, stdio: tuple[int, int, int], options: Sequence[str] = ()) -> int:
        with open(os.memfd_create("process"), "w") as description:
            json.dump(oci_config.process(command), description)
            description.flush()
            try:
                return self._detach(["exec", "--process", _through_us(description.fileno()), *options], stdio)
            except programs.ProgramFailed as error:
                raise _explained(error.said, command) from None

    def exec_on_terminal(self, command: Command, options: Sequence[str] = ()) -> tuple[int, int]:
        """The process id, and our side of its terminal."""
        with (
            self._scratch_name() as name,
            no_links.opened(str(self._folder)) as folder,
            socket.socket(socket.AF_UNIX) as door,
        ):
            path = f"{_through_us(folder)}/{name}"  # A socket's path must be short, and the home's may not be.
            door.bind(path)
            door.listen()
            door.settimeout(5)
            pid = self.exec(command, _NOWHERE, ["--console-socket", path, *options])
            with door.accept()[0] as sender:
                return pid, socket.recv_fds(sender, 4096, 1, socket.MSG_CMSG_CLOEXEC)[1][0]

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
        return ["runc", "--root", str(self._state)]

    def _detach(self, arguments: list[str], stdio: tuple[int, int, int]) -> int:
        with self._scratch_name() as name, open(os.memfd_create("log"), errors="replace") as log:
            pid_file = self._folder / name
            logging = ["--log", _through_us(log.fileno()), "--log-format", "json"]
            argv = [*self._base(), *logging, *arguments, "--detach", "--pid-file", str(pid_file), self._id]
            if programs.run_on(argv, stdio) == 0:
                return int(pid_file.read_text())
            entries = [json.loads(line) for line in log if line.startswith("{")]
        said = [entry["msg"] for entry in entries if entry["level"] in ("error", "fatal")]
        raise programs.ProgramFailed("runc", said[-1] if said else "it gave no cause")

    @contextlib.contextmanager
    def _scratch_name(self) -> Iterator[str]:
        name = f"scratch-{os.urandom(6).hex()}"
        try:
            yield name
        finally:
            (self._folder / name).unlink(missing_ok=True)


def _through_us(descriptor: int) -> str:
    """A path to one of our descriptors. The runtime inherits none, so it cannot leak one into the sandbox."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _explained(said: str, command: Command) -> StockadeError:
    program, lowered = command.argv[0], said.lower()
    if "chdir to cwd" in lowered:
        return SandboxFailed(f"cannot enter the working folder {command.workdir} in the sandbox; check -w")
    if " exec: " in lowered:
        if "not found" in lowered or "no such file" in lowered:
            return CommandNotFound(f"{program}: command not found in the sandbox")
        return CommandNotExecutable(f"{program}: cannot be run: {said.rpartition(': ')[2]}")
    return SandboxFailed(f"the command could not start (a sandbox at its process or memory limit starts none): {said}")
