"""What the local driver knows of a spare: a sandbox that was built before its request, and has run no command."""

import dataclasses
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from stockade.drivers.driver import Plan
from stockade.drivers.local.images import host_image, java_trust
from stockade.drivers.local.images.layers import stamp
from stockade.drivers.local.images.user_tools import Tools
from stockade.drivers.local.instance import LocalInstance
from stockade.drivers.local.launcher import program as launcher
from stockade.linux.capture_listeners import Listeners
from stockade.linux.homes import homes
from stockade.model.spec import SYSTEM_FOLDERS, SandboxSpec

# The driver reads none of these, and one variable of `env`. All else has to be the same in a spare and its request.
_THE_SERVERS = """
    workdir ports command first_settings labels auto_stop auto_delete explain_denials added_ports added_secrets
    added_files budget
""".split()


def shape_of(spec: SandboxSpec) -> SandboxSpec | None:
    """None where a start has to look at the user's files, or holds them, and where no launcher could end a spare."""
    has_files = spec.any_workspace or spec.mounts or spec.writable or spec.volumes or spec.layers
    if has_files or launcher.program_for(spec) is None:
        return None
    plain = SandboxSpec(spec.resources)
    env = {name: value for name, value in spec.env.items() if name == java_trust.VARIABLE}
    return dataclasses.replace(spec, env=env, **{name: getattr(plain, name) for name in _THE_SERVERS})


def look_at_host(spec: SandboxSpec, tools: Tools, image_files: Path | None) -> object:
    """What a root folder is made from, apart from the shared layers. A spare serves only while this is the same."""
    paths = [str(image_files)] if image_files else []
    if spec.image.is_host:
        paths += [*SYSTEM_FOLDERS, *spec.search_path, *tools.shown, *java_trust.USUAL_FOLDERS]
    return tools, set(homes()), host_image.mounts_within(list(SYSTEM_FOLDERS)), list(map(_stamp_of, paths))


def _stamp_of(path: str) -> int | None:
    try:
        return stamp(os.stat(path))
    except OSError:
        return None


@dataclass(frozen=True, slots=True)
class Spare:
    """It is locked down, and nothing serves its listeners yet."""

    plan: Plan
    host: object  # From `look_at_host`.
    instance: LocalInstance
    listeners: list[Listeners]
    tether: socket.socket

    def was_built_for(self, plan: Plan) -> bool:
        shape = shape_of(plan.spec)
        return shape is not None and dataclasses.replace(plan, spec=shape) == self.plan

    def untie(self) -> bool:
        """From now on it outlives the server, as any sandbox does. False if it has ended."""
        with self.tether:
            try:
                return self.tether.send(b"k", socket.MSG_NOSIGNAL) == 1
            except OSError:
                return False

    def close(self) -> None:
        self.tether.close()
        for family in self.listeners:
            family.close()
