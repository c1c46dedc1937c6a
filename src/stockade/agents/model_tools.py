"""What `--web-search` and `--model-tool` let a model's provider do, and how the agent is told of it."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from stockade.agents.keys import Keyed
from stockade.agents.preset import Preset, Switch
from stockade.model.errors import InvalidInput
from stockade.model.text import quoted

WEB_SEARCH = "web_search"
_NAME = re.compile(r"[\w.:/@+*-]+", re.ASCII)


def chosen(preset: Preset, options: Mapping[str, Any]) -> list[str]:
    """The names for the `tools` of the preset's rules. Raises InvalidInput."""
    for name in options["model_tools"]:
        if not _NAME.fullmatch(name):
            raise InvalidInput(f"--model-tool {quoted(name)} is not one name; give it once for each, such as web_fetch")
    tools = [each.lower().replace("-", "_") for each in options["model_tools"]]
    tools += [WEB_SEARCH] if options.get("web_search") else []
    if tools and not any(each.model for each in preset.apis):
        option = "--web-search" if options.get("web_search") else "--model-tool"
        fix = f"add a line like `model: {{api: openai}}` under `apis` in {preset.file}, or drop the option"
        raise InvalidInput(f"{option} would change nothing, since the preset has no `model`; {fix}")
    return tools


def search_switch(preset: Preset, found: Sequence[Keyed], tools: Sequence[str]) -> Switch:
    """The agent offers its model a search only if the rules would let that pass."""
    own = [name for each in found if (rule := each.endpoint.api.model) for name in rule.tools]
    may_search = any(fnmatchcase(WEB_SEARCH, each) for each in (*tools, *own))
    return preset.with_web_search if may_search else preset.without_web_search
