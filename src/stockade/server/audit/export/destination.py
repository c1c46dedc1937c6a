"""The interface between an audit export and the file or collector that it writes to."""

from typing import Protocol

from stockade.server.store.records import Record


class NotDelivered(Exception):
    """The batch has to be sent again. The message holds no secret."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class TooLarge(NotDelivered):
    """A smaller batch may be taken."""


class Destination(Protocol):
    """A place that takes batches of audit records."""

    name: str  # Also of its cursor.

    def send(self, records: list[Record]) -> int:
        """Blocks until they have arrived, or raises NotDelivered. Returns how many were rejected for good."""
