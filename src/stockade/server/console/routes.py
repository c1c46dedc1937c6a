"""Routes that the console's page reads, and the one that makes its login link."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import JSONResponse

from stockade.drivers.driver import Usage
from stockade.model import clock, limits
from stockade.model.errors import NotFound
from stockade.model.record import Reason, Verdict
from stockade.model.spec import Resources, State
from stockade.model.text import printable, quoted
from stockade.model.usage import TokenUsage
from stockade.policy.effective import EffectivePolicy
from stockade.server.api.context import LOOPBACK, TheCaller, ThePlatform
from stockade.server.api.exceptions import ExceptionView
from stockade.server.callers import Role
from stockade.server.console import credentials
from stockade.server.console.guard import PAGE
from stockade.server.console.logins import Logins
from stockade.server.registry import Sandbox
from stockade.server.sandboxes import incidents
from stockade.server.store.records import public
from stockade.server.store.timeline import Selection, Show

router = APIRouter(tags=["console"])

_UNRESOLVED = EffectivePolicy.refusing(Reason.POLICY_UNRESOLVED, "").digest

_Text = Annotated[str | None, Query(max_length=limits.RECORD_TEXT, pattern=r"^[^\x00]*$")]
_Search = Annotated[str | None, Query(max_length=limits.CONSOLE_SEARCH, pattern=r"^[^\x00]*$")]
_Seq = Annotated[int, Query(ge=0, lt=2**63)]


@dataclass
class Link:
    """A login link, and how long it is valid."""

    url: str
    seconds: float


@dataclass
class Card:
    """One sandbox in the console's overview."""

    name: str
    id: str
    owner: str
    state: State
    image: str
    notes: list[str]
    limits: Resources
    usage: Usage | None
    tokens: TokenUsage
    budget: int | None  # The lowest: its own, or that of a rule in force.


@dataclass
class Detail:
    """One sandbox's own page. `GET /v1/digests/{digest}` has its policy in force, while it runs."""

    card: Card
    digest: str | None
    is_unresolved: bool  # Every call is then denied, and the digest stands for no rules.
    policy: str | None  # The name of its policy, or of the file.
    credentials: list[str]
    exceptions: list[ExceptionView]
    client_workspace: str | None


@dataclass
class Overview:
    """What the console's first page shows."""

    user: str
    role: Role
    halted_since: str | None
    problems: list[str]
    sandboxes: list[Card]
    matching: int
    asks_usage: bool  # A card's `usage` is then missing, and each sandbox has to be asked.


@dataclass
class Folder:
    """One workspace in the console's list, with its latest sandbox. Read its log again when `revision` changes."""

    folder: str
    id: str
    sandbox: str
    revision: int


@router.post("/console/links", status_code=201)
async def make_link(platform: ThePlatform, caller: TheCaller, request: Request) -> Link:
    """It logs a browser in as the caller, once. Its code is in the fragment, which no server or proxy is sent."""
    loopback = request.scope.get(LOOPBACK)
    origin = await loopback.origin() if loopback else f"https://{request.url.netloc}"
    code = await Logins(platform, loopback is not None).link(caller)
    return Link(f"{origin}{PAGE}#{code}", limits.CONSOLE_LINK_SECONDS)


@router.get("/console/overview")
async def get_overview(platform: ThePlatform, caller: TheCaller, name: _Text = None) -> Overview:
    """Running sandboxes first, and then the newest. `name` is a part of theirs, or of their owner's."""
    part, asks_usage = (name or "").lower(), platform.store.replica is not None
    visible = reversed(await platform.sandboxes.visible(caller, {}))
    found = [each for each in visible if part in f"{each.stored.name} {each.stored.owner}".lower()]
    found.sort(key=lambda each: each.stored.state is not State.RUNNING)
    cards = [_card(each, None if asks_usage else incidents.observe(each)) for each in found[: limits.CONSOLE_SANDBOXES]]
    problems = [] if platform.trail.is_sound else [await platform.trail.catch_up()]
    if caller.role is not Role.USER:
        failing = (each for each in await platform.trail.exports() if each.problem)
        problems += [
            f"{each.waiting} records wait for the export to {each.destination}: {each.problem}" for each in failing
        ]
    since = platform.halt.since
    return Overview(caller.user, caller.role, since, list(filter(None, problems)), cards, len(found), asks_usage)


@router.get("/console/sandboxes/{name}")
async def get_detail(platform: ThePlatform, caller: TheCaller, name: str) -> Detail:
    visible = await platform.sandboxes.visible(caller, {})
    if (sandbox := next((each for each in visible if name in (each.stored.id, each.stored.name)), None)) is None:
        raise NotFound(f"there is no sandbox {quoted(name)}; it may have been deleted")
    stored, choice = sandbox.stored, sandbox.stored.policy
    return Detail(
        _card(sandbox, None),
        stored.digest,
        stored.digest == _UNRESOLVED,
        choice.name or (choice.hash and choice.source),
        list(stored.credentials),
        ExceptionView.all_of(sandbox),
        _as_text(stored.spec.client_workspace),
    )


@router.get("/console/credentials")
async def get_credentials(platform: ThePlatform, caller: TheCaller) -> list[credentials.Listed]:
    """The stored ones, and each sandbox's own `--secret`s. Never a value."""
    return await credentials.listed(platform, caller)


@router.get("/console/workspaces")
async def get_workspaces(platform: ThePlatform, caller: TheCaller) -> list[Folder]:
    """The latest first. It starts no process, so the page may keep asking."""
    found = (await platform.workspaces.recent(caller))[: limits.CONSOLE_WORKSPACES]
    return [Folder(printable(each.folder), each.id, each.sandbox, each.revision) for each in found]


@router.get("/sandboxes/{name}/usage")
async def get_usage(platform: ThePlatform, caller: TheCaller, name: str) -> Usage | None:
    sandbox = platform.sandboxes.find(caller, name)
    if sandbox.monitor is not None:
        await sandbox.monitor.refresh()
    return incidents.observe(sandbox)


async def _selection(
    platform: ThePlatform,
    caller: TheCaller,
    show: Show = Show.ALL,
    sandbox: _Text = None,
    host: _Text = None,
    credential: _Text = None,
    verdict: Verdict | None = None,
    text: _Search = None,
    since: _Text = None,
    after: _Seq = 0,
    before: _Seq = 0,
) -> Selection:
    if not (after or before):  # A page that follows the trail can wait for the next drain.
        await platform.trail.catch_up()
    owner = caller.user if caller.role is Role.USER else None
    moment = None if since is None else clock.parse_time(since, "since")
    said = verdict and verdict.value
    return Selection(show, owner, sandbox, host, said, text, moment, after, before or None, credential)


_TheSelection = Annotated[Selection, Depends(_selection)]


@router.get("/console/records")
async def get_records(platform: ThePlatform, wanted: _TheSelection) -> JSONResponse:
    """The newest first, from one span of the trail. Go back with `before=next`, and on with `after=newest`."""
    records, span = await asyncio.to_thread(platform.store.timeline.records, wanted)
    return JSONResponse({"records": [_as_text(public(each)) for each in records], **span._asdict()})


@router.get("/console/hosts")
async def get_hosts(platform: ThePlatform, wanted: _TheSelection) -> JSONResponse:
    """Calls by host in one span of the trail. A `host` of null stands for all that are not named."""
    tallies, span = await asyncio.to_thread(platform.store.timeline.hosts, wanted)
    return JSONResponse({"hosts": [_as_text(each._asdict()) for each in tallies], **span._asdict()})


@router.get("/console/credential-uses")
async def get_credential_uses(platform: ThePlatform, caller: TheCaller, wanted: _TheSelection) -> JSONResponse:
    """Each credential's latest use in one span of the trail."""
    uses, span = await asyncio.to_thread(platform.store.timeline.uses, wanted)
    return JSONResponse({"uses": _as_text(await credentials.last_uses(platform, caller, uses)), **span._asdict()})


def _card(sandbox: Sandbox, usage: Usage | None) -> Card:
    stored = sandbox.stored
    notes = [printable(each) for each in (stored.cause, *stored.incidents.values()) if each]
    image = printable(stored.spec.image.reference)
    resources, budget = stored.spec.resources, sandbox.least_budget
    return Card(
        stored.name, stored.id, stored.owner, stored.state, image, notes, resources, usage, stored.tokens, budget
    )


def _as_text(value: Any) -> Any:
    """With nothing that is invisible, or that turns the direction of the text around it."""
    if isinstance(value, dict):
        return {name: _as_text(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return printable(str(value)) if isinstance(value, str | bytes) else value
