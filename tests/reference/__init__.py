"""Reads the public surface from the code. `make reference` writes it out, as the manual's pages and as a list.

Each module has `page()`, its Markdown, and `surface()`, the parts of each public thing. A `!` marks a required part.
"""

from pathlib import Path

from reference import api, commands, policy, sdk, vocabulary

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CHECKOUT / "docs/reference"
SURFACE = CHECKOUT / "tests/compatibility/surface.txt"


def pages():
    modules = {"commands": commands, "policy": policy, "api": api, "sdk": sdk}
    note = "<!-- Made from the code by `make reference`. -->"
    return {FOLDER / f"{name}.md": f"{note}\n{module.page()}\n" for name, module in modules.items()}


def surface():
    modules = (commands, policy, api, sdk, vocabulary)
    return {thing: set(parts) for module in modules for thing, parts in module.surface().items()}


def promised():
    lines = SURFACE.read_text().splitlines() if SURFACE.exists() else []
    return {thing: set(parts.split()) for thing, _, parts in (line.partition(" =") for line in lines)}


def broken(before, now):
    """What a user of the surface `before` would trip over `now`."""
    found = [f"{thing} is gone" for thing in before.keys() - now.keys()]
    for thing in before.keys() & now.keys():
        kept = {part.rstrip("!") for part in now[thing]}
        found += [f"{thing} has lost {part}" for part in before[thing] if part.rstrip("!") not in kept]
        found += [f"{thing} now requires {part}" for part in now[thing] - before[thing] if part.endswith("!")]
    return sorted(found)
