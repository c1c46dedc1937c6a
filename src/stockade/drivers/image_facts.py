"""Converts skopeo's output into an `Image`, and its errors into messages. Used by both drivers."""

import contextlib
import json
import os
import posixpath
import re

from stockade.model import limits
from stockade.model.errors import Forbidden, InvalidInput, NotFound, StockadeError
from stockade.model.spec import Image
from stockade.model.text import printable

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def image_of(reference: str, digest: str, config: bytes) -> Image:
    """umoci or skopeo has checked the types of these fields."""
    document = json.loads(config)
    machine = os.uname().machine
    if (built_for := document.get("architecture")) and built_for != _ARCHITECTURES.get(machine, machine):
        raise InvalidInput(f"the image {reference} is for {built_for!a} and this machine is {machine}; use another")
    settings = document.get("config") or {}
    workdir = settings.get("WorkingDir")
    return Image(
        reference,
        digest,
        dict(each.split("=", 1) for each in settings.get("Env") or () if "=" in each[1:]),
        posixpath.normpath("/" + workdir.lstrip("/")) if workdir else None,
        tuple(settings.get("Entrypoint") or ()),
        tuple(settings.get("Cmd") or ()),
        re.search(rb"(?<![\w./-])/workspace(?![\w.-])", config) is not None,
    )


def download_size(manifest: bytes) -> int | None:
    """The bytes of an image's layers, as its manifest declares them. Nothing has checked the manifest yet."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        total = sum(layer["size"] for layer in json.loads(manifest)["layers"])
        return int(total) if 0 < total < 2**63 else None
    return None


def digest_for_this_machine(index: bytes) -> str | None:
    """Of an image for several machines, the digest of this one's manifest."""
    machine = os.uname().machine
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        for each in json.loads(index)["manifests"]:
            if each["platform"]["architecture"] == _ARCHITECTURES.get(machine, machine):
                return each["digest"] if re.fullmatch("sha256:[0-9a-f]{64}", each["digest"]) else None
    return None


def explained(name: object, errors: str) -> StockadeError:
    last = errors.strip().rpartition("\n")[2]
    said = printable((last.partition('msg="')[2][:-1] or last).replace('\\"', '"')[-limits.RECORD_TEXT :])
    problem = f"cannot get the image {name}: {said or 'it took too long'}"
    if re.search("unauthorized|authentication required|denied: |invalid username", said, re.IGNORECASE):
        return Forbidden(f"{problem}; check the name, and log in with `docker login` or `skopeo login`")
    if re.search("manifest unknown|name unknown|not found|no such file|no descriptor", said, re.IGNORECASE):
        return NotFound(f"{problem}; check its name and tag")
    if "x509" in said:
        return InvalidInput(f"{problem}; put the registry's CA in STOCKADE_EXTRA_CA")
    return InvalidInput(problem)
