"""Routes for the calls that wait for a person's answer."""

from dataclasses import dataclass, fields
from typing import Literal

from fastapi import APIRouter

from stockade.model.clock import format_time
from stockade.policy.calls import Answer, RequestSummary
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import Body
from stockade.server.sandboxes.approvals import Approval

router = APIRouter(tags=["approvals"])


@dataclass
class RequestView:
    """The waiting request, cut short and with its secrets masked."""

    method: str
    path: str
    query: str | None
    headers: str
    body: str | None
    body_size: int
    is_whole: bool

    @classmethod
    def of(cls, request: RequestSummary) -> "RequestView":
        return cls(*(getattr(request, each.name) for each in fields(cls)))


@dataclass
class ApprovalView:
    """A call that waits for approval."""

    id: str
    sandbox: str
    sandbox_id: str
    owner: str
    host: str
    port: int | None
    method: str | None
    path: str | None
    operation: str | None  # Of GraphQL or MCP, if the question is about one.
    rule: str
    layer: Literal["policy", "ceiling"]
    count: int
    created: str
    expires: str
    summary: str
    request: RequestView | None

    @classmethod
    def of(cls, approval: Approval, summary: str) -> "ApprovalView":
        stored, question, call = approval.sandbox.stored, approval.question, approval.question.call
        return cls(
            approval.id,
            stored.name,
            stored.id,
            stored.owner,
            call.host,
            call.port,
            call.method,
            call.path,
            call.operation,
            question.rule,
            "ceiling" if question.by_ceiling else "policy",
            approval.count,
            format_time(approval.created),
            format_time(approval.expires),
            summary,
            RequestView.of(approval.request) if approval.request else None,
        )


class AnswerRequest(Body):
    """An approver's answer."""

    answer: Literal["once", "sandbox", "deny"]


@router.get("/approvals")
async def list_approvals(platform: ThePlatform, caller: TheCaller) -> list[ApprovalView]:
    """The oldest first. A question about a host has no `method` and no `path`."""
    return [ApprovalView.of(each, platform.approvals.describe(each)) for each in platform.approvals.visible(caller)]


@router.post("/approvals/{id}", status_code=204)
async def answer_approval(platform: ThePlatform, caller: TheCaller, id: str, request: AnswerRequest) -> None:
    """`once` lets the waiting calls pass. After `sandbox`, so do all with that host, method, path and operation."""
    await platform.whole(platform.approvals.answer(caller, id, Answer(request.answer)))
