"""Routes for named policies, the ceiling, and what past digests stood for."""

import asyncio
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fastapi import APIRouter

from stockade.model import limits
from stockade.model.clock import format_time
from stockade.model.errors import Conflict, InvalidInput, NotFound, Unavailable
from stockade.model.text import check_name, printable, quoted
from stockade.policy.loader import MISTAKES_SHOWN, Loaded
from stockade.policy.tools.explanation import Explanation
from stockade.policy.trials import Trial, failures
from stockade.server.api.context import TheCaller, ThePlatform
from stockade.server.callers import Caller, Role
from stockade.server.platform import Platform
from stockade.server.requests import PolicyText
from stockade.server.store.calls import distinct_calls
from stockade.server.store.policies import CEILING, Version

router = APIRouter(tags=["policies"])


@dataclass
class VersionView:
    """One version of a named policy or of the ceiling."""

    name: str
    version: int
    time: str
    actor: str
    deleted: bool

    @classmethod
    def of(cls, version: Version) -> "VersionView":
        return cls(version.name, version.version, format_time(version.time), version.actor, version.hash is None)


@dataclass
class StoredPolicy:
    """The text of one version, and the list of all."""

    name: str
    version: int
    text: str | None
    versions: list[VersionView]


@dataclass
class Accepted:
    """The result of checking or storing a policy."""

    rules: int
    warnings: list[str]
    version: int | None = None


@dataclass
class EffectiveView:
    """The parts of the effective policy that a digest stands for."""

    digest: str
    text: str | None
    allow: list[str]
    added: dict[str, str]  # The rules of a preset and of options, by their source.
    exceptions: list[str]
    ceiling: str | None


@router.get("/policies")
async def list_policies(platform: ThePlatform) -> list[VersionView]:
    return [VersionView.of(each.version) for name, each in sorted(platform.policies.current.items()) if name != CEILING]


@router.get("/policies/{name}")
async def get_policy(platform: ThePlatform, name: str, version: int | None = None) -> StoredPolicy:
    """A past `version` can be had after the policy is deleted, too."""
    if version is None:
        platform.policies.named(name)
    return await _get(platform, check_name(name, "policy"), version)


@router.put("/policies/{name}")
async def set_policy(platform: ThePlatform, caller: TheCaller, name: str, body: PolicyText) -> Accepted:
    """In force in every sandbox that uses it when this answers."""
    return await _set(platform, caller, check_name(name, "policy"), body)


@router.delete("/policies/{name}", status_code=204)
async def delete_policy(platform: ThePlatform, caller: TheCaller, name: str) -> None:
    """Sandboxes that use it are denied everything."""
    await platform.whole(platform.policies.delete(caller, check_name(name, "policy")))


@router.get("/ceiling")
async def get_ceiling(platform: ThePlatform, version: int | None = None) -> StoredPolicy:
    """`text` is null when there is none."""
    return await _get(platform, CEILING, version)


@router.put("/ceiling")
async def set_ceiling(platform: ThePlatform, caller: TheCaller, body: PolicyText) -> Accepted:
    return await _set(platform, caller, CEILING, body)


@router.delete("/ceiling", status_code=204)
async def delete_ceiling(platform: ThePlatform, caller: TheCaller) -> None:
    await platform.whole(platform.policies.delete(caller, CEILING))


@router.post("/policy-check")
async def check_policy(platform: ThePlatform, caller: TheCaller, body: PolicyText) -> Accepted:
    """Changes nothing. Also holds the policy against the caller's credentials."""
    return (await _check(platform, caller, body))[1]


@router.get("/sandboxes/{name}/explain")
async def explain_call(platform: ThePlatform, caller: TheCaller, name: str, call: str) -> Explanation:
    """What the sandbox's policy, exceptions and ceiling say about a `call` such as `GET https://example.com/`."""
    sandbox = platform.sandboxes.find(caller, name)
    return Explanation.of(Trial.parse(call), platform.grants.effective(sandbox, sandbox.stored.policy)[1])


@router.get("/calls")
async def list_calls(platform: ThePlatform, caller: TheCaller, sandbox: str) -> list[dict[str, Any]]:
    """The distinct calls in the records of the latest sandbox with this name, which may have been deleted."""
    if problem := await platform.trail.catch_up():
        raise Unavailable(problem)
    owner = caller.user if caller.role is Role.USER else None
    calls = await asyncio.to_thread(distinct_calls, platform.store.database, sandbox, owner, limits.CALLS_LEARNED + 1)
    if calls is None:
        fix = "give a run a name with --name, or find one in `stockade audit`"
        raise NotFound(f"there are no records of a sandbox {quoted(sandbox)}; {fix}")
    if len(calls) > limits.CALLS_LEARNED:
        raise Conflict(f"{sandbox} made over {limits.CALLS_LEARNED} distinct calls; take a shorter run of the job")
    return calls


@router.get("/digests/{digest}")
async def get_effective_policy(platform: ThePlatform, caller: TheCaller, digest: str) -> EffectiveView:
    """What the `policy` of an audit record stood for."""
    stored = platform.store.policies

    def read() -> EffectiveView:
        parts = stored.effective(digest, caller.user if caller.role is Role.USER else None)
        if parts is None:
            raise NotFound(f"no policy has had the digest {quoted(digest)}; take one from `stockade audit --json`")
        text, ceiling = (parts[name] and stored.text(parts[name]) for name in ("text", "ceiling"))
        return EffectiveView(digest, text, parts["allow"], parts.get("added", {}), parts["exceptions"], ceiling)

    return await asyncio.to_thread(read)


async def _check(platform: Platform, caller: Caller, body: PolicyText) -> tuple[Loaded, Accepted]:
    loaded = await platform.policies.parse(body.text, printable(body.source))
    missing = platform.grants.missing_credentials(caller.user, loaded.policy)
    return loaded, Accepted(len(loaded.policy.rules), [*loaded.warnings, *missing])


async def _get(platform: Platform, name: str, number: int | None) -> StoredPolicy:
    versions = await asyncio.to_thread(platform.store.policies.versions, name)
    hashes = {each.version: each.hash for each in versions}
    if number is not None and number not in hashes:
        kept = f"versions {min(hashes)} to {max(hashes)}" if hashes else "no versions"
        raise NotFound(f"the policy {name} has {kept}, and no version {number}")
    text_hash = hashes.get(number := number or max(hashes, default=0))
    text = await asyncio.to_thread(platform.store.policies.text, text_hash) if text_hash else None
    return StoredPolicy(name, number, text, list(map(VersionView.of, versions)))


async def _set(platform: Platform, caller: Caller, name: str, body: PolicyText) -> Accepted:
    caller.require_admin("change a shared policy")
    checked, accepted = await _check(platform, caller, body)  # First under the file's name, for its messages.
    if failed := await asyncio.to_thread(list, islice(failures(checked.tests, checked.policy), MISTAKES_SHOWN)):
        raise InvalidInput("\n".join(failed))
    loaded = await platform.policies.parse(body.text, name)
    accepted.version = (await platform.whole(platform.policies.set(caller, name, body.text, loaded.policy))).version
    return accepted
