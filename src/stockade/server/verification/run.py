"""Runs all the checks of `stockade verify` in order, for its route."""

from stockade.drivers.local import programs
from stockade.install import home
from stockade.model.errors import SandboxFailed, StockadeError
from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.verification import confinement, network, resources, workspace
from stockade.server.verification.rows import Row
from stockade.server.verification.trial import trial

_OPTIONAL = ("busybox", *programs.FOR_IMAGES)


async def verify(platform: Platform, caller: Caller, image: str | None, runtime: str | None) -> list[Row]:
    caller.require_admin("verify the install")
    options: dict[str, object] = {"image": image, "runtime": runtime}
    rows: list[Row] = []
    try:
        if not platform.store.replica and not all(map(programs.locate, programs.REQUIRED)):
            programs.require(programs.REQUIRED + _OPTIONAL)  # So that one command installs them all.
        async with (
            network.Canaries.started(platform, caller) as canaries,
            trial(platform, caller, **options, **canaries.options) as box,
        ):
            seen = await box.ask("inside", str(platform.home / home.LOCK))
            rows += [_optional_programs(platform), *confinement.rows(box, seen, platform.capabilities.runtime_class)]
            rows += await network.rows(box, canaries, seen)
        rows += await resources.rows(platform, caller, box, options)
        rows += await workspace.rows(platform, caller, options)
    except (StockadeError, OSError) as error:
        rows.append(Row("the remaining guarantees" if rows else "prerequisites", "fail", str(error)))
    return rows


def _optional_programs(platform: Platform) -> Row:
    try:
        if not platform.store.replica:
            programs.require(_OPTIONAL)
    except SandboxFailed as lack:
        return Row("prerequisites", "warn", f"for copying files and for images: {lack}")
    return Row("prerequisites", "pass", "a sandbox starts")
