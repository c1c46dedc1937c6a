"""Routes for the host side of a workspace that lies on a client's machine."""

from fastapi import APIRouter

from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import WorkspaceReport
from stockade.server.sandboxes.client_workspaces import Attachment

router = APIRouter(tags=["workspaces"])


@router.get("/sandboxes/{name}/workspace")
async def get_attachment(platform: ThePlatform, caller: TheCaller, name: str) -> Attachment:
    """For the client that has the sandbox's workspace."""
    return platform.client_workspaces.describe(platform.sandboxes.control(caller, name))


@router.post("/sandboxes/{name}/workspace/filled", status_code=204)
async def note_filled(platform: ThePlatform, caller: TheCaller, name: str) -> None:
    """The client has sent its files, so the background command starts."""
    await platform.whole(platform.client_workspaces.launch(platform.sandboxes.control(caller, name)))


@router.post("/sandboxes/{name}/workspace/end-processes", status_code=204)
async def end_processes(platform: ThePlatform, caller: TheCaller, name: str, gently: bool = False) -> None:
    """Before the client fetches the last changes. `gently` gives them 5 seconds."""
    await platform.whole(
        platform.client_workspaces.end_processes(caller, platform.sandboxes.control(caller, name), gently)
    )


@router.post("/workspace-reports", status_code=204)
async def report_changes(platform: ThePlatform, caller: TheCaller, request: WorkspaceReport) -> None:
    """Records what a client has written back, held, applied, discarded or undone."""
    platform.client_workspaces.record(caller, request)
