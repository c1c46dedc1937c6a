"""Routes for files and folders. A relative path starts at the sandbox's working folder."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from stockade.model.errors import StockadeError
from stockade.model.spec import COPY_FAILED, MARKED_DOWNLOAD
from stockade.server.api.context import TheCaller, ThePlatform

router = APIRouter(tags=["files"])

EndMark = Annotated[str | None, Query(max_length=64, description="Text to append to a download that is whole")]


@router.get("/sandboxes/{name}/path")
async def look_at_path(platform: ThePlatform, caller: TheCaller, name: str, path: str) -> dict[str, str]:
    """`kind` is `file`, `folder` or `missing`."""
    said = await _finish(platform.files.transfer(caller, platform.sandboxes.control(caller, name), "look", path))
    return {"kind": said.decode(errors="replace").strip()}


@router.get("/sandboxes/{name}/file", response_class=Response)
async def read_file(
    platform: ThePlatform, caller: TheCaller, name: str, path: str, end_mark: EndMark = None
) -> Response:
    pieces = platform.files.transfer(caller, platform.sandboxes.control(caller, name), "read", path)
    return _Download(await anext(pieces, b""), pieces, end_mark)


@router.get("/sandboxes/{name}/archive", response_class=Response)
async def read_archive(
    platform: ThePlatform, caller: TheCaller, name: str, path: str, end_mark: EndMark = None
) -> Response:
    """A file or a folder as a tar archive. The sandbox makes it, so unpack it with care."""
    pieces = platform.files.transfer(caller, platform.sandboxes.control(caller, name), "pack", path)
    return _Download(await anext(pieces, b""), pieces, end_mark)


@router.put("/sandboxes/{name}/file", status_code=204)
async def write_file(platform: ThePlatform, caller: TheCaller, name: str, path: str, request: Request) -> None:
    """The body becomes the file. Missing folders are made."""
    await _finish(
        platform.files.transfer(caller, platform.sandboxes.control(caller, name), "write", path, _body(request))
    )


@router.put("/sandboxes/{name}/archive", status_code=204)
async def write_archive(platform: ThePlatform, caller: TheCaller, name: str, path: str, request: Request) -> None:
    """The body, a tar archive, is unpacked in the folder `path`."""
    await _finish(
        platform.files.transfer(caller, platform.sandboxes.control(caller, name), "unpack", path, _body(request))
    )


@router.put("/sandboxes/{name}/modes", status_code=204)
async def set_modes(platform: ThePlatform, caller: TheCaller, name: str, path: str, request: Request) -> None:
    """The body holds pairs of an octal mode and a name in the folder `path`, with a NUL after each of the two."""
    await _finish(
        platform.files.transfer(caller, platform.sandboxes.control(caller, name), "chmod", path, _body(request))
    )


async def _body(request: Request) -> AsyncIterator[bytes]:
    try:
        async for piece in request.stream():
            yield piece
    except ClientDisconnect:
        raise ConnectionResetError from None


async def _finish(pieces: AsyncGenerator[bytes]) -> bytes:
    """The first few bytes of the output."""
    kept = b""
    async for piece in pieces:
        kept = (kept + piece)[:16]
    return kept


class _Download(Response):
    """Streams a file or an archive. If the copy fails midway, the body ends with the cause, and is left unfinished."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes], end_mark: str | None) -> None:
        super().__init__()
        self._first, self._rest = first, rest
        self._end_mark = (end_mark or "").encode()
        self._type = MARKED_DOWNLOAD if end_mark else "application/octet-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def more(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": True})

        request = Request(scope, receive)
        async with contextlib.aclosing(self._rest):
            await send(
                {
                    "type": "http.response.start",
                    "status": 200,
                    "headers": [(b"content-type", self._type.encode())],
                }
            )
            await more(self._first)
            try:
                async for piece in self._rest:
                    await more(piece)
                    if await request.is_disconnected():
                        return
            except StockadeError as error:
                return await more(COPY_FAILED + str(error).encode(errors="backslashreplace"))
        await send({"type": "http.response.body", "body": self._end_mark})
