"""Tools for one sandbox, over the Model Context Protocol. None of them can change what the sandbox may do."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from stockade.client.async_sandbox import AsyncSandbox
from stockade.client.sandbox import Sandbox, as_async
from stockade.integrations import shell
from stockade.integrations.extras import needs_extra
from stockade.model import limits
from stockade.model.errors import FileTooLarge, StockadeError
from stockade.model.version import version

with needs_extra("mcp"):
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import CallToolResult, TextContent, ToolAnnotations

_INSTRUCTIONS = (
    "These tools work in one Linux sandbox, as a user without root. Files last until the session ends. "
    "You can write in /workspace, /home/sandbox and /tmp. A policy that you cannot change judges each network call. "
    "Credentials in the environment are placeholders: send them as usual, and the real ones are put in on the way out."
)

Path = Annotated[str, Field(description="Absolute, or relative to the working folder")]


def serve(box: Sandbox) -> None:
    """On standard input and output, until the client leaves."""
    tools = _Tools(as_async(box))
    server = MCPServer("stockade", instructions=_INSTRUCTIONS, version=version(), log_level="WARNING")
    server.add_tool(tools.run_command, annotations=ToolAnnotations(open_world_hint=True))
    server.add_tool(tools.read_file, annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
    server.add_tool(tools.write_file, annotations=ToolAnnotations(idempotent_hint=True, open_world_hint=False))
    server.run()


class _Tools:
    """The MCP tools. Their docstrings are the descriptions that the model reads."""

    def __init__(self, box: AsyncSandbox) -> None:
        self._box = box

    async def run_command(
        self,
        command: Annotated[str, Field(description="A script for bash, or for sh if the sandbox has no bash")],
        timeout: Annotated[int, Field(ge=1, le=limits.MCP_SECONDS, description="Seconds")] = limits.TOOL_SECONDS,
    ) -> CallToolResult:
        """Run a shell command in the sandbox. Each starts afresh in the working folder, with no input.

        Returns the exit status with any network calls that were denied, and then the output and errors.
        Long output loses its middle. For a process that is to stay, redirect its output and end the line with &.
        """
        with _told_to_the_model():
            report = await shell.run_async(self._box, command, timeout, limits.MCP_TEXT)
        account = "\n".join([f"Exit status {report.exit_code}.", *report.notes])
        return _answer(account, report.output, failed=report.exit_code != 0)

    async def read_file(
        self, path: Path, offset: Annotated[int, Field(ge=0, description="Characters to skip")] = 0
    ) -> CallToolResult:
        """Read a UTF-8 text file of the sandbox. Returns which part of it follows, and then that part."""
        with _told_to_the_model():
            try:
                text = (await self._box.read_file(path, limits.MCP_FILE_BYTES)).decode()
            except FileTooLarge:
                raise ToolError(f"it is over {limits.MCP_FILE_BYTES} bytes; use run_command with grep or sed") from None
            except UnicodeDecodeError:
                raise ToolError("it is not UTF-8 text; use run_command with od, iconv or base64") from None
        if offset > len(text):
            raise ToolError(f"the file has only {len(text)} characters; give a smaller offset")
        end = min(offset + limits.MCP_TEXT, len(text))
        more = f" For more, call again with offset {end}." if end < len(text) else ""
        return _answer(f"Characters {offset} to {end} of {len(text)}.{more}", text[offset:end])

    async def write_file(self, path: Path, content: str) -> CallToolResult:
        """Create or replace a text file in the sandbox. Missing folders are made."""
        with _told_to_the_model():
            await self._box.write_file(path, content)
        return _answer(f"Wrote {len(content)} characters.")


def _answer(account: str, from_the_sandbox: str = "", failed: bool = False) -> CallToolResult:
    """Stockade's words have a block of their own, so that no output can pass for them."""
    blocks = [TextContent(type="text", text=each) for each in (account, from_the_sandbox) if each]
    return CallToolResult(content=blocks, is_error=failed)


@contextlib.contextmanager
def _told_to_the_model() -> Iterator[None]:
    try:
        yield
    except StockadeError as error:
        raise ToolError(str(error)[: limits.MCP_TEXT]) from None
