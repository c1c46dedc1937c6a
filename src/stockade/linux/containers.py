"""Says what a container must allow, for errors of a server that runs in one."""

import os

_MARKS = ("/.dockerenv", "/run/.containerenv")  # Docker's and Podman's.


def advice() -> str:
    """The end of a message about a sandbox that could not be built. Empty outside a container."""
    if not any(map(os.path.exists, _MARKS)):
        return ""
    return (
        "; this is a container, which has to be started with `--privileged --cgroupns=host`, "
        "and with STOCKADE_HOME on a volume"
    )
