"""Reads the plainest command lines of `run` and `exec`, which are on every agent's path, without argparse.

Importing that and building its parser take a sixth of their processor time. Any other line, and so each mistake, is
left to it. A test holds the two equal."""

from types import SimpleNamespace

from stockade.cli import running
from stockade.cli.output import OWN_FAILURE


def parse(words: list[str]) -> SimpleNamespace | None:
    """Of `run [OPTION [VALUE]]... -- COMMAND` and `exec [OPTION VALUE]... NAME -- COMMAND`."""
    if words[:1] not in (["run"], ["exec"]) or "--" not in words[:-1]:
        return None
    before, command = words[1 : words.index("--")], words[words.index("--") + 1 :]
    found: dict[str, object] = {"handler": running.run, "failure": OWN_FAILURE, "command": command}
    options = running.OF_RUN
    if words[0] == "exec":
        if not before or before[-1].startswith("-"):
            return None
        found |= {"handler": running.execute, "name": before.pop()}
        options = running.OF_EXEC
    by_flag = {flag: each for each in options if each.name != "command" for flag in each.flags}
    lists: dict[str, list[str]] = {each.name: [] for each in by_flag.values() if each.shape in ("list", "mapping")}
    while before:
        if (option := by_flag.get(before.pop(0))) is None or option.name in found:
            return None
        if option.shape == "switch":
            found[option.name] = True
        elif not before or before[0].startswith("-"):
            return None
        elif option.shape == "value":
            found[option.name] = before.pop(0)
        else:
            lists[option.name].append(before.pop(0))
    return SimpleNamespace(**{each.name: None for each in options} | lists | found)
