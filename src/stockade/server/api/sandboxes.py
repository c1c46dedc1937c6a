"""Routes for sandboxes, their leases and their volumes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from stockade.concurrency.tasks import race
from stockade.drivers.driver import Usage, Volume
from stockade.model import limits
from stockade.model.clock import format_time
from stockade.model.errors import Conflict
from stockade.model.record import Subject
from stockade.model.spec import Resources, State, VolumeMount
from stockade.model.text import check_name, check_user
from stockade.model.usage import TokenUsage
from stockade.policy.calls import Call
from stockade.server.api.context import Labels, TheCaller, ThePlatform
from stockade.server.callers import Caller, Role
from stockade.server.platform import Platform
from stockade.server.proxies.grants import PROXY_PASSWORD, exceptions_of
from stockade.server.registry import Sandbox
from stockade.server.requests import Body, CreateRequest, ForkRequest, PolicyOptions
from stockade.server.sandboxes import incidents

router = APIRouter(tags=["sandboxes"])

_HEARTBEAT_SECONDS = 15.0


@dataclass
class PortView:
    """An exposed port and its URL."""

    port: int
    url: str | None


@dataclass
class PolicyView:
    """Where a sandbox's rules come from."""

    name: str | None
    file: str | None
    allow: list[str]
    added: list[str]  # The presets and options that have rules of their own.
    exceptions: list[str]
    digest: str | None


@dataclass
class SandboxView:
    """A sandbox, as `stockade sandbox get --json` prints it."""

    name: str
    id: str
    owner: str
    state: State
    cause: str | None
    created: str
    changed: str
    image: str
    image_digest: str | None
    snapshot: str | None
    forked_from: str | None
    command: list[str]
    exit_code: int | None
    incidents: list[str]
    policy: PolicyView
    credentials: list[str]
    ports: list[PortView]
    host_ports: list[int]
    labels: dict[str, str]
    runtime: str | None
    workspace: str | None
    read_only: list[str]
    hide: list[str]
    review: bool
    write_back: list[str]
    reveal: list[str]
    mounts: list[str]
    writable: list[str]
    volumes: list[VolumeMount]
    limits: Resources
    unenforced: list[str]
    usage: Usage | None
    tokens: TokenUsage
    budget: int | None  # From `--budget`. A rule may have its own.
    auto_stop: float | None
    auto_delete: float | None
    ca_certificate: str | None
    warnings: list[str]


class CallRequest(Body):
    """One network call, as an audit record names it."""

    host: str
    port: int | None = None
    method: str | None = None
    path: str | None = None


def _view(platform: Platform, caller: Caller, sandbox: Sandbox, warnings: list[str] | None = None) -> SandboxView:
    usage = incidents.observe(sandbox)
    stored, spec, choice = sandbox.stored, sandbox.stored.spec, sandbox.stored.policy
    may_visit = caller.role is not Role.AUDITOR and not caller.in_console
    return SandboxView(
        stored.name,
        stored.id,
        stored.owner,
        stored.state,
        stored.cause,
        format_time(stored.created),
        format_time(stored.changed),
        spec.image.reference,
        spec.image.digest,
        spec.snapshot,
        spec.forked_from,
        list(spec.command),
        stored.exit_code,
        list(stored.incidents.values()),
        PolicyView(
            choice.name,
            choice.hash and choice.source,
            [*choice.allow, *choice.secret_hosts],
            [source for source, _ in choice.added],
            exceptions_of(choice),
            stored.digest,
        ),
        list(stored.credentials),
        [PortView(port, platform.ports.url(sandbox, port) if may_visit else None) for port in spec.ports],
        list(spec.host_ports),
        spec.labels,
        spec.runtime,
        spec.any_workspace,
        list(spec.read_only),
        list(spec.hidden),
        spec.review,
        list(spec.write_back),
        list(spec.reveal),
        list(spec.mounts),
        list(spec.writable),
        list(spec.volumes),
        spec.resources,
        list(spec.unenforced),
        usage,
        stored.tokens,
        spec.budget,
        spec.auto_stop,
        spec.auto_delete,
        stored.ca_certificate,
        warnings or [],
    )


@router.post("/sandboxes", status_code=201)
async def create_sandbox(
    platform: ThePlatform,
    caller: TheCaller,
    request: CreateRequest,
    path: Annotated[str, Query(max_length=limits.CALLERS_PATH_CHARACTERS)] = "",
) -> SandboxView:
    """Answers once the sandbox runs. The host image has the tools on `path`, a local admin's PATH."""
    request = await platform.builds.with_setup_done(caller, request)
    return _view(platform, caller, *await platform.whole(platform.admission.create(caller, request, path)))


@router.get("/sandboxes")
async def list_sandboxes(platform: ThePlatform, caller: TheCaller, labels: Labels) -> list[SandboxView]:
    return [_view(platform, caller, each) for each in await platform.sandboxes.visible(caller, labels)]


@router.get("/sandboxes/{name}")
async def get_sandbox(platform: ThePlatform, caller: TheCaller, name: str) -> SandboxView:
    sandbox = platform.sandboxes.find(caller, name)
    if sandbox.monitor is not None:
        await sandbox.monitor.refresh()
    return _view(platform, caller, sandbox)


@router.patch("/sandboxes/{name}")
async def update_sandbox(platform: ThePlatform, caller: TheCaller, name: str, request: PolicyOptions) -> SandboxView:
    """A new `policy` replaces every rule; `allow` adds rules. In force when this answers."""
    sandbox = platform.sandboxes.control(caller, name)
    return _view(platform, caller, sandbox, await platform.whole(platform.admission.update(caller, sandbox, request)))


@router.post("/sandboxes/{name}/allow")
async def allow_call(platform: ThePlatform, caller: TheCaller, name: str, request: CallRequest) -> SandboxView:
    """Makes an exception for this very call, whichever of the sandbox's own rules refused it."""
    sandbox = platform.sandboxes.control(caller, name)
    call = Call.parse(request.host, request.port, request.method, request.path)
    await platform.whole(platform.exceptions.allow(caller, sandbox, call))
    return _view(platform, caller, sandbox)


@router.put("/sandboxes/{name}/ports/{port}")
async def expose_port(platform: ThePlatform, caller: TheCaller, name: str, port: str) -> SandboxView:
    """Exposes one more port of a running sandbox. One that is exposed already keeps its URL."""
    sandbox = platform.sandboxes.control(caller, name)
    await platform.whole(platform.admission.expose(caller, sandbox, port))
    return _view(platform, caller, sandbox)


@router.post("/sandboxes/{name}/stop")
async def stop_sandbox(platform: ThePlatform, caller: TheCaller, name: str) -> SandboxView:
    sandbox = platform.sandboxes.control(caller, name)
    await platform.whole(platform.lifecycle.stop(caller, sandbox))
    return _view(platform, caller, sandbox)


@router.post("/sandboxes/{name}/start")
async def start_sandbox(platform: ThePlatform, caller: TheCaller, name: str) -> SandboxView:
    sandbox = platform.sandboxes.control(caller, name)
    return _view(platform, caller, sandbox, await platform.whole(platform.lifecycle.start(caller, sandbox)))


@router.post("/sandboxes/{name}/forks", status_code=201)
async def fork_sandbox(platform: ThePlatform, caller: TheCaller, name: str, request: ForkRequest) -> list[SandboxView]:
    """New sandboxes with its options, and its files as they are now. Answers once all run, or leaves none."""
    sandbox = platform.sandboxes.control(caller, name)
    forks = await platform.whole(platform.admission.fork(caller, sandbox, request))
    return [_view(platform, caller, *each) for each in forks]


@router.delete("/sandboxes/{name}", status_code=204)
async def delete_sandbox(platform: ThePlatform, caller: TheCaller, name: str, wait: bool = True) -> None:
    """With `wait=false`, it may answer once the sandbox is killed and unlisted, before its disk space is free."""
    sandbox, unlisted = platform.sandboxes.control(caller, name), asyncio.Event()
    if wait:
        return await platform.whole(platform.lifecycle.delete(caller, sandbox))
    deleting = platform.whole(platform.lifecycle.delete_files_last(caller, sandbox, unlisted))
    (await race(deleting, unlisted.wait())).result()


@router.get("/sandboxes/{name}/logs", response_class=Response)
async def get_logs(platform: ThePlatform, caller: TheCaller, name: str) -> Response:
    """The latest output of the main command."""
    output = await platform.logs.read_log(platform.sandboxes.find(caller, name).stored.id)
    return Response(output, media_type="application/octet-stream")


@router.get("/sandboxes/{name}/proxy-url")
async def get_proxy_url(platform: ThePlatform, caller: TheCaller, name: str) -> dict[str, str]:
    sandbox = platform.sandboxes.control(caller, name)
    sandbox.running()
    password = sandbox.secrets[PROXY_PASSWORD].reveal().decode()
    await platform.trail.record(caller, "sandbox.proxy-url", None, sandbox.subject)
    return {"url": f"http://{sandbox.stored.id}:{password}@{platform.proxy_address}"}


@router.put("/leases/{lease}", response_class=StreamingResponse)
async def hold_lease(platform: ThePlatform, caller: TheCaller, lease: str) -> StreamingResponse:
    """Held from the body's first byte, for as long as the connection stays open."""
    caller.require_writer("hold a lease")

    async def heartbeats() -> AsyncIterator[bytes]:
        async with platform.timers.lease(caller, lease):
            while not platform.stopping.is_set():
                yield b"\n"
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(platform.stopping.wait(), _HEARTBEAT_SECONDS)

    return StreamingResponse(heartbeats(), media_type="text/plain")


@router.get("/volumes")
async def list_volumes(platform: ThePlatform, caller: TheCaller) -> list[Volume]:
    return [each for each in await platform.volumes.list_volumes() if caller.sees(each.owner)]


@router.delete("/volumes/{name}", status_code=204)
async def delete_volume(platform: ThePlatform, caller: TheCaller, name: str, owner: str | None = None) -> None:
    caller.require_writer("delete a volume")
    owner = check_user(caller.acting_for(owner))
    for stored in (each.stored for each in await platform.sandboxes.everywhere(owner)):
        if any(each.name == name for each in stored.spec.volumes):
            raise Conflict(f"the sandbox {stored.name} uses the volume {name}; delete the sandbox first")
    await platform.volumes.delete_volume(owner, check_name(name, "volume"))
    platform.trail.note(caller, "volume.delete", name, Subject(owner=owner))
