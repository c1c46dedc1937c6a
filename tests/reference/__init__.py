"""Reads the public surface from the code. `make reference` writes it out, as the manual's pages and as a list.

Each module has `page()`, its Markdown, and `surface()`, the parts of each public thing. A `!` marks a required part.
"""

import re
from pathlib import Path

from reference import api, commands, policy, sdk, vocabulary

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CHECKOUT / "docs/reference"
CHANGELOG = CHECKOUT / "CHANGELOG.md"
SURFACE = CHECKOUT / "tests/compatibility/surface.txt"
NOTE = "<!-- Made from the code by `make reference`. -->"


def pages():
    modules = {"commands": commands, "policy": policy, "api": api, "sdk": sdk}
    return {FOLDER / f"{name}.md": f"{NOTE}\n{module.page()}\n" for name, module in modules.items()}


def surface():
    modules = (commands, policy, api, sdk, vocabulary)
    return {thing: set(parts) for module in modules for thing, parts in module.surface().items()}


def promised():
    lines = SURFACE.read_text().splitlines() if SURFACE.exists() else []
    return {thing: set(parts.split()) for thing, _, parts in (line.partition(" =") for line in lines)}


def changelog():
    return CHANGELOG.read_text() if CHANGELOG.exists() else ""


def broken(before, now, changes):
    """What a user of the surface `before` would trip over `now`, and the changelog `changes` does not tell them."""
    found = [(f"{thing} is gone", thing, "") for thing in before.keys() - now.keys()]
    for thing in before.keys() & now.keys():
        kept = {part.rstrip("!") for part in now[thing]}
        lost = [part for part in before[thing] if part.rstrip("!") not in kept]
        required = [part for part in now[thing] - before[thing] if part.endswith("!")]
        found += [(f"{thing} has lost {part}", thing, part) for part in lost]
        found += [(f"{thing} now requires {part}", thing, part) for part in required]
    return sorted(said for said, thing, part in found if not _is_announced(_names(thing, part), changes))


def _names(thing, part):
    """As a user would write them: `audit verify` and `--head`, `Sandbox.exec` and `stdin`, or only `STOCKADE_HOME`."""
    kind, _, name = thing.partition(" ")
    names = [re.sub(r"^stockade[ .]", "", name)] if kind in ("command", "python", "route") else []
    words = [each for each in part.strip("?!").split(":") if re.search("[A-Za-z]", each) and each != "async"]
    return names + words[-1:] or [name or kind]


def _is_announced(names, changes):
    """One item or paragraph of the newest release has all of them as code."""
    newest = "".join(re.split(r"^## .*", changes, flags=re.MULTILINE)[1:2])
    for item in re.split(r"\n\n|\n(?=[-*|] )", newest):
        code = "\n".join(re.findall(r"`([^`]+)`", item))
        if all(re.search(rf"(?<![\w/-]){re.escape(name)}(?![\w/-])", code) for name in names):
            return True
    return False
