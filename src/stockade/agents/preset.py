"""Finds and reads presets: one YAML file for each agent, ours in `presets/` and the user's in their settings folder."""

import os
from dataclasses import dataclass, replace
from typing import Any

from stockade.client.local_files import read_text
from stockade.client.profile import options_in
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.text import did_you_mean, is_name, is_variable, quoted
from stockade.policy import loader, syntax
from stockade.policy.body_keys import model_rules_of
from stockade.policy.models import ModelRule
from stockade.text.decoding import Mistake
from stockade.text.document import Fields, Items, Node, Text, read

_OURS = os.path.join(os.path.dirname(__file__), "presets")
_KEYS = (
    "about",
    "program",
    "install",
    "arguments",
    "apis",
    "with-web-search",
    "without-web-search",
    "rules",
    "inherit",
    "env",
    "files",
    "login-files",
    "options",
)
_API_KEYS = ("key", "url", "url-variable", "url-env", "url-arguments", "model", "http")
_ENDINGS = (".yaml", ".yml")

Plain = str | list["Plain"] | dict[str, "Plain"]


@dataclass(frozen=True, slots=True)
class ModelApi:
    """One provider that the agent can talk to. It is used if there is a key for it."""

    keys: tuple[str, ...]  # The variables that may hold one. The first is the usual.
    url: str
    url_variable: str | None
    model: ModelRule | None  # Its paths start at the URL's. It has none if the preset names none.
    http: list[Plain]  # For what else the agent needs there. Their paths start at the URL's too.
    url_env: dict[str, str]  # For a program that does not read the variable itself. `{{url}}` is the user's URL.
    url_arguments: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Switch:
    """What turns a feature of the program on, or off, for one launch."""

    arguments: tuple[str, ...]
    env: dict[str, str]
    http: list[Plain]  # More rules for each API.


@dataclass(frozen=True, slots=True)
class Preset:
    """All that is particular to one agent."""

    name: str
    file: str
    text: str
    about: str
    program: str
    install: str | None
    arguments: tuple[str, ...]
    apis: tuple[ModelApi, ...]
    with_web_search: Switch
    without_web_search: Switch
    rules: list[Plain]
    inherit: tuple[str, ...]  # Variables that it gets from the caller.
    env: dict[str, str]
    files: dict[str, str]  # Its first settings, by their path in the home.
    login_files: dict[str, str]  # The same, but written at each start.
    options: dict[str, Any]  # As in a profile.


def users_folder() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "stockade", "agents")


def known() -> dict[str, str]:
    """Each preset's file by its name. One of the user's takes the place of ours."""
    found = {}
    for folder in filter(os.path.isdir, (_OURS, users_folder())):
        for name, ending in map(os.path.splitext, sorted(os.listdir(folder))):
            file = os.path.join(folder, name + ending)
            # An empty one is what `stockade agent show NAME > NAME.yaml` is about to fill.
            if ending in _ENDINGS and is_name(name) and os.path.isfile(file) and os.path.getsize(file):
                found[name] = file
    return found


def find(given: str) -> Preset:
    """By its name, or its file's path. A name never means a file in the project."""
    if "/" in given or given.endswith(_ENDINGS):
        return load(given)
    if given not in (files := known()):
        otherwise = f"choose {', '.join(files)}, or add {users_folder()}/NAME.yaml"
        raise NotFound(f"there is no agent {quoted(given)}; {did_you_mean(given, files, otherwise)}")
    return load(files[given])


def load(file: str) -> Preset:
    name, text = os.path.splitext(os.path.basename(file))[0], read_text(file, "preset")
    if not is_name(name):
        raise InvalidInput(f"{file}: its name is the agent's; rename it with letters, digits and hyphens")
    try:
        root = read(text, "start from what `stockade agent show claude` prints")
        fields = _fields(root, _KEYS, "program")
        rules = _items(fields.get("rules"))
        for rule in rules:
            loader.rule_of(rule, file)
        return Preset(
            name,
            file,
            text,
            _text(fields["about"]) if "about" in fields else name,
            _text(fields["program"]),
            _text(fields["install"]) if "install" in fields else None,
            _texts(fields.get("arguments")),
            tuple(_api(each, file) for each in _items(fields.get("apis"))),
            _switch(fields.get("with-web-search"), file),
            _switch(fields.get("without-web-search"), file),
            list(map(_plain, rules)),
            _variables(fields.get("inherit")),
            _mapping(fields.get("env")),
            _mapping(fields.get("files")),
            _mapping(fields.get("login-files")),
            options_in(fields["options"], os.path.dirname(os.path.abspath(file))) if "options" in fields else {},
        )
    except Mistake as mistake:
        raise InvalidInput(f"{file}:{mistake.line}: {mistake}") from None


def _api(node: Node, file: str) -> ModelApi:
    fields = _fields(node, _API_KEYS, "key", "url")
    if "model" not in fields and "http" not in fields:
        fix = "add `model: {api: anthropic}`, or openai or gemini, or `http` rules for another kind of API"
        raise Mistake(node.line, f"nothing says which calls get the key; {fix}")
    if not (keys := _variables(fields["key"])):
        raise Mistake(node.line, "`key` is empty; name the variable that holds it, such as API_KEY")
    return ModelApi(
        keys,
        _text(fields["url"]),
        next(iter(_variables(fields.get("url-variable"))), None),
        _model(fields["model"], file) if "model" in fields else None,
        _http(fields.get("http"), file),
        _mapping(fields.get("url-env")),
        _texts(fields.get("url-arguments")),
    )


def _model(node: Node, file: str) -> ModelRule:
    if isinstance(node, Items):
        raise Mistake(node.line, "`model` is one API here, like {api: openai}; give each its own entry under `apis`")
    (rule,) = model_rules_of(node, file)
    has_path = isinstance(node, Fields) and "path" in syntax.fields_of(node, syntax.MODEL_KEYS)
    return rule if has_path else replace(rule, paths=())


def _switch(node: Node | None, file: str) -> Switch:
    fields = {} if node is None else _fields(node, ("arguments", "env", "http"))
    return Switch(_texts(fields.get("arguments")), _mapping(fields.get("env")), _http(fields.get("http"), file))


def _http(node: Node | None, file: str) -> list[Plain]:
    if node is not None:
        tuple(loader.http_rules_of(node, file))
    return list(map(_plain, _items(node)))


def _fields(node: Node, known_keys: tuple[str, ...], *needed: str) -> dict[str, Node]:
    if not isinstance(node, Fields):
        first = (needed or known_keys)[0]
        raise Mistake(node.line, f"keys are expected here; write `{first}: ...`, with a space after the colon")
    fields: dict[str, Node] = {}
    for key, value in node.pairs:
        if (name := _text(key).lower().replace("_", "-")) not in known_keys:
            fix = did_you_mean(name, known_keys, f"use {', '.join(known_keys)}")
            raise Mistake(key.line, f"unknown key {quoted(_text(key))}; {fix}")
        if fields.setdefault(name, value) is not value:
            raise Mistake(key.line, f"`{name}` is repeated; merge the two")
    if missing := [each for each in needed if each not in fields]:
        raise Mistake(node.line, f"`{missing[0]}` is missing; add it, as `stockade agent show claude` has it")
    return fields


def _items(node: Node | None) -> tuple[Node, ...]:
    return () if node is None else node.items if isinstance(node, Items) else (node,)


def _text(node: Node, may_be_empty: bool = False) -> str:
    if not isinstance(node, Text) or not (node.value or may_be_empty):
        raise Mistake(node.line, "this value is empty or nested; write it in quotes if it holds `: ` or starts with {")
    if "\0" in node.exact:
        raise Mistake(node.line, "this value holds NUL, which no path or argument can; remove the \\0")
    return node.exact


def _texts(node: Node | None) -> tuple[str, ...]:
    return tuple(map(_text, _items(node)))


def _variables(node: Node | None) -> tuple[str, ...]:
    for each in _items(node):
        if not is_variable(_text(each)):  # Not shown: by a slip, it may be the key itself.
            raise Mistake(each.line, "this is not a variable's name; write one like API_KEY, with no $ and no value")
    return _texts(node)


def _mapping(node: Node | None) -> dict[str, str]:
    if node is None:
        return {}
    if not isinstance(node, Fields):
        raise Mistake(node.line, "pairs are expected here; write `NAME: value` on each line")
    if len(pairs := {_text(key): _text(value, may_be_empty=True) for key, value in node.pairs}) < len(node.pairs):
        raise Mistake(node.line, "a name is repeated here; keep one")
    return pairs


def _plain(node: Node) -> Plain:
    if isinstance(node, Fields):
        return {_text(key).strip(): _plain(value) for key, value in node.pairs}
    return list(map(_plain, node.items)) if isinstance(node, Items) else node.value
