"""Routes for images."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from stockade.drivers.driver import ListedImage
from stockade.model.clock import format_time
from stockade.model.errors import StockadeError, Unavailable
from stockade.server.api import errors
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import PullRequest

router = APIRouter(tags=["images"])


@dataclass
class ImageView:
    """An image that a user has pulled."""

    reference: str
    owner: str
    digest: str
    size: int
    pulled: str


def _view(image: ListedImage) -> ImageView:
    return ImageView(image.reference, image.owner, image.digest, image.size, format_time(image.pulled))


@router.get("/images")
async def list_images(platform: ThePlatform, caller: TheCaller, reference: str | None = None) -> list[ImageView]:
    """With `reference`: the caller's image of that name, if it needs no pull."""
    images = platform.images.visible(caller)
    if reference is not None:
        found = await platform.images.find(caller, reference)
        images = [each for each in images if found and (each.owner, each.reference) == (caller.user, found.reference)]
    return list(map(_view, images))


@router.post("/images", response_class=StreamingResponse)
async def pull_image(platform: ThePlatform, caller: TheCaller, request: PullRequest) -> StreamingResponse:
    """JSON lines: `{"progress": ...}`, and at the end `{"digest": ...}` or a failure. Closing cancels the pull."""
    caller.require_writer("pull an image")
    await platform.images.find(caller, request.reference)
    messages: asyncio.Queue[dict[str, str | None]] = asyncio.Queue()

    async def pull() -> None:
        last: dict[str, str | None] = {**errors.as_json(Unavailable("the pull failed; see the server's log"))}
        try:
            image = await platform.images.pull(caller, request, lambda text: messages.put_nowait({"progress": text}))
            last = {"reference": image.reference, "digest": image.digest}
        except (StockadeError, OSError) as error:
            last = {
                **errors.as_json(
                    error if isinstance(error, StockadeError) else Unavailable(f"the pull failed: {error}")
                )
            }
        finally:
            messages.put_nowait(last)

    async def lines() -> AsyncIterator[str]:
        pulling = asyncio.create_task(pull())
        try:
            while "progress" in (message := await messages.get()):
                yield json.dumps(message) + "\n"
            yield json.dumps(message) + "\n"
        finally:
            pulling.cancel()

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@router.delete("/images", status_code=204)
async def delete_image(platform: ThePlatform, caller: TheCaller, reference: str, owner: str | None = None) -> None:
    await platform.whole(platform.images.delete(caller, reference, owner))


@router.post("/images/prune")
async def prune_images(platform: ThePlatform, caller: TheCaller) -> list[ImageView]:
    """Deletes the images that no sandbox uses, and lists them."""
    return list(map(_view, await platform.whole(platform.images.prune(caller))))
