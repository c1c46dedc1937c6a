"""Routes for the calls that wait for a person's answer."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter

from stockade.model.clock import format_time
from stockade.policy.calls import Answer
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.approvals import Approval
from stockade.server.requests import Body

router = APIRouter(tags=["approvals"])


@dataclass
class ApprovalView:
    id: str
    sandbox: str
    sandbox_id: str
    owner: str
    host: str
    port: int | None
    method: str | None
    path: str | None
    rule: str
    layer: Literal["policy", "ceiling"]
    count: int
    created: str
    expires: str

    @classmethod
    def of(cls, approval: Approval) -> "ApprovalView":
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
            question.rule,
            "ceiling" if question.by_ceiling else "policy",
            approval.count,
            format_time(approval.created),
            format_time(approval.expires),
        )


class AnswerRequest(Body):
    answer: Literal["once", "sandbox", "deny"]


@router.get("/approvals")
async def list_approvals(platform: ThePlatform, caller: TheCaller) -> list[ApprovalView]:
    """The oldest first. A question about a host has no `method` and no `path`."""
    return list(map(ApprovalView.of, platform.approvals.visible(caller)))


@router.post("/approvals/{id}", status_code=204)
async def answer_approval(platform: ThePlatform, caller: TheCaller, id: str, request: AnswerRequest) -> None:
    """`once` lets the waiting calls pass. After `sandbox`, this sandbox is not asked the same again."""
    await platform.whole(platform.approvals.answer(caller, id, Answer(request.answer)))
