"""Says why a command that the user has on the host is missing in a sandbox of the `host` image."""

import os

from stockade.linux.homes import homes
from stockade.model.paths import lies_in
from stockade.model.spec import HOME, SandboxSpec

_LISTED = 3
_MOUNT = "homes are hidden from a sandbox: if the program lies in yours, bring its folder in with --mount DIR"
_PATH = "a sandbox has the programs that were on your PATH when it was made; bring in others with --mount DIR"


def cause_for(spec: SandboxSpec, program: str) -> str:
    if not spec.callers_path:
        return _MOUNT
    places = [program] if "/" in program else [f"{folder}/{program}" for folder in spec.callers_path]
    for place in filter(os.path.isfile, filter(os.path.isabs, places)):
        real_folder = os.path.realpath(os.path.dirname(place))
        for key in (f"{real_folder}/{os.path.basename(place)}", real_folder):
            if key in spec.not_lent:
                return f"{place} {spec.not_lent[key]}"
        if "/" not in program:
            return f"{place} came after the sandbox's start, or needs a file that is not lent; restart, or use --mount"
        if any(lies_in(place, home) for home in homes() - {HOME}):
            return f"{place} lies in a home, and is not on your PATH; bring its folder in with --mount DIR"
    return (
        "it is not on your PATH on the host either; put it there, or use --mount DIR" if "/" not in program else _PATH
    )


def possible_causes(spec: SandboxSpec) -> str:
    """For a command that a shell did not find, and whose name is unknown."""
    if not spec.callers_path:
        return _MOUNT
    causes = [f"{path} {reason}" for path, reason in list(spec.not_lent.items())[:_LISTED]]
    return ". ".join([_PATH, *(f"Not lent: {each}" for each in causes)])
