"""What a model's HTTP reply and its WebSocket do alike when the client leaves before the usage has come."""

import asyncio

from stockade.model import limits
from stockade.proxy.http.streams import OriginStream
from stockade.proxy.http.wrapped_stream import WrappedStream


class AwaitingUsage(WrappedStream):
    """Under a budget, the usage is worth a short wait after a cut. Nothing more reaches the sandbox meanwhile."""

    def __init__(self, origin: OriginStream) -> None:
        super().__init__(origin)
        self._deadline: asyncio.TimerHandle | None = None  # Set once it waits.

    def _is_worth_waiting(self) -> bool:
        raise NotImplementedError

    def cut(self) -> None:
        if self._origin is None or not self._is_worth_waiting():
            return self._give_up()
        self._listener = None
        self._deadline = self._deadline or asyncio.get_running_loop().call_later(
            limits.LATE_USAGE_SECONDS, self._give_up
        )
        self._origin.reading(True)

    def _give_up(self) -> None:
        super().cut()
        if self._deadline is not None:
            self._deadline.cancel()
