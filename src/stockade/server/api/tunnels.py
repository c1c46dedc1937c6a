"""Routes for tunnels."""

from dataclasses import dataclass

from fastapi import APIRouter

from stockade.model.clock import format_time
from stockade.model.text import TUNNEL_SUFFIX
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.callers import Caller, Role
from stockade.server.requests import TunnelRequest
from stockade.server.store.tunnels import StoredTunnel

router = APIRouter(tags=["tunnels"])


@dataclass
class TunnelView:
    """A tunnel, and the address under which sandboxes reach it."""

    name: str
    address: str
    service: str | None
    allow_credentials: bool
    created: str
    actor: str


def _view(caller: Caller, tunnel: StoredTunnel) -> TunnelView:
    address = f"{tunnel.name}{TUNNEL_SUFFIX}:{tunnel.service.rpartition(':')[2]}"
    service = None if caller.role is Role.USER else tunnel.service
    return TunnelView(
        tunnel.name, address, service, tunnel.takes_credentials, format_time(tunnel.created), tunnel.actor
    )


@router.get("/tunnels")
async def list_tunnels(platform: ThePlatform, caller: TheCaller) -> list[TunnelView]:
    return [_view(caller, each) for _, each in sorted(platform.tunnels.stored.items())]


@router.post("/tunnels", status_code=201)
async def add_tunnel(platform: ThePlatform, caller: TheCaller, request: TunnelRequest) -> TunnelView:
    return _view(
        caller,
        await platform.whole(platform.tunnels.add(caller, request.name, request.service, request.allow_credentials)),
    )


@router.delete("/tunnels/{name}", status_code=204)
async def delete_tunnel(platform: ThePlatform, caller: TheCaller, name: str) -> None:
    """Its open connections are cut when this answers."""
    await platform.whole(platform.tunnels.delete(caller, name))
