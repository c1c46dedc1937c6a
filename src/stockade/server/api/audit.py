"""Routes for the audit trail."""

import asyncio
import itertools
import json
import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from stockade.model import clock, limits
from stockade.model.errors import InvalidInput
from stockade.server.api.context import Labels, TheCaller, ThePlatform
from stockade.server.callers import BeyondRole, Role
from stockade.store.chain import Checked
from stockade.store.records import Filter, Record

router = APIRouter(tags=["audit"])

_ALWAYS = ("sandbox", "sandbox_id", "owner", "policy")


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
    wanted = Filter(sandbox, sandbox_id, owner, times[0], times[1], denied, labels)
    problem = await platform.trail.catch_up()

    def page() -> str:
        records = platform.store.records.page(wanted, after, limit, latest)
        shown = itertools.takewhile(_is_settled, records) if settled else records
        return json.dumps({"records": list(map(_public, shown)), "problem": problem}, default=repr)

    return Response(await asyncio.to_thread(page), media_type="application/json")


@router.get("/audit/verify")
async def verify_audit(platform: ThePlatform, caller: TheCaller, head: str | None = None) -> Checked:
    caller.require_overseer("verify the whole trail")
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", head := head.strip()):
        raise InvalidInput("--head takes the 64 hexadecimal digits that an earlier `stockade audit verify` printed")
    return await platform.trail.verify(None if head is None else bytes.fromhex(head))


def _is_settled(record: Record) -> bool:
    waiting = record["kind"] == "http" and record["verdict"] == "allow" and record["status"] is None
    return not waiting or clock.now() - record["time"] > limits.STATUS_WAIT_SECONDS * clock.SECOND


def _public(record: Record) -> dict[str, Any]:
    shown = {name: value for name, value in record.items() if value is not None or name in _ALWAYS}
    if isinstance(record["time"], int) and 0 <= record["time"] < 2**57:  # Else it was edited: show it as it is.
        shown["time"] = clock.format_time(record["time"])
    if record["credentials"]:
        shown["credentials"] = str(record["credentials"]).split(",")
    return shown
