"""Sends a request about approvals or terminals to every replica, since each holds only those of its own sandboxes."""

import asyncio
import json
from collections.abc import Mapping, Sequence

import aiohttp
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from yarl import URL

from stockade.model import limits
from stockade.model.errors import InvalidInput, Unavailable

_ANSWER_BYTES = 1024


async def ask_each(
    session: aiohttp.ClientSession, urls: Sequence[URL], headers: Mapping[str, str], request: Request
) -> Response:
    """Joins their lists, or finds the one that knows the id. The first to refuse the caller has the last word."""
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > _ANSWER_BYTES:
            raise InvalidInput('the body is too long; send {"answer": "once"}, "sandbox" or "deny"')
    lists, unknown = [], None
    for url in urls:
        try:
            async with (
                asyncio.timeout(limits.WORKER_SECONDS + limits.GRANT_SECONDS),
                session.request(request.method, url, headers=headers, data=body or None) as reply,
            ):
                response = Response(await reply.read(), reply.status, media_type="application/json")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            continue  # It has ended, and its questions with it.
        except TimeoutError:
            raise Unavailable("one of the servers does not answer; try again") from None
        if request.method == "GET" and reply.status == 200:
            lists.append(json.loads(bytes(response.body)))
        elif reply.status == 404:
            unknown = response
        else:
            return response
    if lists:
        return JSONResponse(sorted((each for found in lists for each in found), key=lambda each: each["created"]))
    if unknown is None:
        raise Unavailable("no server can be reached; try again")
    return unknown
