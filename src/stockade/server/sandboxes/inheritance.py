"""What a new sandbox takes over from a snapshot, and a fork from its parent. For `Admission`."""

import dataclasses

from stockade.drivers.driver import Snapshot
from stockade.model import clock
from stockade.model.errors import InvalidInput
from stockade.model.spec import HOST_IMAGE, WORKSPACE, SandboxSpec
from stockade.model.workspace_layout import BORROWED
from stockade.server.callers import Caller
from stockade.server.credentials.provisioning import secret_key
from stockade.server.registry import Sandbox
from stockade.server.requests import CreateRequest
from stockade.server.settings import Settings
from stockade.server.store.sandboxes import Lease, StoredSandbox


def with_defaults(request: CreateRequest, snapshot: Snapshot) -> CreateRequest:
    return request.model_copy(update={"image": snapshot.image if request.image is None else request.image})


def with_files(spec: SandboxSpec, snapshot: Snapshot) -> SandboxSpec:
    """A volume or a workspace takes the place of the snapshot's folder, so none of its files reaches either."""
    covered = {*(each.path for each in spec.volumes), *spec.mounts}
    if spec.any_workspace:
        covered.update((*spec.workspace_paths, BORROWED))
    layers = {path: each for path, each in snapshot.layers.items() if path not in covered}
    has_second_path = WORKSPACE in layers and snapshot.workspace not in (*covered, *spec.writable)
    return dataclasses.replace(
        spec,
        layers=layers,
        former_workspace=snapshot.workspace if has_second_path else None,
        former_placeholders={} if spec.any_workspace else snapshot.placeholders,
    )


def spec_of_fork(caller: Caller, parent: StoredSandbox, settings: Settings) -> SandboxSpec:
    """Without all through which it would change its parent's files or the host's, and without a main command."""
    spec = parent.spec
    has_folders = spec.mounts or spec.callers_path or (spec.writable and spec.image.reference == HOST_IMAGE)
    if has_folders or spec.host_ports or spec.added_ports:
        caller.require_admin("fork a sandbox that has the host's folders, tools or ports")
    for (name, ceiling), amount in zip(settings.ceilings.items(), dataclasses.astuple(spec.resources), strict=True):
        if ceiling is not None and amount > ceiling:
            raise InvalidInput(
                f"the --{name} of {parent.name} is over this install's ceiling (STOCKADE_MAX_{name.upper()}); "
                "take a snapshot, and start from that with less"
            )
    return dataclasses.replace(
        spec,
        command=(),
        volumes=(),
        workspace=None,
        client_workspace=None,
        read_only=(),
        hidden=(),
        writable_git=False,
        review=False,
        write_back=(),
        snapshot=None,
        forked_from=parent.name,
    )


def fork_of(parent: Sandbox, sandbox_id: str, name: str, spec: SandboxSpec, lease: Lease | None) -> Sandbox:
    """With its parent's rules and `--secret`s. Its CA, placeholders, port tokens and exceptions will be its own."""
    now, hosts = clock.now(), parent.stored.secret_hosts
    choice = dataclasses.replace(parent.stored.policy, excepted=(), approved=())
    stored = StoredSandbox(
        sandbox_id, name, parent.stored.owner, spec, choice, now, changed=now, lease=lease, secret_hosts=hosts
    )
    return Sandbox(stored, {key: parent.secrets[key] for key in map(secret_key, hosts)}, parent.own_policy)


def warnings_about_source(source: StoredSandbox) -> list[str]:
    return [f"the volume {each.name} at {each.path} is left out" for each in source.spec.volumes]


def warnings_about_use(spec: SandboxSpec, snapshot: Snapshot) -> list[str]:
    covered = sorted(snapshot.layers.keys() - spec.layers.keys() - {BORROWED})
    warnings = [f"the snapshot's {path} is left out, since an option puts another folder there" for path in covered]
    if spec.image.reference == snapshot.image and spec.image.digest != snapshot.image_digest:
        warnings.append(f"the image {snapshot.image} has changed since the snapshot was taken")
    return warnings
