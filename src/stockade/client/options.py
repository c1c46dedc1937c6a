"""The options of a new sandbox, from the caller's side: files are read, and paths made absolute."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from stockade.model import limits
from stockade.model.errors import InvalidInput, NotFound
from stockade.model.image_names import InFile, parse_image
from stockade.model.text import Mistake, decode, is_name, is_variable
from stockade.text import globs

Path = str | os.PathLike[str]
PolicySource = Path | Mapping[str, Any]

LISTS = ("allow", "read_only", "hide", "mounts", "writable", "volumes", "ports")
MAPS = ("env", "labels", "secrets")


class Options(TypedDict, total=False):
    """One for each option of `stockade sandbox create`."""

    name: str | None
    image: str | None
    policy: PolicySource | None  # A file, a stored policy's name, or the policy itself: {"rules": [...]}.
    allow: Sequence[str]
    secrets: Mapping[str, str]  # Values by VAR@PATTERN.
    env: Mapping[str, str]
    workdir: str | None
    workspace: Path | None
    read_only: Sequence[str]  # Globs in the workspace, as is the next.
    hide: Sequence[str]
    writable_git: bool
    mounts: Sequence[Path]
    writable: Sequence[str]
    profile: Path | None
    labels: Mapping[str, str]
    volumes: Sequence[str]  # Each is NAME:/PATH.
    ports: Sequence[int]
    cpu: str | float | None
    memory: str | int | None
    pids: int | None
    disk: str | int | None
    auto_stop: str | float | None
    auto_delete: str | float | None
    runtime: str | None
    command: Sequence[str] | str | None


def creation_request(given: Mapping[str, Any]) -> dict[str, Any]:
    """Holds `rm` too, if a profile says so."""
    options = {name: value for name, value in given.items() if value is not None}
    for name in LISTS:
        values = options.get(name, ())
        options[name] = [str(each) for each in ([values] if isinstance(values, str | int | os.PathLike) else values)]
    if (profile := options.pop("profile", None)) is not None:
        from stockade.client.profile import read_profile  # YAML is slow to import.

        options = _merged(read_profile(os.fspath(profile)), options)
    own_files = [] if profile is None else [profile]
    if "policy" in options:
        policy, options["policy"] = options["policy"], policy_request(options["policy"])
        own_files += [] if isinstance(policy, Mapping) or isinstance(options["policy"], str) else [policy]
    if "image" in options:
        options["image"] = image_reference(options["image"])
    if "workspace" in options:
        options["workspace"] = _folder(os.fspath(options["workspace"]), "--workspace")
        options["read_only"] += globs.of_files(own_files, options["workspace"])  # The rules of its next run.
    options["mounts"] = [_folder(each, "--mount") for each in options["mounts"]]
    options["command"] = argv_of(options.get("command", ()))
    return {name: plain(value) for name, value in options.items()}


def plain(value: object) -> Any:
    """As JSON takes it: a path as text, and any mapping as a dict."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def argv_of(command: Sequence[str] | str) -> list[str]:
    """A string is a shell's script."""
    return ["/bin/sh", "-c", command] if isinstance(command, str) else list(map(str, command))


def policy_request(policy: PolicySource) -> dict[str, str] | str:
    if isinstance(policy, Mapping):
        return {"text": json.dumps(policy, indent=1, ensure_ascii=False), "source": "policy"}
    text = os.fspath(policy)
    is_file = (os.path.lexists(text) and not os.path.isdir(text)) or not isinstance(policy, str) or not is_name(text)
    return policy_file(text) if is_file else text


def policy_file(file: str) -> dict[str, str]:
    source = os.fsencode(file if len(file) <= 60 else os.path.basename(file)).decode(errors="replace")
    return {"text": read_text(file, "policy"), "source": source}


def read_text(file: str, what: str) -> str:
    try:
        with open(file, "rb") as opened:
            data = opened.read(limits.POLICY_BYTES + 1)
        if len(data) > limits.POLICY_BYTES:
            raise Mistake(1, f"the file is larger than {limits.POLICY_BYTES} bytes; is it the {what}?")
        text = decode(data)
        if "\0" in text:
            raise Mistake(
                text.count("\n", 0, text.index("\0")) + 1,
                f"this is not UTF-8 text; if it is the {what}, save it as UTF-8",
            )
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else InvalidInput
        raise kind(f"cannot read the {what} {file}: {error.strerror}; check the path") from None
    except Mistake as mistake:
        raise InvalidInput(f"{file}:{mistake.line}: {mistake}") from None
    return text


def image_reference(reference: str, base: str = "") -> str:
    name = parse_image(reference)
    if isinstance(name, InFile):
        return str(name._replace(path=os.path.abspath(os.path.join(base, os.path.expanduser(name.path)))))
    return reference


def secret_from_environment(option: str) -> str:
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
    if variable not in os.environ:
        hint = f"; under sudo, add --preserve-env={variable}" if "SUDO_USER" in os.environ else ""
        raise InvalidInput(f"--secret: the variable {variable} is not set; export it first{hint}")
    return os.environ[variable]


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


def _merged(profile: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The options win. Lists add up, but for a volume at the same path."""
    merged = {**profile, **options}
    places = {each.partition(":")[2] for each in options["volumes"]}
    profile["volumes"] = [each for each in profile.get("volumes", ()) if each.partition(":")[2] not in places]
    for name in LISTS:
        merged[name] = [*profile.get(name, ()), *options[name]]
    given = {key.partition("@")[0]: value for key, value in options.get("secrets", {}).items()}
    profile["secrets"] = {
        key: given.get(key.partition("@")[0]) or secret_from_environment(key) for key in profile.get("secrets", ())
    }
    for name in MAPS:
        merged[name] = {**profile.get(name, {}), **options.get(name, {})}
    return merged
