"""A profile: a YAML file that holds the options of `run` and `create`. Its paths start at its own folder."""

import os
from difflib import get_close_matches
from typing import Any

from stockade.client.options import LISTS, Options, image_reference, read_text
from stockade.model.errors import InvalidInput
from stockade.model.text import Mistake, is_name, quoted
from stockade.text.document import Fields, Items, Node, Text, read

# Each under the command's spelling too.
_NAMES = {name.replace("_", "-"): name for name in [*Options.__annotations__, "rm"] if name != "profile"}
_NAMES |= {name[:-1]: name for name in ("secrets", "mounts", "labels", "volumes", "ports")}
_NAMES |= {"e": "env", "w": "workdir"}
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def read_profile(file: str) -> dict[str, Any]:
    """`secrets` is a list of VAR@PATTERN here."""
    options: dict[str, Any] = {}
    try:
        root = read(read_text(file, "profile"), "write options such as `memory: 2Gi`")
        if not isinstance(root, Fields):
            raise Mistake(root.line, "this is no list of options; write one on each line, like `memory: 2Gi`")
        for key, node in root.pairs:
            if (name := _name(key)) in options:
                raise Mistake(key.line, f"`{name}` is repeated; merge the two")
            options[name] = _value(name, node)
    except Mistake as mistake:
        raise InvalidInput(f"{file}:{mistake.line}: {mistake}") from None
    return _placed(options, os.path.dirname(os.path.abspath(file)))


def _name(key: Node) -> str:
    written = key.value if isinstance(key, Text) else ""
    spelling = written.lower().lstrip("-").replace("_", "-")
    if spelling in _NAMES:
        return _NAMES[spelling]
    near = get_close_matches(spelling, _NAMES, n=1)
    fix = f"did you mean `{near[0]}`?" if near else "the keys are the options of `stockade run --help`"
    raise Mistake(
        key.line,
        f"unknown key {quoted(written)}; {'a policy goes in a file of its own' if spelling == 'rules' else fix}",
    )


def _value(name: str, node: Node) -> Any:
    if name in ("env", "labels"):
        return _pairs(name, node)
    if name in (*LISTS, "secrets") or (name == "command" and isinstance(node, Items)):
        return [_text(name, each, may_be_empty=name == "command") for each in _items(node)]
    text = _text(name, node)
    if name not in ("rm", "writable_git"):
        return text
    if text.lower() not in _TRUTHS:
        raise Mistake(node.line, f"`{name.replace('_', '-')}` is true or false; write one of them")
    return _TRUTHS[text.lower()]


def _pairs(name: str, node: Node) -> dict[str, str]:
    if isinstance(node, Fields):
        pairs = [(_text(name, key), _text(name, value, may_be_empty=True)) for key, value in node.pairs]
    else:
        parts = [_text(name, each).partition("=") for each in _items(node)]
        if not all(equals for _, equals, _ in parts):
            raise Mistake(node.line, f"`{name}` takes pairs; write `KEY: value` on each line below it")
        pairs = [(key, value) for key, _, value in parts]
    if len(dict(pairs)) < len(pairs):
        raise Mistake(node.line, f"a key is repeated under `{name}`; keep one")
    return dict(pairs)


def _items(node: Node) -> tuple[Node, ...]:
    return node.items if isinstance(node, Items) else (node,)


def _text(name: str, node: Node, may_be_empty: bool = False) -> str:
    if not isinstance(node, Text) or not (node.value or may_be_empty):
        raise Mistake(
            node.line,
            f"`{name}` has an empty or nested value; write it as on the command line, in quotes if it holds `: `",
        )
    return node.exact


def _placed(options: dict[str, Any], base: str) -> dict[str, Any]:
    def placed(path: str) -> str:
        return os.path.join(base, os.path.expanduser(path))

    if "policy" in options and (os.path.isfile(placed(options["policy"])) or not is_name(options["policy"])):
        options["policy"] = placed(options["policy"])
    if "workspace" in options:
        options["workspace"] = placed(options["workspace"])
    if "image" in options:
        options["image"] = image_reference(options["image"], base)
    options["mounts"] = list(map(placed, options.get("mounts", ())))
    return options
