"""Reads the audit trail from the API a page at a time, for `stockade audit` and the SDK."""

import time
from collections.abc import Iterator
from typing import Any

from stockade.client.api import Api, Query, path
from stockade.model import limits
from stockade.model.errors import Unavailable

Record = dict[str, Any]


async def records(api: Api, filters: dict[str, Query]) -> list[Record]:
    """All that match, for the SDK."""
    found: list[Record] = []
    while True:
        query: dict[str, Any] = {**filters, "after": found[-1]["seq"] if found else 0}
        page = await api.acall("GET", path("audit"), **query)
        found += page["records"]
        if len(page["records"]) < limits.AUDIT_PAGE:
            if page["problem"]:
                api.warn(page["problem"])
            return found


def pages(
    api: Api, filters: dict[str, Query], latest: int | None = None, follow: bool = False
) -> Iterator[list[Record]]:
    """From the trail's start, or from its `latest` records."""
    after, problem, is_first = 0, None, True
    while True:
        query = {**filters, "after": after, "limit": latest, "latest": latest is not None, "settled": follow}
        try:
            page = api.call("GET", path("audit"), start=is_first, **query)
        except Unavailable as error:  # A follower waits for a stopped server, and does not undo the stop.
            if is_first or not follow:
                raise
            page = {"records": [], "problem": str(error)}
        is_first = False
        if page["problem"] not in (None, problem):
            api.warn(page["problem"])
        records, problem = page["records"], page["problem"]
        if records:
            yield records
            after, latest = records[-1]["seq"], None
        if len(records) < limits.AUDIT_PAGE:
            if not follow:
                return
            time.sleep(limits.DRAIN_SECONDS)
