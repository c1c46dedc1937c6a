"""Routes for the audit trail."""

import asyncio
import itertools
import json
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from stockade.audit.signed_file import Checked, parse_head
from stockade.model import clock, limits
from stockade.server.api.context import Labels, TheCaller, ThePlatform
from stockade.server.callers import BeyondRole, Role
from stockade.server.store.records import Filter, is_settled, public

router = APIRouter(tags=["audit"])


@dataclass(frozen=True, slots=True)
class FormerAuditKey:
    """The public key of the exports that were made before a rotation."""

    key: str
    until: str


@dataclass(frozen=True, slots=True)
class AuditKey:
    """The public key that checks an exported trail."""

    key: str
    former: list[FormerAuditKey]  # The newest first.


@router.get("/audit", response_class=Response)
async def read_audit(
    platform: ThePlatform,
    caller: TheCaller,
    labels: Labels,
    sandbox: str | None = None,
    sandbox_id: str | None = None,
    owner: str | None = None,
    since: str | None = None,
    until: str | None = None,
    denied: bool = False,
    credential: Annotated[str | None, Query(pattern=r"^[^\x00]*$", description="Only requests that got it")] = None,
    after: Annotated[int, Query(ge=0, lt=2**63, description="Only records with a greater `seq`")] = 0,
    limit: Annotated[int, Query(ge=1, le=limits.AUDIT_PAGE)] = limits.AUDIT_PAGE,
    latest: Annotated[bool, Query(description="The last `limit` records, not the first")] = False,
    settled: Annotated[bool, Query(description="Stop before a new request that has no status yet")] = False,
) -> Response:
    """`{"records": [...], "problem": null}`. `problem` says why the latest records are missing, if they are."""
    if caller.role is Role.USER:
        if owner not in (None, caller.user):
            raise BeyondRole("a user reads only their own records; leave --owner out")
        owner = caller.user
    times = [
        None if text is None else clock.parse_time(text, option)
        for text, option in ((since, "--since"), (until, "--until"))
    ]
    wanted = Filter(sandbox, sandbox_id, owner, times[0], times[1], denied, labels, credential)
    problem = await platform.trail.catch_up()

    def page() -> str:
        records = platform.store.records.page(wanted, after, limit, latest)
        shown = itertools.takewhile(is_settled, records) if settled else records
        return json.dumps({"records": list(map(public, shown)), "problem": problem}, default=repr)

    return Response(await asyncio.to_thread(page), media_type="application/json")


@router.get("/audit/verify")
async def verify_audit(platform: ThePlatform, caller: TheCaller, head: str | None = None) -> Checked:
    caller.require_overseer("verify the whole trail")
    return await platform.trail.verify(None if head is None else parse_head(head))


@router.get("/audit/key")
async def get_audit_key(platform: ThePlatform, _: TheCaller) -> AuditKey:
    """The Ed25519 public key that checks an exported trail."""
    keys = await asyncio.to_thread(platform.store.keys)
    former = [FormerAuditKey(each.public_key, clock.format_time(each.until)) for each in reversed(keys.former)]
    return AuditKey(keys.public_key, former)


@router.get("/audit/export", response_class=StreamingResponse)
async def export_audit(platform: ThePlatform, caller: TheCaller) -> StreamingResponse:
    """The trail with signed checkpoints, one JSON object a line. After a failure the last is `{"problem": ...}`."""
    caller.require_overseer("export the whole trail")
    missing = await platform.trail.catch_up()
    headers = {"Stockade-Warning": json.dumps(missing)} if missing else {}
    return StreamingResponse(platform.store.signed_export.pieces(), headers=headers, media_type="application/x-ndjson")
