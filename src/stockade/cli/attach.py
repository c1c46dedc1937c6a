"""Connects the caller's input, output, terminal and signals to a command in a sandbox: `run`, `exec` and `attach`."""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from stockade.cli.output import OWN_FAILURE, say, write_all
from stockade.client.api import Api
from stockade.client.execution import ExecResult, Execution
from stockade.client.host_side import HostSide, WriteBack
from stockade.client.waiting import finish
from stockade.model import limits
from stockade.model.errors import Unavailable
from stockade.model.text import printable

if TYPE_CHECKING:
    from stockade.cli.terminal import Terminal

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


class Lasting(NamedTuple):
    """Says that a command lives in the server, and goes on without this process."""

    name: str  # Of its sandbox.
    outlives_signals: bool  # TERM and HUP detach. Else they are passed on, as long as the terminal is there.


class Detached(Exception):
    """We have left a lasting command, whose sandbox is therefore not ours to delete."""

    def __init__(self, status: int = 0) -> None:
        self.status = status


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and _is_in_front()


def attach(
    api: Api, sandbox: str, request: dict[str, Any], host_side: HostSide | None, lasting: Lasting | None = None
) -> int:
    """Starts a command, and returns its exit status. Raises Detached."""
    write_back = None
    if host_side is not None:  # Not left to the execution: at its end the terminal is raw, and signals are passed on.
        request, write_back = finish(host_side.before_command(api.waiter, request))
    if lasting is not None:
        request = {**request, "lasting": True}
    if lasting is not None or has_terminal():
        return on_terminal(api, sandbox, "exec", request, write_back, lasting)
    return report(_on_pipes(api, sandbox, request), request.get("timeout"), write_back)


def _on_pipes(api: Api, sandbox: str, request: dict[str, Any]) -> ExecResult:
    def hear(message: dict[str, Any]) -> None:
        if message["type"] == "waiting":
            say(_waiting(message))

    def pass_on(number: int) -> None:
        if number != signal.SIGWINCH:
            execution.signal(number)

    has_input = not os.isatty(0) or _is_in_front()  # In the background, reading the terminal would stop us.
    with Execution(api, sandbox, {**request, "terminal": None}, hear) as execution:
        with _signals_passed_to(pass_on):
            threading.Thread(target=_pass_input, args=(execution, has_input), daemon=True).start()
            for stream, data in execution:
                write_all(_DESCRIPTORS[stream], data)
        return execution.wait()


def on_terminal(
    api: Api, sandbox: str, route: str, request: dict[str, Any], write_back: WriteBack | None, lasting: Lasting | None
) -> int:
    """`route` is `exec` or `attach`. Returns the command's exit status. Raises Detached."""
    from stockade.cli.terminal import Terminal

    session = _TerminalSession(Terminal(), lasting)
    opening = {**request, "terminal": Terminal.size()}
    with Execution(api, sandbox, opening, session.hear, route=route) as execution:
        if lasting is not None and route == "exec":
            say(session.how_to_detach)
        try:
            result = session.run(execution)
        except Unavailable as error:
            if lasting is None:
                raise
            say(f"{error}\nif the server is still the same, `stockade attach {lasting.name}` returns to the command")
            raise Detached(OWN_FAILURE) from None
    if result is not None:
        return report(result, request.get("timeout"), write_back)
    say(session.why_left)
    _write_back(write_back)
    raise Detached


class _TerminalSession:
    """Joins a terminal and a command, until the command ends or, if it is lasting, until we leave it."""

    _execution: Execution

    def __init__(self, terminal: "Terminal", lasting: Lasting | None) -> None:
        from stockade.cli.keys import DETACH_NAME

        self._terminal, self._lasting, self._has_left = terminal, lasting, False
        back = f"`stockade attach {lasting.name if lasting else ''}`"
        self.how_to_detach = f"{DETACH_NAME} detaches and leaves it running; {back} returns"
        self.why_left = f"detached, and the command goes on; {back} returns to it"
        self._taken_over = f"another terminal has attached, and the command goes on there; {back} takes it back"

    def run(self, execution: Execution) -> ExecResult | None:
        """None if we have left it."""
        self._execution, terminal = execution, self._terminal
        detach = self._detach if self._lasting else None
        try:
            with _signals_passed_to(self._signalled), terminal:
                threading.Thread(target=terminal.pass_keys, args=(execution, detach), daemon=True).start()
                if not self._show_to_the_end():
                    with contextlib.suppress(OSError):
                        terminal.leave_program()
                    return None
        finally:
            signal.alarm(0)
        return execution.wait()

    def _show_to_the_end(self) -> bool:
        try:
            for _, data in self._execution:
                self._terminal.show(data)
        except (Unavailable, OSError) as error:  # The second: the terminal has closed.
            if self._has_left or (self._lasting and isinstance(error, OSError)):
                return False
            raise
        return True

    def hear(self, message: dict[str, Any]) -> None:
        match message["type"]:
            case "waiting":
                self._terminal.tell("waiting", _waiting(message), may_print=True)
            case "denied":
                self._terminal.tell("denied", message["text"])
            case "replay":
                self._terminal.show_again(message["output"], self.how_to_detach)
            case "detached":
                self.why_left = self._taken_over
                self._detach()

    def _signalled(self, number: int) -> None:
        from stockade.cli.terminal import has_hung_up

        if number == signal.SIGWINCH:
            self._execution.resize(*self._terminal.size())
        elif (
            number in (signal.SIGHUP, signal.SIGTERM)
            and self._lasting is not None
            and (self._lasting.outlives_signals or has_hung_up())
        ):
            signal.alarm(int(limits.STOP_SECONDS))  # Ends us if the terminal has stalled, and takes no more.
            self._detach()
        else:
            self._execution.signal(number)

    def _detach(self) -> None:
        """From any thread. The reader then finds the connection lost."""
        self._has_left = True
        self._execution.close()


def report(result: ExecResult, timeout: float | None, write_back: WriteBack | None) -> int:
    """Prints the summary of a command that has ended, and returns its exit status."""
    for denial in result.denials:
        say(printable(f"denied {denial.call} ({denial.reason}): {denial.fix}"))
    if result.timed_out:
        say("the command was killed after its --timeout" + (f" of {timeout:g} s" if timeout else ""))
    for notice in result.notices:
        say(printable(notice))
    _write_back(write_back)
    return result.exit_code


def _write_back(write_back: WriteBack | None) -> None:
    for notice in finish(write_back()) if write_back else ():
        say(printable(notice))


def _waiting(message: dict[str, Any]) -> str:
    return printable(f"{message['call']} waits for an answer: run `stockade approval allow {message['id']}`, or `deny`")


def _is_in_front() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # Not our controlling terminal, so job control does not apply.
        return True


@contextlib.contextmanager
def _signals_passed_to(handle: Callable[[int], None]) -> Iterator[None]:
    """From a thread of their own, so that they get through while our output is blocked."""
    wanted = _PASSED_ON | {signal.SIGWINCH}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup
        wanted.remove(signal.SIGHUP)

    def pass_on() -> None:
        while True:
            handle(signal.sigwait(wanted))

    before = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    threading.Thread(target=pass_on, daemon=True).start()
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _pass_input(execution: Execution, has_input: bool) -> None:
    with contextlib.suppress(OSError):
        while has_input and execution.drain():
            select.select([0], [], [])  # Our caller may have left it non-blocking.
            if not (data := os.read(0, limits.STREAM_CHUNK)):
                break
            execution.write(data)
    execution.close_stdin()
