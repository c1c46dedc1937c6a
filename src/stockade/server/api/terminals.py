"""The route that lists lasting commands, for `stockade attach`. Its WebSocket is in `execution.py`."""

from fastapi import APIRouter

from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.sandboxes.terminals import TerminalView

router = APIRouter(tags=["sandboxes"])


@router.get("/terminals")
async def list_terminals(platform: ThePlatform, caller: TheCaller, own: bool = False) -> list[TerminalView]:
    """The lasting commands that run, and the latest that have ended. `own` leaves out other users'."""
    return [each for each in platform.terminals.visible(caller) if not own or each.owner == caller.user]
