"""What the console's page of credentials lists, and which of those a record's names stand for. It reads no value."""

from dataclasses import dataclass
from typing import Any

from stockade.model.clock import format_time
from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.store.timeline import Use


@dataclass
class Listed:
    """A stored credential, or one sandbox's `--secret`."""

    key: str  # Its uses have the same.
    name: str
    owner: str
    hosts: tuple[str, ...]
    source: str
    sandbox: str | None
    shared_with: tuple[str, ...]


async def listed(platform: Platform, caller: Caller) -> list[Listed]:
    found = [
        Listed(
            _key("stored", each.owner, each.name),
            each.name,
            each.owner,
            each.hosts,
            each.source,
            None,
            each.shared_with,
        )
        for each in platform.credentials.visible(caller)
    ]
    for stored in (each.stored for each in await platform.sandboxes.visible(caller, {})):
        found += [
            Listed(_key("secret", stored.id, name), name, stored.owner, hosts, "secret", stored.name, ())
            for name, hosts in stored.secret_hosts.items()
        ]
    return found


async def last_uses(platform: Platform, caller: Caller, uses: list[Use]) -> list[dict[str, Any]]:
    """`uses` has the latest first. A record has only the name, so it is resolved as a grant would resolve it now."""
    visible = await platform.sandboxes.visible(caller, {}) if uses else []
    secrets = {(each.stored.id, name) for each in visible for name in each.stored.secret_hosts}

    def key_of(use: Use, name: str) -> str:
        if (use.sandbox_id, name) in secrets:
            return _key("secret", use.sandbox_id, name)
        held = platform.credentials.usable(use.owner, name)
        return _key("stored", held.stored.owner, name) if held else _key("gone", use.owner, name)

    found: dict[str, dict[str, Any]] = {}
    for use in uses:
        for name in use.credentials:
            where = {"owner": use.owner, "sandbox": use.sandbox, "host": use.host, "time": format_time(use.time)}
            found.setdefault(key := key_of(use, name), {"key": key, "name": name, **where})
    return list(found.values())


def _key(kind: str, holder: str, name: str) -> str:
    return f"{kind}/{holder}/{name}"
