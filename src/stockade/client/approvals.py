"""The SDK's view of calls that wait for an answer."""

import builtins
import warnings
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

from stockade.client.api import Api, path
from stockade.client.waiting import BLOCKING, Waiter, finish


@dataclass(frozen=True, slots=True)
class _Question:
    """The fields that `Approval` and `AsyncApproval` share."""

    id: str
    sandbox: str
    sandbox_id: str
    owner: str
    host: str
    port: int
    method: str | None  # None, like `path`, in a question about a host.
    path: str | None
    rule: str
    layer: Literal["policy", "ceiling"]
    count: int  # Of the calls that wait.
    created: datetime
    expires: datetime
    summary: str  # One line, with what tells it from the other questions.
    request: dict[str, Any] | None = field(hash=False)  # Its query, headers and body, with secrets masked.
    _api: Api = field(repr=False, compare=False)

    @classmethod
    async def _waiting(cls, waiter: Waiter, sandbox: str | None, server: str | None, token: str | None) -> list[Self]:
        api = Api(lambda text: warnings.warn(text, stacklevel=2), server, token, waiter)
        found = []
        for view in await waiting(api, sandbox):
            view |= {"_api": api, **{name: datetime.fromisoformat(view[name]) for name in ("created", "expires")}}
            found.append(cls(*(view[each.name] for each in fields(cls))))
        return found


class Approval(_Question):
    """A call that an `ask` rule holds for an answer. Answering one that no longer waits raises NotFound."""

    @classmethod
    def list(
        cls, sandbox: str | None = None, *, server: str | None = None, token: str | None = None
    ) -> builtins.list[Self]:
        """The oldest first. `sandbox` is a name or an id."""
        return finish(cls._waiting(BLOCKING, sandbox, server, token))

    def allow(self, scope: Literal["once", "sandbox"] = "once") -> None:
        """Let the waiting calls pass; with `sandbox`, this sandbox's later ones too."""
        finish(answer(self._api, self.id, scope))

    def deny(self) -> None:
        finish(answer(self._api, self.id, "deny"))


class AsyncApproval(_Question):
    """Approval, for asyncio."""

    @classmethod
    async def list(
        cls, sandbox: str | None = None, *, server: str | None = None, token: str | None = None
    ) -> builtins.list[Self]:
        from stockade.client.event_loop import IN_LOOP

        return await cls._waiting(IN_LOOP, sandbox, server, token)

    async def allow(self, scope: Literal["once", "sandbox"] = "once") -> None:
        await answer(self._api, self.id, scope)

    async def deny(self) -> None:
        await answer(self._api, self.id, "deny")


async def waiting(api: Api, sandbox: str | None) -> list[dict[str, Any]]:
    views = await api.acall("GET", path("approvals"))
    return [each for each in views if sandbox in (None, each["sandbox"], each["sandbox_id"])]


async def answer(api: Api, approval_id: str, given: str) -> None:
    await api.acall("POST", path("approvals", approval_id), {"answer": given})
