"""The inspector of git pushes. A push's refs are read under any policy, since its record names them."""

import asyncio
import dataclasses

from stockade.model import limits
from stockade.model.push import Push
from stockade.model.record import Event, Reason
from stockade.policy.decision import Decision
from stockade.policy.git import PUSH_PATH
from stockade.proxy.egress.failures import Refused
from stockade.proxy.egress.openings import refusal_of
from stockade.proxy.egress.verdicts import Reply
from stockade.proxy.http.held_body import HeldBody
from stockade.proxy.http.streams import OriginStream
from stockade.wire.events import Broken, Request, field
from stockade.wire.git_push import PushReader


@dataclasses.dataclass(slots=True)
class PushQuota:
    """How many more of a sandbox's pushes may be read at the same time."""

    room: int = limits.PUSHES


class GitPushInspector:
    """The `Inspector` that reads the refs from one push's body."""

    def __init__(self, quota: PushQuota, request: Request) -> None:
        self._quota, self._coding = quota, field(request.headers, b"content-encoding")
        self._found: Push | Broken | None = None
        self._reader: PushReader | None = None

    @staticmethod
    def applies_to(request: Request) -> bool:
        return request.path.endswith(PUSH_PATH) and request.has_body

    @property
    def facts(self) -> Push | None:
        """What is refused with no refs is refused with any."""
        return None if isinstance(self._found, Broken) else self._found or Push()

    @property
    def summary(self) -> str | None:
        return str(self._found) if isinstance(self._found, Push) else None

    async def read(self, request: Request, body: HeldBody | None) -> Request:
        assert body is not None
        if not self._quota.room:
            raise Refused(Decision.refusal(Reason.LIMIT, f"over {limits.PUSHES} pushes are under way"))
        self._quota.room -= 1
        self._reader, offset = PushReader(self._coding), 0
        try:
            async with asyncio.timeout(limits.PUSH_HEAD_SECONDS):
                while self._found is None:
                    data = await body.read_from(offset)
                    offset += len(data)
                    self._found = self._reader.feed(data, body.trailers is not None)
        except TimeoutError:
            self._found = Broken(f"the push's list of refs took over {limits.PUSH_HEAD_SECONDS:g} seconds", True)
        return request

    def explain(self, denial: Decision) -> Decision:
        """Only a git rule refuses a push that cannot be read. Without one, it passes unread."""
        if isinstance(self._found, Broken):
            return dataclasses.replace(refusal_of(self._found), rule=denial.rule)
        return denial

    async def admit(self, decision: Decision) -> None:
        return

    def watch(self, origin: OriginStream, event: Event) -> OriginStream:
        return origin

    def annotate(self, event: Event) -> Event:
        if not isinstance(self._found, Push):
            return event
        detail = f"{event.detail}; {self._found}" if event.detail else str(self._found)
        return event._replace(detail=detail[: limits.RECORD_TEXT]).with_facts(push=self._found)

    def refusal(self, denial: Decision) -> Reply | None:
        """git's own report, if the client has asked for one."""
        if self._reader is None or not isinstance(self._found, Push):
            return None
        if report := self._reader.refusal(f"Stockade: {denial.describe()}"):
            report[0].headers.append((b"Stockade-Reason", denial.reason.encode()))
        return report

    def release(self) -> None:
        if self._reader is not None:
            self._quota.room += 1
