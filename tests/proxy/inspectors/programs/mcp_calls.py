"""For each line of its input, lists a server's tools and calls one with MCP's own client, and prints what it got."""

import asyncio
import json
import sys

import mcp


async def session(url, mode, tool):
    async with mcp.Client(url, mode=mode) as client:
        found = {"tools": [each.name for each in (await client.list_tools()).tools]}
        try:
            found["text"] = (await client.call_tool(tool, {"text": "a leak"})).content[0].text
        except mcp.MCPError as error:
            found["error"] = str(error)
        found["next"] = (await client.call_tool("search_issues", {"text": "more"})).content[0].text
        return found


for number, line in enumerate(sys.stdin, 1):
    print(json.dumps([number, asyncio.run(session(**json.loads(line)))]), flush=True)
