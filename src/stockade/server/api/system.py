"""Routes for the server as a whole: status, halt, backup, its key, health and metrics."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Response
from fastapi.responses import JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from stockade.model.backup import Backup
from stockade.model.errors import Conflict, InvalidInput
from stockade.model.spec import State
from stockade.model.version import version
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.audit.export.following import Progress
from stockade.server.callers import BeyondRole, Role
from stockade.server.key_rotation import Rotated
from stockade.server.platform import Platform

router = APIRouter(tags=["server"])
unversioned = APIRouter(tags=["server"])

_NAMES_SHOWN = 5  # They fit on a line.


@dataclass
class Status:
    """The state of the server, as `stockade server status` shows it."""

    pid: int
    version: str
    home: str
    workers: list[int]
    sandboxes: int
    halted: bool
    halted_since: str | None
    problem: str | None
    proxy: str
    listen: str | None
    user: str
    role: str
    exports: list[Progress]
    key_rotated: str | None
    certificates: dict[str, str]  # When each ends.
    warnings: list[str]


@router.get("/server")
async def get_status(platform: ThePlatform, caller: TheCaller) -> Status:
    problem = await platform.trail.catch_up()
    rotated, warnings = await platform.key_rotation.state()
    return Status(
        os.getpid(),
        version(),
        str(platform.home),
        list(platform.data_plane.pids),
        await platform.sandboxes.count(caller),
        platform.halt.since is not None,
        platform.halt.since,
        problem,
        platform.proxy_address,
        platform.api_address,
        caller.user,
        caller.role,
        [] if caller.role is Role.USER else await platform.trail.exports(),
        rotated,
        {each.name: each.date for each in platform.certificates.expiries()},
        platform.certificates.warnings() + warnings,
    )


@router.post("/server/rotate-key")
async def rotate_key(
    platform: ThePlatform, caller: TheCaller, sha256: Annotated[str | None, Body(embed=True)] = None
) -> Rotated:
    """Replaces the master key, and answers once every value is sealed anew. On a cluster, `sha256` is that of the
    Secret's `next-key`, in hex."""
    return await platform.whole(platform.key_rotation.rotate(caller, sha256))


@router.post("/server/backup")
async def back_up(platform: ThePlatform, caller: TheCaller, file: Annotated[str, Body(embed=True)]) -> Backup:
    """The server writes `file`, an absolute path. Only on the Unix socket: a backup opens every secret."""
    caller.require_admin("make a backup")
    if platform.back_up is None:
        raise InvalidInput("a cluster is backed up with pg_dump and a copy of its Secret; see docs/guides/backup.md")
    if caller.is_remote:
        raise BeyondRole("a backup opens every secret, so no token can ask for one; run this on the server's machine")
    return await platform.whole(platform.back_up(caller, file))


@router.post("/server/stop")
async def stop_server(platform: ThePlatform, caller: TheCaller, force: bool = False) -> dict[str, int]:
    """Sandboxes go on running, with no egress until a server is back. While commands or copies run, it takes `force`,
    and cuts them off."""
    caller.require_admin("stop the server")
    if platform.store.replica:
        raise InvalidInput("Kubernetes would start it again; scale the servers with kubectl, or run `stockade halt`")
    busy = {each.stored.name: each.commands for each in platform.sandboxes if each.commands}
    if busy and not force:
        names = ", ".join(sorted(busy)[:_NAMES_SHOWN]) + (" and others" if len(busy) > _NAMES_SHOWN else "")
        raise Conflict(
            f"stopping would cut off the commands or copies that run in {names}; let them end, or add --force"
        )
    cut = sum(busy.values())
    platform.trail.note(caller, "server.stop", f"commands and copies cut off: {cut}" if cut else None)
    platform.stopping.set()
    return {"pid": os.getpid(), "commands": cut}


@router.post("/halt", status_code=204)
async def halt(platform: ThePlatform, caller: TheCaller) -> None:
    await platform.whole(platform.halt.halt(caller))


@router.post("/resume", status_code=204)
async def resume(platform: ThePlatform, caller: TheCaller) -> None:
    await platform.whole(platform.halt.resume(caller))


@unversioned.get("/health")
async def get_health(platform: ThePlatform) -> JSONResponse:
    """Needs no token. 503 while records cannot be written, or no worker runs."""
    healthy = platform.trail.is_sound and bool(platform.data_plane.count)
    return JSONResponse({"status": "ok" if healthy else "failing"}, 200 if healthy else 503)


@unversioned.get("/metrics", response_class=Response)
async def get_metrics(platform: ThePlatform, caller: TheCaller) -> Response:
    """In Prometheus's text format."""
    caller.require_overseer("read metrics")
    await platform.trail.catch_up()
    registry = CollectorRegistry()
    registry.register(_Metrics(platform, await platform.trail.exports()))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    """The Prometheus collector of the server's metrics."""

    def __init__(self, platform: Platform, exports: list[Progress]) -> None:
        self._platform, self._exports = platform, exports

    def collect(self) -> Iterator[Metric]:
        platform = self._platform
        sandboxes = GaugeMetricFamily("stockade_sandboxes", "Sandboxes in each state", labels=["state"])
        for state in State:
            sandboxes.add_metric([state], sum(each.stored.state is state for each in platform.sandboxes))
        yield sandboxes
        records = CounterMetricFamily("stockade_records", "Audit records stored", labels=["kind", "verdict"])
        for labels, count in sorted(dict(platform.store.spools.stored).items()):
            records.add_metric(labels, count)
        yield records
        yield GaugeMetricFamily("stockade_halted", "1 during a halt", platform.halt.since is not None)
        yield GaugeMetricFamily(
            "stockade_audit_failing", "1 while records cannot be written", not platform.trail.is_sound
        )
        yield GaugeMetricFamily("stockade_workers", "Workers running", platform.data_plane.count)
        yield CounterMetricFamily("stockade_worker_restarts", "Workers replaced", platform.data_plane.restarts)
        waiting = GaugeMetricFamily("stockade_export_waiting", "Records not exported yet", labels=["destination"])
        rejected = CounterMetricFamily("stockade_export_rejected", "Records rejected for good", labels=["destination"])
        for export in self._exports:
            waiting.add_metric([export.destination], export.waiting)
            rejected.add_metric([export.destination], export.rejected)
        yield from (waiting, rejected)
        ends = GaugeMetricFamily("stockade_certificate_end_timestamp_seconds", "When it ends", labels=["certificate"])
        due = GaugeMetricFamily("stockade_certificate_expiring", "1 once it is due for renewal", labels=["certificate"])
        for expiry in platform.certificates.expiries():
            ends.add_metric([expiry.name], expiry.ends)
            due.add_metric([expiry.name], expiry.warning is not None)
        yield from (ends, due)
