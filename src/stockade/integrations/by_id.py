"""Finds the sandbox that a framework's saved state names, for Pydantic AI and the OpenAI Agents SDK."""

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.keywords import CreateOptions
from stockade.model.errors import InvalidInput, NotFound


async def find(sandbox_id: str, options: CreateOptions) -> AsyncSandbox | None:
    """Never by name: saved state may have been through a user's hands, and a name can be guessed."""
    try:
        box = await AsyncSandbox.get(sandbox_id, server=options.get("server"), token=options.get("token"))
    except (NotFound, InvalidInput):
        return None
    return box if box.id == sandbox_id else None
