"""The interface through which the proxy writes audit records."""

from typing import Protocol

from stockade.model.record import Event


class AuditUnavailable(Exception):
    """A record could not be written, so the call that it describes must not happen."""


class AuditSink(Protocol):
    """Writes the audit records of one sandbox. `SpoolSink` implements it."""

    def allow(self, event: Event) -> int:
        """Write the record, or raise AuditUnavailable. Returns a ticket for `complete`."""

    def complete(self, ticket: int, status: int) -> None:
        """Add the status of the response to a request's record."""

    def deny(self, event: Event) -> None:
        """Write the record, or count it with an equal one. Never raises: the call is refused anyway."""

    def deny_unless_followed(self, event: Event) -> None:
        """The same after a moment, unless a denial for the same host, which says more, comes first."""

    def check(self) -> None:
        """Raise AuditUnavailable if the trail is known to be failing."""

    def backoff(self) -> float:
        """Seconds to leave this sandbox waiting, because it is flooding the trail with denials."""
