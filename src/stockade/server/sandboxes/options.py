"""Validates a `CreateRequest` into a `SandboxSpec`, for `Admission`. Each error names its option and its fix."""

import os
import posixpath
from collections.abc import Callable

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.options import OPTIONS, DriverKind
from stockade.model.quantities import (
    format_millicpu,
    format_size,
    parse_count,
    parse_duration,
    parse_millicpu,
    parse_size,
)
from stockade.model.secret import Secret
from stockade.model.spec import GVISOR, WORKSPACE, Image, Resources, SandboxSpec, VolumeMount
from stockade.model.text import check_name, quoted
from stockade.model.usage import parse_budget
from stockade.policy.rules import Policy
from stockade.server.callers import Caller
from stockade.server.credentials.checking import check_variable, in_home, parse_hosts
from stockade.server.credentials.values import parse_value
from stockade.server.requests import BuildSandboxRequest, CreateRequest
from stockade.server.settings import Settings
from stockade.text import globs

_RESOURCES: dict[str, tuple[Callable[[str, str], int], Callable[[int], str], int, int, int]] = {
    "cpu": (parse_millicpu, format_millicpu, limits.MIN_MILLICPU, limits.DEFAULT_MILLICPU, 10_000_000),
    "memory": (parse_size, format_size, limits.MIN_MEMORY, limits.DEFAULT_MEMORY, 1024**5),
    "pids": (parse_count, str, limits.MIN_PIDS, limits.DEFAULT_PIDS, 4_194_304),
    "disk": (parse_size, format_size, limits.MIN_DISK, limits.DEFAULT_DISK, 15 * 1024**4),
}
_RESERVED = ("/proc", "/sys", "/dev", "/.stockade", "/etc/ssl")
_LABEL_LENGTH = 256
_READ_BY_THE_SERVER = ("STOCKADE_EXTRA_CA", "STOCKADE_TLS_CERT")
_PRIVATE_TO_THE_SERVER = ("STOCKADE_TLS_KEY", "STOCKADE_EXPORT_FILE")


def spec_of(caller: Caller, request: CreateRequest, settings: Settings) -> SandboxSpec:
    """With the host image: another is looked up only once the rest is known to be valid."""
    is_the_servers = request.workspace is not None and not request.client_workspace
    if is_the_servers or request.mounts:
        caller.require_admin("mount a host folder")
    if is_the_servers and caller.is_remote:
        raise InvalidInput("a remote caller's workspace is its own folder; use the command or the SDK, which send it")
    if request.workspace == "":
        raise InvalidInput("--workspace is empty; name a folder")
    for name in ("read_only", "hide", "writable_git", "review", "write_back", *([] if request.mounts else ["reveal"])):
        if request.workspace is None and getattr(request, name):
            raise InvalidInput(f"{OPTIONS[name].flags[-1]} is about a workspace; add --workspace DIR")
    clients = _client_folder(request.workspace) if request.workspace and request.client_workspace else None
    workspace = None if clients else request.workspace
    own_tops = [posixpath.normpath(workspace), os.path.realpath(workspace)] if workspace else []
    tops = [clients] if clients else own_tops
    volumes = tuple(map(_volume, request.volumes))
    writable = tuple(dict.fromkeys(_mount_point(path, "--writable") for path in request.writable))
    places = [*writable, *(each.path for each in volumes), *([WORKSPACE] if request.workspace else [])]
    if twice := [path for path in places if places.count(path) > 1]:
        raise InvalidInput(f"two options both put a folder at {twice[0]}; keep one")
    if request.host_ports or request.added_ports:
        caller.require_admin("reach a port of the host")
    host_ports = _ports(request.host_ports, "--host-port")
    runtime = request.runtime or settings.required_runtime
    return SandboxSpec(
        Resources(*(_resource(name, getattr(request, name), settings.ceilings[name], runtime) for name in _RESOURCES)),
        Image(),
        check_env(request.env),
        request.workdir and check_workdir(request.workdir),
        workspace,
        tuple(request.mounts),
        writable=writable,
        volumes=volumes,
        ports=exposed_ports(request.ports, host_ports),
        host_ports=host_ports,
        added_ports=_ports(request.added_ports, "the base URL's port"),
        first_settings={in_home(path, "the settings file"): text for path, text in request.first_settings.items()},
        labels=_labels(request.labels),
        auto_stop=timer(request.auto_stop, "--auto-stop"),
        auto_delete=timer(request.auto_delete, "--auto-delete"),
        asked_limits=tuple(name for name in _RESOURCES if getattr(request, name) is not None),
        runtime=request.runtime,
        is_build=isinstance(request, BuildSandboxRequest),
        explain_denials=request.explain_denials,
        budget=budget(request.budget),
        read_only=_globs(
            tops, [*request.read_only, *_own_files(settings, own_tops, *_READ_BY_THE_SERVER)], "--read-only"
        ),
        hidden=_globs(tops, [*request.hide, *_own_files(settings, own_tops, *_PRIVATE_TO_THE_SERVER)], "--hide"),
        writable_git=request.writable_git,
        review=request.review,
        write_back=_globs(tops, request.write_back, "--write-back"),
        reveal=_globs([*tops, *map(posixpath.normpath, request.mounts)], request.reveal, "--reveal"),
        client_workspace=clients,
        added_secrets=_added_secrets(request),
        added_files={in_home(path, "the added file"): text for path, text in request.added_files.items()},
    )


def folders_of(path: str) -> tuple[str, ...]:
    """Of a PATH. A relative entry would mean another folder in a sandbox."""
    return tuple(dict.fromkeys(each for each in path.split(":") if each.startswith("/") and each.isprintable()))


def check_supported(request: CreateRequest, driver: DriverKind) -> None:
    for name, option in OPTIONS.items():
        if (refusal := option.refusal(driver)) and getattr(request, name) != CreateRequest.model_fields[name].default:
            raise InvalidInput(refusal)


def secrets_of(request: CreateRequest) -> tuple[dict[str, Secret], dict[str, tuple[str, ...]]]:
    """The value and the hosts of each `--secret`, by its variable."""
    values: dict[str, Secret] = {}
    hosts: dict[str, tuple[str, ...]] = {}
    for key, text in request.secrets.items():
        variable, at, pattern = key.partition("@")
        if not at:
            raise InvalidInput("--secret needs VAR@HOST, such as TOKEN@api.example.com")
        value = parse_value(text.get_secret_value(), f"the secret {check_variable(variable, '--secret')}")
        if values.setdefault(variable, value).reveal() != value.reveal():
            raise InvalidInput(f"the secret {variable} has two values; use another variable for each")
        if variable in request.env:
            raise InvalidInput(f"{variable} is both -e and --secret; remove the -e")
        hosts[variable] = (*hosts.get(variable, ()), *map(str, parse_hosts([pattern], "--secret")))
    return values, hosts


def timer(text: str | None, option: str) -> float | None:
    if text is None or text.lower() in ("off", "never"):
        return None
    if not (seconds := parse_duration(text, option)):
        raise InvalidInput(f"{option} cannot be zero; write a duration such as 10m, or `off`")
    return seconds


def budget(text: str | None) -> int | None:
    return None if text is None or text.lower() == "off" else parse_budget(text, "--budget")


def check_env(env: dict[str, str]) -> dict[str, str]:
    if any(not name or "=" in name for name in env):
        raise InvalidInput("-e needs NAME=VALUE, with a name before the first =")
    return env


def check_workdir(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidInput(f"-w {quoted(path)} is not absolute; write a path such as /workspace/src")
    return path


def _added_secrets(request: CreateRequest) -> tuple[str, ...]:
    if not {key.partition("@")[0] for key in request.secrets}.issuperset(request.added_secrets):
        raise InvalidInput("added_secrets holds what is no variable of `secrets`; name only those")
    return tuple(dict.fromkeys(request.added_secrets))


def _client_folder(given: str) -> str:
    """Only a name here: nothing of the server's is opened at it."""
    if not given.startswith("/") or not given.isprintable() or len(given) > 1024:
        raise InvalidInput(f"--workspace {quoted(given)} is no absolute, printable path of up to 1024 characters")
    return posixpath.normpath("/" + given.lstrip("/"))


def _globs(tops: list[str], given: list[str], option: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(globs.within(tops, each, option) for each in given))


def _own_files(settings: Settings, tops: list[str], *variables: str) -> list[str]:
    """Those that lie in the workspace."""
    files = [settings.variables[name] for name in variables if name in settings.variables]
    return globs.of_files(files, tops[0]) if tops else []


def _resource(name: str, text: str | None, ceiling: int | None, runtime: str | None) -> int:
    parse, show, least, default, most = _RESOURCES[name]
    default = limits.DEFAULT_GVISOR_PIDS if (name, runtime) == ("pids", GVISOR) else default
    variable = f"STOCKADE_MAX_{name.upper()}"
    if text is None:
        if ceiling is not None and ceiling < least:
            raise InvalidInput(f"{variable} is {show(ceiling)}, and a sandbox needs {show(least)}; raise it")
        return min(default, ceiling or default)
    amount = parse(text, f"--{name}")
    if ceiling is not None and amount > ceiling:
        raise InvalidInput(
            f"--{name} {text} is over this install's ceiling of {show(ceiling)} ({variable}); ask for less"
        )
    if not least <= amount <= most:
        raise InvalidInput(f"--{name} {text} is out of range; ask for between {show(least)} and {show(most)}")
    return amount


def _volume(text: str) -> VolumeMount:
    name, colon, path = text.partition(":")
    if not colon or "/" in name or name.startswith(".") or ":" in path:
        raise InvalidInput(f"--volume {quoted(text)} is not NAME:/PATH; for a host folder, use --workspace or --mount")
    return VolumeMount(check_name(name, "volume"), _mount_point(path, "--volume"))


def _mount_point(given: str, option: str) -> str:
    if not given.startswith("/") or not given.isprintable() or len(given) > 1024:
        raise InvalidInput(f"{option}: {quoted(given)} is not an absolute path; write one like /data")
    path = posixpath.normpath("/" + given.lstrip("/"))
    if path in ("/", "/etc") or any(path == each or path.startswith(f"{each}/") for each in _RESERVED):
        raise InvalidInput(f"{option}: the sandbox needs {path} as it is; choose another folder")
    return path


def exposed_ports(texts: list[str], host_ports: tuple[int, ...]) -> tuple[int, ...]:
    ports = _ports(texts, "--port")
    if both := [each for each in ports if each in host_ports]:
        raise InvalidInput(f"port {both[0]} is the host's, by --host-port, so it cannot be exposed; serve on another")
    return ports


def check_allow(patterns: list[str]) -> None:
    for rule in Policy.EMPTY.allowing(patterns).rules:
        [pattern] = rule.patterns
        is_loopback = pattern.network.is_loopback if pattern.network else pattern.labels[-1] == "localhost"
        if is_loopback and pattern.port:
            raise InvalidInput(
                f"--allow {pattern}: that is the sandbox's own, and needs no rule; "
                f"for the host's, start a new sandbox with --host-port {pattern.port}"
            )


def _ports(texts: list[str], option: str) -> tuple[int, ...]:
    for text in texts:
        if not (text.isascii() and text.isdigit() and len(text) < 6 and 0 < int(text) < 65536) or int(text) == 53:
            raise InvalidInput(f"{option} {quoted(text)}: give the port alone, from 1 to 65535 but not 53")
    if len(ports := tuple(dict.fromkeys(map(int, texts)))) > limits.PORTS:
        raise InvalidInput(f"{option}: a sandbox has at most {limits.PORTS} such ports; drop some")
    return ports


def _labels(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if not key or "=" in key or not (key + value).isprintable() or max(len(key), len(value)) > _LABEL_LENGTH:
            raise InvalidInput(f"--label {quoted(key)}: write KEY=VALUE, each in up to {_LABEL_LENGTH} characters")
    return labels
