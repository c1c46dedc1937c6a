"""Points a sandbox's cargo at the registries of the user's cargo: the default or its mirror, and the named ones."""

import json
import re
import tempfile
import tomllib
from typing import Any

from stockade.client.dependencies import cache, downloads
from stockade.client.dependencies.access import Access, mark
from stockade.client.dependencies.host_tools import HostTools, NoAnswer
from stockade.client.dependencies.urls import Index, Url
from stockade.model.spec import HOME

PROGRAMS = ("cargo",)
_DEFAULT = "crates-io"  # The name of cargo's default source.
_MIRROR = "stockade-mirror"
_SPARSE = "sparse+"
_SPARSE_SINCE = (1, 68)
_PROJECT = (
    '[package]\nname = "probe"\nversion = "0.0.0"\n[lib]\npath = "lib.rs"\n[dependencies]\nabsent = "1"\n[workspace]\n'
)


def configure(access: Access, tools: HostTools, program: str) -> None:
    """A stable cargo does not print its settings, so they are read from its home and its variables."""
    home = tools.env.get("CARGO_HOME", f"{tools.home}/.cargo")
    config = _toml(tools, f"{home}/config")
    registries = _registries(tools, config, _toml(tools, f"{home}/credentials"))
    ca_file = tools.env.get("CARGO_HTTP_CAINFO") or config.get("http", {}).get("cainfo")
    mirror = _replacement(config, registries)
    if mirror is None:
        default = cache.answer(tools, program, "RUSTUP_.*", [], lambda: _ask(tools, program))["index"]
        _add(access, _DEFAULT, {"index": default}, ca_file)  # Its token is only for publishing.
    for name, registry in registries.items():
        if (url := _add(access, name, registry, ca_file)) is not None:
            access.env[_variable(name, "INDEX")] = f"{_SPARSE}{url}/"
    if mirror is not None and _variable(mirror, "INDEX") in access.env:
        # No variable replaces a source. This file is in a home of its own, so that it overwrites none of the agent's.
        folder = f".cargo/mirror-{cache.digest(mirror)}"
        access.files[f"{folder}/config.toml"] = f"[source.{_DEFAULT}]\nreplace-with = {json.dumps(mirror)}\n"
        access.env |= {"CARGO_HOME": f"{HOME}/{folder}", "CARGO_INSTALL_ROOT": f"{HOME}/.cargo"}


def _add(access: Access, name: str, registry: dict[str, str], ca_file: str | None) -> Url | None:
    if not registry["index"].startswith(_SPARSE):
        access.warn(f"cargo's registry {name} is left out, since its index is a git repository; use its sparse+ URL")
        return None
    if (url := access.index(registry["index"].removeprefix(_SPARSE))) is None:
        return None
    folders = downloads.allow(access, Index(url, registry.get("token"), ca_file), _find_files)
    # cargo sends the token with downloads too.
    if (token := registry.get("token")) and (variable := access.secret(token, [url, *folders])):
        access.env[_variable(name, "TOKEN")] = mark(variable)
        access.env["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
    return url


def _toml(tools: HostTools, stem: str) -> dict[str, Any]:
    try:
        return tomllib.loads(tools.read(stem) or tools.read(f"{stem}.toml"))
    except tomllib.TOMLDecodeError:
        raise NoAnswer(f"{stem}.toml is not TOML; `cargo fetch` says where") from None


def _variable(name: str, key: str) -> str:
    return f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_{key}"


def _registries(tools: HostTools, config: dict[str, Any], credentials: dict[str, Any]) -> dict[str, dict[str, str]]:
    """The index and the token of each, by its name."""
    in_files = {_variable(name, "INDEX"): name for name in config.get("registries", {})}
    in_env = (re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", each) for each in tools.env if each not in in_files)
    registries = {}
    for name in (*in_files.values(), *(found[1].lower().replace("_", "-") for found in in_env if found)):
        written = config.get("registries", {}).get(name, {}) | credentials.get("registries", {}).get(name, {})
        values = {key: tools.env.get(_variable(name, key.upper())) or written.get(key) for key in ("index", "token")}
        if values["index"] and name != _DEFAULT:
            registries[name] = {key: str(value) for key, value in values.items() if value}
    return registries


def _replacement(config: dict[str, Any], registries: dict[str, dict[str, str]]) -> str | None:
    """The name of the registry that stands in for the default. One that is only a source is added to `registries`."""
    sources, name = config.get("source", {}), _DEFAULT
    for _ in sources:
        name = sources.get(name, {}).get("replace-with", name)
    if name == _DEFAULT:
        return None
    if name in registries:
        return name
    if (index := sources.get(name, {}).get("registry")) is None:
        raise NoAnswer("its default source is replaced by one that is no registry; bring that in with --mount DIR")
    name = next((each for each, registry in registries.items() if registry["index"] == index), _MIRROR)
    registries.setdefault(name, {"index": index})
    return name


def _ask(tools: HostTools, program: str) -> dict[str, str]:
    """Offline and with an empty home, cargo logs the cache file that it misses, which is named after its index."""
    env = {"RUSTUP_AUTO_INSTALL": "0", "CARGO_LOG": "debug", _variable(_DEFAULT, "PROTOCOL"): "sparse"}
    if tuple(map(int, re.findall(r"\d+", tools.output(program, "--version", env=env))[:2])) < _SPARSE_SINCE:
        raise NoAnswer("it is too old for a sparse index; install 1.68 or later")
    with tempfile.TemporaryDirectory() as folder:
        with open(manifest := f"{folder}/Cargo.toml", "w") as file:
            file.write(_PROJECT)
        arguments = ("generate-lockfile", "--offline", "--manifest-path", manifest)
        log = tools.run(program, *arguments, env={**env, "CARGO_HOME": folder}).stderr
    if (found := re.search(r"/registry/index/([\w.-]+)-[0-9a-f]{16}\b", log)) is None:
        raise NoAnswer("it does not name its index; set one under [source] in ~/.cargo/config.toml")
    return {"index": f"{_SPARSE}https://{found[1]}/"}


def _find_files(index: Index) -> list[str]:
    """`dl` is a URL to which a crate's name is added, or one with markers such as {crate}."""
    text = downloads.page(index, "/config.json", "application/json")[1]
    if (found := re.search(r'"dl"\s*:\s*"([^"]+)"', (text or "").replace("\\/", "/"))) is None:
        raise NoAnswer("it has no config.json that names them")
    return [found[1].partition("{")[0] if "{" in found[1] else f"{found[1].rstrip('/')}/"]
