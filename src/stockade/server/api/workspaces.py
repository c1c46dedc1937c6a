"""Routes for workspaces: what is held, applying and discarding it, undo, and the log."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query

from stockade.model.clock import format_time
from stockade.model.errors import InvalidInput
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.requests import WorkspaceRequest

router = APIRouter(tags=["workspaces"])

ChangeKind = Literal["added", "modified", "deleted"]


@dataclass
class HeldChange:
    """A change of a sandbox's that waits for the user. Its texts are printable. `digest` comes with its patch."""

    path: str
    change: ChangeKind
    reason: str
    patch: str | None = None
    digest: str | None = None


@dataclass
class HeldView:
    folder: str
    sandbox: str
    id: str
    changes: list[HeldChange]


@dataclass
class KeptPath:
    """A path that stays as it is."""

    path: str
    reason: str


@dataclass
class WorkspaceResult:
    folder: str
    sandbox: str
    id: str
    done: list[str]
    kept: list[KeptPath]
    undone: bool


@dataclass
class WrittenChange:
    path: str
    change: ChangeKind


@dataclass
class RunView:
    """One sandbox's time on a folder. `changes` has the first 1,000 of the `changed` paths."""

    folder: str
    sandbox: str
    id: str
    started: str
    changed: int
    changes: list[WrittenChange]
    held: int
    undone: bool


@router.get("/workspaces")
async def list_workspace_folders(platform: ThePlatform, caller: TheCaller) -> list[str]:
    """The folders that sandboxes have worked on, the latest first."""
    return await platform.workspaces.folders(caller)


@router.get("/workspaces/log")
async def list_runs(
    platform: ThePlatform, caller: TheCaller, folder: str | None = None, sandbox: str | None = None
) -> list[RunView]:
    """The runs on the workspace in which `folder` lies, or on that of a sandbox, the latest first."""
    answer = await platform.workspaces.command(caller, "log", folder, sandbox, [])
    return [
        RunView(**{**each, "folder": answer["folder"], "started": format_time(each["started"])})
        for each in answer["runs"]
    ]


@router.get("/workspaces/held", response_model=HeldView)
async def list_held(
    platform: ThePlatform,
    caller: TheCaller,
    folder: str | None = None,
    sandbox: str | None = None,
    path: Annotated[list[str] | None, Query()] = None,
    patches: bool = True,
) -> Any:
    """Of a sandbox; by default the folder's latest. A change that is altered after this is not applied unseen."""
    # A look in the console must not pass for the diff that the user has read in their terminal.
    return await platform.workspaces.command(
        caller, "diff", folder, sandbox, path or [], patches, is_remembered=not caller.in_console
    )


@router.post("/workspaces/{action}", response_model=WorkspaceResult)
async def change_workspace(
    platform: ThePlatform, caller: TheCaller, action: Literal["apply", "discard", "undo"], request: WorkspaceRequest
) -> Any:
    """Writes held changes to the host, drops them, or takes back all that was written."""
    caller.require_admin("work on a host folder")
    if caller.in_console and (request.undone if action == "undo" else request.digests) is None:
        raise InvalidInput("the console acts only on what it has shown; give `digests`, or `undone` for an undo")
    return await platform.whole(
        platform.workspaces.command(
            caller,
            action,
            request.folder,
            request.sandbox,
            request.paths,
            digests=request.digests,
            undone=request.undone,
        )
    )
