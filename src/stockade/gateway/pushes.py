"""A request that is a git push. Its refs are read under any policy, since its record names them."""

from stockade.dial.failures import Refused
from stockade.dial.verdicts import Reply
from stockade.gateway.held_body import HeldBody
from stockade.gateway.route import Means
from stockade.model import limits
from stockade.model.push import Push
from stockade.model.record import Event, Reason
from stockade.policy.decision import Decision
from stockade.wire.events import Broken, Request, field
from stockade.wire.git_push import PushReader


class Pushing:
    def __init__(self, means: Means, request: Request) -> None:
        self.push: Push | None = Push()  # Until it is read: what is refused with no refs is refused with any.
        self._means, self._coding = means, field(request.headers, b"content-encoding")
        self._reader: PushReader | None = None

    async def read(self, body: HeldBody) -> Broken | None:
        """Raises Refused."""
        if not self._means.room_for_pushes:
            raise Refused(Decision.refusal(Reason.LIMIT, f"over {limits.PUSHES} pushes are under way"))
        self._means.room_for_pushes -= 1
        self._reader = PushReader(self._coding)
        found = await body.read_push(self._reader)
        self.push = None if isinstance(found, Broken) else found
        return found if isinstance(found, Broken) else None

    def noted_in(self, event: Event) -> Event:
        if self.push is None or self._reader is None:
            return event
        detail = f"{event.detail}; {self.push}" if event.detail else str(self.push)
        return event._replace(detail=detail[: limits.RECORD_TEXT])

    def report(self, refusal: Decision) -> Reply | None:
        """In git's own protocol, if the client takes one."""
        if self.push and self._reader and (report := self._reader.refusal(f"Stockade: {refusal.describe()}")):
            report[0].headers.append((b"Stockade-Reason", refusal.reason.encode()))
            return report
        return None

    def close(self) -> None:
        if self._reader is not None:
            self._means.room_for_pushes += 1
            self._reader = None
