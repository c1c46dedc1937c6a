"""Finds the caller's registry login where Docker, Podman and skopeo keep it, to send with an image pull."""

import base64
import json
import os
import subprocess
from typing import Any

from stockade.model.errors import InvalidInput
from stockade.model.image_names import InFile, parse_image

_HELPER_SECONDS = 60


def logins_for(reference: str) -> dict[str, dict[str, str]]:
    name = parse_image(reference)
    if isinstance(name, InFile):
        return {}
    for file in _files():
        try:
            with open(file, "rb") as opened:
                found = _from_config(json.load(opened), name.registry)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, AttributeError, TypeError, KeyError):
            raise InvalidInput(f"cannot read the registry logins in {file}; repair the file, or log in again") from None
        if found:
            return found
    return {}


def _files() -> list[str]:
    env, home, runtime = os.environ, os.path.expanduser("~"), os.environ.get("XDG_RUNTIME_DIR")
    if env.get("REGISTRY_AUTH_FILE"):
        return [env["REGISTRY_AUTH_FILE"]]
    return [
        f"{runtime}/containers/auth.json" if runtime else f"/run/containers/{os.getuid()}/auth.json",
        f"{env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/containers/auth.json",
        f"{env.get('DOCKER_CONFIG') or f'{home}/.docker'}/config.json",
    ]


def _from_config(config: dict[str, Any], registry: str) -> dict[str, dict[str, str]]:
    found, entries, helpers = {}, config.get("auths") or {}, config.get("credHelpers") or {}
    for key in (each for each in {*entries, *helpers} if _is_for(each, registry)):
        entry = {
            name: value for name, value in entries.get(key, {}).items() if name in ("auth", "identitytoken") and value
        }
        if helper := helpers.get(key) or (None if entry else config.get("credsStore")):
            entry = _from_helper(helper, key)
        if entry:
            found[key] = entry
    return found


def _is_for(key: str, registry: str) -> bool:
    host = key.rpartition("://")[2].partition("/")[0]
    return _short(host) == _short(registry)


def _short(host: str) -> str:
    """The default registry goes by several names, and by none."""
    return "" if host.removeprefix("index.").split(".") == ["docker", "io"] else host


def _from_helper(helper: str, key: str) -> dict[str, str]:
    program = f"docker-credential-{helper}"
    try:
        answer = subprocess.run([program, "get"], input=key.encode(), capture_output=True, timeout=_HELPER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        raise InvalidInput(f"cannot run {program}, which holds your registry login; put it on PATH") from None
    if answer.returncode != 0:  # It holds none.
        return {}
    login = json.loads(answer.stdout)
    if login["Username"] == "<token>":
        return {"auth": base64.b64encode(b"<token>:").decode(), "identitytoken": login["Secret"]}
    return {"auth": base64.b64encode(f"{login['Username']}:{login['Secret']}".encode()).decode()}
