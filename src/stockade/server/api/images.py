"""Routes for images."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from stockade.drivers.driver import ListedImage
from stockade.model import limits
from stockade.model.clock import format_time
from stockade.model.errors import StockadeError, Unavailable
from stockade.model.spec import Image
from stockade.server.api import errors
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import BuildRequest, CreateRequest, PullRequest

log = logging.getLogger(__name__)
router = APIRouter(tags=["images"])

_Messages = asyncio.Queue[dict[str, Any]]


@dataclass
class ImageView:
    """An image that a user has pulled or built."""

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
    messages = _Messages()
    pulling = partial(platform.images.pull, caller, request, lambda text: messages.put_nowait({"progress": text}))
    return _streamed("pull", pulling, messages)


@router.post("/images/build", response_class=StreamingResponse)
async def build_image(platform: ThePlatform, caller: TheCaller, request: BuildRequest) -> StreamingResponse:
    """JSON lines as for a pull, and also `{"output": ...}` and `{"warning": ...}`. Closing cancels the build."""
    caller.require_writer("build an image")
    messages = _Messages(limits.BUILD_MESSAGES)
    return _streamed("build", partial(platform.builds.build, caller, request, messages.put), messages)


@router.post("/images/setup", response_class=StreamingResponse)
async def set_up_image(platform: ThePlatform, caller: TheCaller, request: CreateRequest) -> StreamingResponse:
    """Runs the `setup` of a sandbox ahead of its creation, unless that was done before. Answers as a build does."""
    caller.require_writer("build an image")
    messages = _Messages(limits.BUILD_MESSAGES)
    return _streamed("setup", partial(platform.builds.set_up, caller, request, messages.put), messages)


def _streamed(what: str, work: Callable[[], Awaitable[Image]], messages: _Messages) -> StreamingResponse:
    """The messages that `work` puts, and then its result or failure."""

    async def run() -> None:
        last: dict[str, Any]
        try:
            image = await work()
            last = {"reference": image.reference, "digest": image.digest}
        except StockadeError as error:
            last = {**errors.as_json(error)}
        except OSError as error:
            last = {**errors.as_json(Unavailable(f"the {what} failed: {error}"))}
        except Exception:
            log.exception("a %s failed", what)
            last = {**errors.as_json(Unavailable(f"the {what} failed; see the server's log"))}
        await messages.put(last)

    async def lines() -> AsyncIterator[str]:
        running = asyncio.create_task(run())
        try:
            while not (message := await messages.get()).keys() & {"digest", "code"}:
                yield json.dumps(message) + "\n"
            yield json.dumps(message) + "\n"
        finally:
            running.cancel()

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@router.delete("/images", status_code=204)
async def delete_image(platform: ThePlatform, caller: TheCaller, reference: str, owner: str | None = None) -> None:
    await platform.whole(platform.images.delete(caller, reference, owner))


@router.post("/images/prune")
async def prune_images(platform: ThePlatform, caller: TheCaller) -> list[ImageView]:
    """Deletes the images that no sandbox uses, and lists them."""
    return list(map(_view, await platform.whole(platform.images.prune(caller))))
