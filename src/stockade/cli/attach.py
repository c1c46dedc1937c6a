"""Connects the caller's input, output, terminal and signals to a command in a sandbox, for `run` and `exec`."""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Iterator
from typing import Any

from stockade.cli.output import say
from stockade.client.api import Api
from stockade.client.execution import ExecResult, Execution
from stockade.client.host_side import HostSide
from stockade.client.waiting import finish
from stockade.model import limits
from stockade.model.text import printable

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def attach(api: Api, sandbox: str, request: dict[str, Any], host_side: HostSide | None) -> int:
    """The command's exit status."""
    write_back = None
    if host_side is not None:  # Not left to the execution: at its end the terminal is raw, and signals are passed on.
        request, write_back = finish(host_side.before_command(api.waiter, request))
    has_input = not os.isatty(0) or _is_in_front()  # In the background, reading the terminal would stop us.
    terminal = has_input and os.isatty(0) and os.isatty(1)

    def announce(approval: str, call: str) -> None:
        say(printable(f"{call} waits for an answer: run `stockade approval allow {approval}`, or `deny`"))
        if terminal and os.isatty(2):
            _write(2, b"\r")

    with Execution(api, sandbox, {**request, "terminal": _size() if terminal else None}, announce) as execution:
        with _signals_passed_to(execution, terminal), _raw() if terminal else contextlib.nullcontext():
            threading.Thread(target=_pass_input, args=(execution, has_input), daemon=True).start()
            for stream, data in execution:
                _write(_DESCRIPTORS[stream], data)
        result = execution.wait()
    _report(result, request.get("timeout"))
    for notice in finish(write_back()) if write_back else ():
        say(printable(notice))
    return result.exit_code


def _report(result: ExecResult, timeout: float | None) -> None:
    for denial in result.denials:
        say(printable(f"denied {denial.call} ({denial.reason}): {denial.fix}"))
    if result.timed_out:
        say(f"the command was killed after its --timeout of {timeout:g} seconds")
    for notice in result.notices:
        say(printable(notice))


def _is_in_front() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # Not our controlling terminal, so job control does not apply.
        return True


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(1)
    return rows or 24, columns or 80


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # It may have hung up.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


@contextlib.contextmanager
def _signals_passed_to(execution: Execution, terminal: bool) -> Iterator[None]:
    """From a thread of their own, so that they get through while our output is blocked."""
    wanted = _PASSED_ON | {signal.SIGWINCH}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup
        wanted.remove(signal.SIGHUP)

    def pass_on() -> None:
        while True:
            if (number := signal.sigwait(wanted)) != signal.SIGWINCH:
                execution.signal(number)
            elif terminal:
                execution.resize(*_size())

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


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
