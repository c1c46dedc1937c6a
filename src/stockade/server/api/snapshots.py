"""Routes for snapshots."""

from dataclasses import dataclass

from fastapi import APIRouter

from stockade.drivers.driver import Snapshot
from stockade.model.clock import format_time
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import SnapshotRequest
from stockade.server.sandboxes.inheritance import warnings_about_source
from stockade.server.sandboxes.snapshots import size_of

router = APIRouter(tags=["snapshots"])


@dataclass
class SnapshotView:
    """A snapshot. Its size includes what it shares with others."""

    name: str
    owner: str
    sandbox: str
    created: str
    image: str
    folders: list[str]
    size: int
    warnings: list[str]


def _view(snapshot: Snapshot, warnings: list[str]) -> SnapshotView:
    created, folders, size = format_time(snapshot.created), sorted(snapshot.layers), size_of([snapshot.layers])
    return SnapshotView(
        snapshot.name, snapshot.owner, snapshot.sandbox, created, snapshot.image, folders, size, warnings
    )


@router.post("/sandboxes/{name}/snapshots", status_code=201)
async def take_snapshot(platform: ThePlatform, caller: TheCaller, name: str, request: SnapshotRequest) -> SnapshotView:
    """Keeps the files of a running sandbox, which is paused meanwhile. The snapshot belongs to the sandbox's owner."""
    sandbox = platform.sandboxes.control(caller, name)
    snapshot = await platform.whole(platform.snapshots.take(caller, sandbox, request.name))
    return _view(snapshot, warnings_about_source(sandbox.stored))


@router.get("/snapshots")
async def list_snapshots(platform: ThePlatform, caller: TheCaller) -> list[SnapshotView]:
    return [_view(each, []) for each in platform.snapshots.visible(caller)]


@router.delete("/snapshots/{name}", status_code=204)
async def delete_snapshot(platform: ThePlatform, caller: TheCaller, name: str, owner: str | None = None) -> None:
    """Sandboxes and snapshots that were made from it keep their files."""
    await platform.whole(platform.snapshots.delete(caller, name, owner))
