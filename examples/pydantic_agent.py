"""A Pydantic AI agent whose tools work in a sandbox. Needs `pip install 'stockade[pydantic-ai]'`, and the extra of
pydantic-ai-slim for your model's provider.

Run it with `python pydantic_agent.py PROVIDER:MODEL TASK`. This process calls the model, so its key stays here.
"""

import asyncio
import sys

from pydantic_ai import Agent, RunContext

from stockade import AsyncSandbox
from stockade.integrations.pydantic_ai import StockadeBackend

model, task = sys.argv[1:]
agent = Agent(model, instructions="The project is in /workspace.")


@agent.tool
async def write_file(ctx: RunContext, path: str, content: str) -> str:
    """Create or replace a file."""
    await ctx.workspace.write_text(path, content)
    return "Written."


@agent.tool
async def shell(ctx: RunContext, command: str) -> str:
    """Run a shell command."""
    result = await ctx.workspace.run(command, shell=True, timeout=120)
    return f"Exit status {result.exit_code}.\n{result.stdout}{result.stderr}"


async def main() -> None:
    async with AsyncSandbox.create(workspace=".", allow=["api.example.com"]) as box:
        print((await agent.run(task, workspace=StockadeBackend(box))).output)


asyncio.run(main())
