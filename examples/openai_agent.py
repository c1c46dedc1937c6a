"""An agent of the OpenAI Agents SDK whose tools work in a sandbox. Needs `pip install 'stockade[openai-agents]'`.

Run it with `python openai_agent.py MODEL TASK`. The model is called from this process, so its key stays here.
"""

import sys

from agents import RunConfig, Runner
from agents.sandbox import SandboxAgent, SandboxRunConfig

from stockade.integrations.openai_agents import StockadeSandboxClient

model, task = sys.argv[1:]
agent = SandboxAgent(name="Engineer", model=model, instructions="The project is in /workspace.")
client = StockadeSandboxClient(workspace=".", allow=["api.example.com"])
print(Runner.run_sync(agent, task, run_config=RunConfig(sandbox=SandboxRunConfig(client=client))).final_output)
