"""Routes that list and take back what people have allowed a sandbox beyond its rules."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter

from stockade.model.errors import NotFound
from stockade.model.text import quoted
from stockade.policy.calls import Call, Question
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.registry import Sandbox
from stockade.server.sandboxes.exceptions import by_id

router = APIRouter(tags=["exceptions"])


@dataclass
class ExceptionView:
    """An exception, or a lasting approval."""

    id: str
    sandbox: str
    sandbox_id: str
    owner: str
    kind: Literal["exception", "approval"]
    call: str
    host: str
    port: int | None
    method: str | None
    path: str | None
    operation: str | None  # Of GraphQL or MCP, if a lasting approval is for one.
    layer: Literal["policy", "ceiling"]
    rule: str | None  # That asked.

    @classmethod
    def all_of(cls, sandbox: Sandbox) -> list["ExceptionView"]:
        return [cls._of(sandbox, *each) for each in by_id(sandbox).items()]

    @classmethod
    def _of(cls, sandbox: Sandbox, exception_id: str, given: Call | Question) -> "ExceptionView":
        stored = sandbox.stored
        question, call = (given, given.call) if isinstance(given, Question) else (None, given)
        return cls(
            exception_id,
            stored.name,
            stored.id,
            stored.owner,
            "approval" if question else "exception",
            str(call),
            call.host,
            call.port,
            call.method,
            call.path,
            call.operation,
            "ceiling" if question and question.by_ceiling else "policy",
            question.rule if question else None,
        )


@router.get("/exceptions")
async def list_exceptions(platform: ThePlatform, caller: TheCaller, sandbox: str | None = None) -> list[ExceptionView]:
    """With the lasting approvals. `sandbox` is a name or an id."""
    visible = await platform.sandboxes.visible(caller, {})
    found = [each for each in visible if sandbox in (None, each.stored.name, each.stored.id)]
    if sandbox is not None and not found:
        raise NotFound(f"there is no sandbox {quoted(sandbox)}; `stockade sandbox list` shows them")
    return [view for each in found for view in ExceptionView.all_of(each)]


@router.delete("/sandboxes/{name}/exceptions/{id}", status_code=204)
async def revoke_exception(platform: ThePlatform, caller: TheCaller, name: str, id: str) -> None:
    """Or a lasting approval. When this answers, the connections that needed it have been cut."""
    await platform.whole(platform.exceptions.revoke(caller, platform.sandboxes.control(caller, name), id))
