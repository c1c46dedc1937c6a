"""Reads a profile: a YAML file with options for `run` and `create`. Its paths start at its own folder."""

import os
from typing import Any

from stockade.client.local_files import image_reference, read_text
from stockade.model.errors import InvalidInput
from stockade.model.options import AGENT_OPTIONS, OPTIONS, RUN_OPTIONS
from stockade.model.text import did_you_mean, is_name, quoted
from stockade.text.decoding import Mistake
from stockade.text.document import Fields, Items, Node, Text, read

_OPTIONS = {name: option for name, option in (OPTIONS | RUN_OPTIONS | AGENT_OPTIONS).items() if option.in_profile}
# An option's name by each spelling of its key: the SDK's and the command's.
KEYS = {
    spelling.lstrip("-").replace("_", "-"): name
    for name, option in _OPTIONS.items()
    for spelling in (name, *option.flags)
}
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def read_profile(file: str) -> dict[str, Any]:
    """`secrets` is a list of VAR@PATTERN here."""
    return parse_profile(read_text(file, "profile"), file)


def parse_profile(text: str, file: str) -> dict[str, Any]:
    try:
        return options_in(read(text, "write options such as `memory: 2Gi`"), os.path.dirname(os.path.abspath(file)))
    except Mistake as mistake:
        raise InvalidInput(f"{file}:{mistake.line}: {mistake}") from None


def options_in(root: Node, folder: str) -> dict[str, Any]:
    """Raises Mistake."""
    if not isinstance(root, Fields):
        raise Mistake(root.line, "this is not a list of options; write one on each line, like `memory: 2Gi`")
    options: dict[str, Any] = {}
    for key, node in root.pairs:
        if (name := _name(key)) in options:
            raise Mistake(key.line, f"`{name}` is repeated; merge the two")
        options[name] = _value(name, node)
    return _placed(options, folder)


def _name(key: Node) -> str:
    written = key.value if isinstance(key, Text) else ""
    spelling = written.lower().lstrip("-").replace("_", "-")
    if spelling in KEYS:
        return KEYS[spelling]
    fix = did_you_mean(spelling, KEYS, "the keys are the options of `stockade run --help`")
    raise Mistake(
        key.line,
        f"unknown key {quoted(written)}; {'a policy goes in a file of its own' if spelling == 'rules' else fix}",
    )


def _value(name: str, node: Node) -> Any:
    shape = _OPTIONS[name].shape
    if shape == "list" or name == "secrets" or (name == "command" and isinstance(node, Items)):
        return [_text(name, each, may_be_empty=name == "command") for each in _items(node)]
    if shape == "mapping":
        return _pairs(name, node)
    text = _text(name, node)
    if shape != "switch":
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
    if "\0" in node.exact:
        raise Mistake(node.line, f"`{name}` holds NUL, which no path or argument can; remove the \\0")
    return node.exact


def _placed(options: dict[str, Any], base: str) -> dict[str, Any]:
    def placed(path: str) -> str:
        return os.path.join(base, os.path.expanduser(path))

    if "policy" in options and (os.path.isfile(placed(options["policy"])) or not is_name(options["policy"])):
        options["policy"] = placed(options["policy"])
    if "image" in options:
        options["image"] = image_reference(options["image"], base)
    for name, value in options.items():
        if _OPTIONS[name].host_folder:
            options[name] = list(map(placed, value)) if isinstance(value, list) else placed(value)
    return options
