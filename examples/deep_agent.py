"""A deepagents agent whose tools work in a sandbox. Needs `pip install 'stockade[deepagents]'`.

Run it with `python deep_agent.py PROVIDER:MODEL TASK`. The model is called from this process, so its key stays here.
"""

import sys

from deepagents import create_deep_agent

from stockade import Sandbox
from stockade.integrations.deepagents import StockadeSandbox

model, task = sys.argv[1:]
with Sandbox.create(workspace=".", allow=["api.example.com"]) as box:
    agent = create_deep_agent(model, backend=StockadeSandbox(box), system_prompt="The project is in /workspace.")
    print(agent.invoke({"messages": [("user", task)]})["messages"][-1].text)
