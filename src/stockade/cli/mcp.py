"""`stockade mcp`: creates a sandbox, and serves it as MCP tools on standard input and output."""

import signal
import warnings

from stockade.cli import running
from stockade.cli.output import say
from stockade.cli.parsing import Arguments, Commands, command
from stockade.client.api import Api
from stockade.integrations.extras import MissingExtra
from stockade.model.errors import Unavailable


def register(parent: Commands) -> None:
    summary = "serve a new sandbox to a model, as MCP tools on standard input and output"
    running.sandbox_options(command(parent, "mcp", serve, summary))


def serve(_: Api, arguments: Arguments) -> None:
    from stockade.client.sandbox import Sandbox

    options = running.given_options(arguments)
    try:
        from stockade.integrations import mcp
    except MissingExtra as error:
        raise Unavailable(str(error)) from None
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {str(message).removeprefix('stockade: ')}")
    # Else MCP's reader would first wait for a line. The server deletes the sandbox of a client that dies.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with Sandbox.create(**options) as box:
        say(f"serving the sandbox {box.name} on standard input and output")
        for port in box.info()["ports"]:
            say(f"port {port['port']} is at {port['url']}")
        mcp.serve(box)
