"""Turns the options that the command or the SDK was given into the API's request for a new sandbox."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from stockade.client.local_files import image_reference, policy_request, read_text
from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.options import AGENT_OPTIONS, OPTIONS, Path, names_shaped
from stockade.model.text import is_variable
from stockade.text import globs


def creation_request(given: Mapping[str, Any]) -> dict[str, Any]:
    """The profile is merged in, files are read and paths made absolute. Holds `rm` too, if the profile does.

    It may hold `warnings`, which `creation.create` takes out and shows.
    """
    options = {name: value for name, value in given.items() if value is not None}
    for name in names_shaped("list"):
        values = options.get(name, ())
        options[name] = [str(each) for each in ([values] if isinstance(values, str | int | os.PathLike) else values)]
    if (profile := options.pop("profile", None)) is not None:
        from stockade.client.profile import read_profile  # YAML is slow to import.

        options = merged(read_profile(os.fspath(profile)), options)
    own_files = [] if profile is None else [profile]
    if "policy" in options:
        policy, options["policy"] = options["policy"], policy_request(options["policy"])
        own_files += [] if isinstance(policy, Mapping) or isinstance(options["policy"], str) else [policy]
    if "image" in options:
        options["image"] = image_reference(options["image"])
    for name, value in options.items():
        if name in OPTIONS and (option := OPTIONS[name]).host_folder:
            flag = option.flags[-1]
            options[name] = (
                [_folder(each, flag) for each in value] if option.shape == "list" else _folder(os.fspath(value), flag)
            )
    if "workspace" in options:
        options["read_only"] += globs.of_files(own_files, options["workspace"])  # The rules of its next run.
    options["command"] = argv_of(options.get("command", ()))
    request = {name: plain(value) for name, value in options.items() if name not in AGENT_OPTIONS}
    packages, fetches, branches = request.pop("packages"), request.pop("git_fetch", False), request.pop("git_push")
    if packages or fetches or branches:
        from stockade.client.dependencies.request import add_to  # Most runs need none of it.

        add_to(request, packages, fetches, branches)
    return request


def plain(value: object) -> Any:
    """As JSON takes it: a path as text, and any mapping as a dict."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def argv_of(command: Sequence[str] | str) -> list[str]:
    """A string is a shell's script."""
    return ["/bin/sh", "-c", command] if isinstance(command, str) else list(map(str, command))


def secret_from_environment(option: str, workspace: Path | None = None) -> str:
    """The value for VAR@PATTERN. No message shows what was written: by a slip, that may be the secret."""
    variable, at, _ = option.partition("@")
    if (
        variable
        and variable not in os.environ
        and (holders := [name for name, value in os.environ.items() if value == variable])
    ):
        raise InvalidInput(f"--secret takes a variable's name, not its value; write {holders[0]}@HOST, with no $")
    if not at or not is_variable(variable):
        raise InvalidInput("--secret needs VAR@HOST, such as TOKEN@api.example.com, with the value in $TOKEN")
    if variable not in os.environ and workspace and (value := _from_env_file(variable, workspace)):
        return value
    if variable not in os.environ:
        hint = f"; under sudo, add --preserve-env={variable}" if "SUDO_USER" in os.environ else ""
        raise InvalidInput(
            f"--secret: the variable {variable} is not set; export it first, or put it in the workspace's .env{hint}"
        )
    return os.environ[variable]


def looks_secret(variable: str, value: str) -> bool:
    from stockade.workspace.secrets.values import secret_parts  # Its patterns take time to compile.

    return bool(secret_parts(variable, os.fsencode(value[: limits.SECRET_BYTES])))


def warnings_about_env(env: Mapping[str, str]) -> list[str]:
    return [
        f"-e {name} looks like a secret, and the agent can read it; for HTTP, keep it outside with --secret {name}@HOST"
        for name, value in env.items()
        if len(value) >= limits.SCRUBBED_LENGTH and is_variable(name) and looks_secret(name, value)
    ]


def _from_env_file(variable: str, workspace: Path) -> str | None:
    from stockade.workspace.secrets.masking import value_of

    for name in (".env.local", ".env"):  # In the order in which dotenv's users let one override the other.
        file = os.path.join(os.path.expanduser(workspace), name)
        if os.path.isfile(file) and (value := value_of(read_text(file, "file").encode(), variable)):
            return value.decode()
    return None


def _folder(given: str, option: str) -> str:
    """Links are left to the server, which knows those that a sandbox could have made."""
    if not given:
        raise InvalidInput(f"{option} is empty; name a folder")
    folder = os.path.expanduser(given)
    folder = folder if os.path.isabs(folder) else os.path.join(os.getcwd(), folder)
    if os.path.realpath(folder) == os.path.realpath(os.path.expanduser("~")):
        raise InvalidInput(
            f"{option} {os.path.normpath(folder)} is a whole home, with its keys and logins; name a folder inside it"
        )
    return folder


def merged(profile: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The options win. Lists add up, but for a volume at the same path."""
    both = {**profile, **options}
    places = {each.partition(":")[2] for each in options["volumes"]}
    profile["volumes"] = [each for each in profile.get("volumes", ()) if each.partition(":")[2] not in places]
    for name in names_shaped("list"):
        both[name] = [*profile.get(name, ()), *options[name]]
    given = {key.partition("@")[0]: value for key, value in options.get("secrets", {}).items()}
    profile["secrets"] = {
        key: given.get(key.partition("@")[0]) or secret_from_environment(key, both.get("workspace"))
        for key in profile.get("secrets", ())
    }
    for name in names_shaped("mapping"):
        both[name] = {**profile.get(name, {}), **options.get(name, {})}
    return both
