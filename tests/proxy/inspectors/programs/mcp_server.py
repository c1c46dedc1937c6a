"""Usage: ADDRESS PORT CERT KEY LOG. MCP's own server, which answers with events on PORT and with JSON on the next."""

import asyncio
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

address, port, cert, key, log = sys.argv[1:]


def tool_named(name):
    def tool(text: str) -> str:
        with open(log, "a") as file:
            print(name, file=file)
        return f"{name} got {text}"

    return tool


async def serve(port, json_response):
    server = MCPServer("mock", log_level="ERROR")
    for name in ("search_issues", "delete_repo", "create_issue", "unlisted"):
        server.tool(name)(tool_named(name))
    app = server.streamable_http_app(json_response=json_response, host=address)
    config = uvicorn.Config(
        app, address, port, ssl_certfile=cert, ssl_keyfile=key, log_level="error", timeout_graceful_shutdown=1
    )
    await uvicorn.Server(config).serve()


async def main():
    await asyncio.gather(serve(int(port), False), serve(int(port) + 1, True))


asyncio.run(main())
