"""Routes for stored credentials. None returns a value."""

from dataclasses import dataclass

from fastapi import APIRouter

from stockade.model.clock import format_time
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.credentials.provisioning import unscrubbed
from stockade.server.requests import CredentialRequest
from stockade.server.store.credentials import StoredCredential

router = APIRouter(tags=["credentials"])


@dataclass
class CredentialView:
    """A stored credential's settings, without its value."""

    name: str
    owner: str
    env: str | None
    hosts: tuple[str, ...]
    headers: tuple[str, ...]
    query: tuple[str, ...]
    shared_with: tuple[str, ...]
    updated: str
    source: str
    file: str | None
    warnings: list[str]


def _view(stored: StoredCredential, warnings: list[str] | None = None) -> CredentialView:
    return CredentialView(
        stored.name,
        stored.owner,
        stored.env,
        stored.hosts,
        stored.headers,
        stored.query,
        stored.shared_with,
        format_time(stored.updated),
        stored.source,
        stored.login_file.path if stored.login_file else None,
        warnings or [],
    )


@router.get("/credentials")
async def list_credentials(platform: ThePlatform, caller: TheCaller) -> list[CredentialView]:
    return list(map(_view, platform.credentials.visible(caller)))


@router.put("/credentials/{name}")
async def set_credential(
    platform: ThePlatform, caller: TheCaller, name: str, request: CredentialRequest
) -> CredentialView:
    """Replaces the credential whole. In force in running sandboxes when this answers."""
    held = await platform.whole(platform.credentials.set(caller, name, request))
    return _view(held.stored, unscrubbed(name, held.value))


@router.delete("/credentials/{name}", status_code=204)
async def delete_credential(platform: ThePlatform, caller: TheCaller, name: str, owner: str | None = None) -> None:
    await platform.whole(platform.credentials.delete(caller, name, owner))
