"""Appends audit records to a spool file, for proxy processes and the server. A record there survives kill -9, and
counts as written.

A spool holds a JSON array on each line: `[ticket, time, count, *subject, *event]`, or `[ticket, status]`.
"""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable

import msgspec

from stockade.audit.sink import AuditSink, AuditUnavailable
from stockade.model import clock, limits
from stockade.model.facts import bounded
from stockade.model.record import Event, Subject

LINE_FORMAT = 2  # A gateway names it when it ships lines, so that no server takes those that it cannot read.

_encode = msgspec.json.Encoder().encode
_HOLD_SECONDS = 0.05


class Spool:
    """One process's spool file, open for appending."""

    def __init__(self, descriptor: int, on_failure: Callable[[], None] = lambda: None) -> None:
        self.failure: str | None = None
        self.tickets = itertools.count(1)
        self.folding: set[SpoolSink] = set()  # Those that are counting equal denials.
        self._descriptor, self._on_failure = descriptor, on_failure
        self._held = b""
        self._unmeasured = 0
        self._timer: asyncio.TimerHandle | None = None

    def write(self, line: bytes) -> None:
        """Raises AuditUnavailable."""
        data, held = self._held + line, len(self._held)
        written = 0
        try:
            self._check_backlog(len(data))
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError as error:
            self._held = data[written:] if written > held else data[written:held]  # A line once begun must end.
            first, self.failure = self.failure is None, error.strerror or str(error)
            if first:
                self._on_failure()
            raise AuditUnavailable(self.failure) from None
        self._held, self.failure = b"", None

    def write_soon(self, line: bytes) -> None:
        """With the next record, in a moment, or once the disk has room again."""
        if len(self._held) < limits.SPOOL_HELD_BYTES:
            self._held += line
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._held or self.failure:
            with contextlib.suppress(AuditUnavailable):
                # After a failure, a blank line of a whole block shows whether there is room again.
                self.write(b" " * 4095 + b"\n" if self.failure else b"")

    def _check_backlog(self, size: int) -> None:
        """The server frees what it has stored, so the blocks in use are what it has not."""
        self._unmeasured += size
        if self._unmeasured > limits.MIB:
            if os.fstat(self._descriptor).st_blocks * 512 > limits.SPOOL_BYTES:
                raise OSError("the database has stopped taking records")
            self._unmeasured = 0


class SpoolSink(AuditSink):
    """The `AuditSink` of one sandbox. It counts equal denials in one record, and slows a flood of them."""

    def __init__(self, spool: Spool, subject: Subject) -> None:
        self.was_used = False
        self.no_denial_after = clock.now()  # Before it was made, another process may have served the sandbox.
        self._spool = spool
        self._repeats: dict[Event, int] = {}
        self._postponed: dict[str | None, tuple[Event, int, int]] = {}  # By host, each with its count and its time.
        self._timer: asyncio.TimerHandle | None = None
        self._credit, self._credited_at = float(limits.DENIAL_BURST), time.monotonic()
        self.set_subject(subject)

    def set_subject(self, subject: Subject) -> None:
        self.flush()
        self._subject = _encode([subject.sandbox, subject.sandbox_id, subject.owner, subject.policy])[1:-1]

    def allow(self, event: Event) -> int:
        ticket = next(self._spool.tickets)
        self._spool.write(self._line(ticket, 1, event))
        self.was_used = True
        return ticket

    def complete(self, ticket: int, status: int) -> None:
        self._spool.write_soon(b"[%d,%d]\n" % (ticket, status))

    def deny(self, event: Event) -> None:
        self._credit -= 1
        self.no_denial_after = clock.now()
        self._postponed.pop(event.host, None)
        if event.facts is not None:
            event = event._replace(facts=bounded(event.facts))  # It is kept while it is folded.
        if event in self._repeats:
            self._repeats[event] += 1
            return
        self._repeats[event] = 0
        self.note(event)
        self._flush_later()

    def deny_unless_followed(self, event: Event) -> None:
        if len(self._postponed) >= limits.POSTPONED_DENIALS:
            return self.deny(event)
        self._credit -= 1
        self.no_denial_after = now = clock.now()
        before, count, at = self._postponed.get(event.host, (None, 0, now))
        self._postponed[event.host] = event, count + 1 if before == event else 1, at
        self._flush_later()

    def _flush_later(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(limits.FOLD_SECONDS, self._flush_due)
            self._spool.folding.add(self)

    def note(self, event: Event, count: int = 1, at: int | None = None) -> None:
        """For what happens whether or not it can be recorded now."""
        self._spool.write_soon(self._line(0, count, event, at))
        if self._spool.failure is None:
            self._spool.flush()

    def check(self) -> None:
        if self._spool.failure is not None:
            self._spool.flush()
        if self._spool.failure is not None:
            raise AuditUnavailable(self._spool.failure)

    def backoff(self) -> float:
        now = time.monotonic()
        earned = (now - self._credited_at) * limits.DENIALS_PER_SECOND
        self._credit, self._credited_at = min(self._credit + earned, limits.DENIAL_BURST), now
        return max(0.0, -self._credit / limits.DENIALS_PER_SECOND)

    def _flush_due(self) -> None:
        self.flush(postponed_before=clock.now() - int(limits.FOLD_SECONDS / 2 * clock.SECOND))

    def flush(self, postponed_before: int | None = None) -> None:
        """Write the counts of the denials that were folded, and those that were postponed."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._spool.folding.discard(self)
        repeats, self._repeats = self._repeats, {}
        for event, count in repeats.items():
            if count:
                self.note(event, count)
        for host, (event, count, at) in list(self._postponed.items()):
            if postponed_before is None or at < postponed_before:
                del self._postponed[host]
                self.note(event, count, at)
        if self._postponed:
            self._flush_later()

    def _line(self, ticket: int, count: int, event: Event, at: int | None = None) -> bytes:
        if event.facts is not None:
            event = event._replace(facts=bounded(event.facts))
        try:
            fields = _encode(event)
        except UnicodeEncodeError:  # Half a surrogate pair.
            fields = _encode([_whole(each) if isinstance(each, str) else each for each in event])
        return b"[%d,%d,%d,%b,%b\n" % (ticket, at or time.time_ns() // 1000, count, self._subject, fields[1:])


def _whole(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
