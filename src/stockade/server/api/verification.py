"""The route of `stockade verify`."""

from fastapi import APIRouter

from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.verification.rows import Row
from stockade.server.verification.run import verify

router = APIRouter(tags=["server"])


@router.post("/verification")
async def verify_install(
    platform: ThePlatform, caller: TheCaller, image: str | None = None, runtime: str | None = None
) -> list[Row]:
    """Tries each guarantee from inside throw-away sandboxes. Takes some seconds."""
    return await platform.whole(verify(platform, caller, image, runtime))
