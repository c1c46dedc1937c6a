"""The keys of a policy, from its JSON Schema, and those of a profile."""

import json
from importlib import resources

from reference.markdown import code, table
from stockade.client import profile

_SCHEMA = json.loads(resources.files("stockade.policy").joinpath("schema.json").read_text())


def page():
    parts = ["# Policy keys", "[Policies](../guides/policy.md) explains the patterns, and how rules combine."]
    for place, shape in _shapes(_SCHEMA):
        rows = [
            (code([key]), code(_choices(value)), _resolved(value).get("description"))
            for key, value in shape["properties"].items()
            if not key.startswith("$")
        ]
        parts.append(f"## Each entry of `{place}`" if place else "## The file")
        if verbs := [key for each in shape.get("oneOf", ()) for key in each.get("required", ())]:
            parts.append(f"It has exactly one of {code(verbs)}.")
        if shape.get("required"):
            parts.append(f"It needs {code(shape['required'])}.")
        parts.append(table(("Key", "One of", "Meaning"), rows))
    keys = code(dict.fromkeys(name.replace("_", "-") for name in profile.KEYS.values()))
    return "\n\n".join([*parts, "## Profiles", f"A [profile](../guides/lifecycle.md#profiles) takes {keys}."])


def surface():
    found = {"profile": profile.KEYS}
    for place, shape in _shapes(_SCHEMA):
        keys = shape["properties"]
        found[f"policy {place}".strip()] = [
            *(key + "!" * (key in shape.get("required", ())) for key in keys),
            *(f"{key}:{choice}" for key, value in keys.items() for choice in _choices(value)),
        ]
    return found


def _shapes(shape, place=""):
    yield place, shape
    for key, value in shape["properties"].items():
        items = _resolved(value).get("items", {})
        for at, choice in enumerate(items.get("anyOf", [items])):
            if "properties" in (entry := _resolved(choice)):
                form = f" ({choice['$ref'].rpartition('/')[2]})" if at else ""
                yield from _shapes(entry, f"{place}.{key}{form}".lstrip("."))


def _resolved(value):
    return _SCHEMA["definitions"].get(value.get("$ref", "").rpartition("/")[2], {}) | value


def _choices(value):
    return [value["const"]] if "const" in value else value.get("enum", [])
