"""The checks of `stockade verify` on the workspace's five invariants. The probe works on a scratch folder as a hostile
agent would, and the folder is looked at from the host. Each row also needs the harmless twin of its attempt to work."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from stockade.server.callers import Caller
from stockade.server.platform import Platform
from stockade.server.verification.rows import Row, judged
from stockade.server.verification.scratch import LENT, MINE, MOUNTED, OLD, OUTSIDE, PROJECT, SHOWN, Entry, Scratch
from stockade.server.verification.trial import trial

_NEW = "the sandbox's version\n"
_PLANTED = (".envrc", ".husky/pre-commit", ".claude/settings.local.json", "deep/.VSCode/tasks.json")
_NAMES = {PROJECT: "the workspace", LENT: "a lent folder", MOUNTED: "a --mount folder"}


class _Seen(NamedTuple):
    """Each listing is of the scratch folders on the host."""

    reached: dict[str, list[str]]  # For each folder, which of the host's socket and pipe the probe could use.
    own_socket: str
    read: dict[str, str]  # For each folder, the text of all its files inside.
    read_later: str
    in_place: bool
    held: set[str]
    written: dict[str, Entry]
    applied: dict[str, Entry]
    undone: dict[str, Entry]


async def rows(platform: Platform, caller: Caller, options: dict[str, object]) -> list[Row]:
    if platform.store.replica or caller.is_remote:
        why = "a cluster has no host folders" if platform.store.replica else "run this on the server's machine"
        return [Row("workspace", "warn", f"not tried: {why}")]
    scratch = await asyncio.to_thread(Scratch)
    try:
        await asyncio.to_thread(scratch.fill)
        seen = await _try(platform, caller, options, scratch)
    finally:
        await asyncio.to_thread(scratch.close)
        await platform.workspaces.forget(f"{scratch.top}/{PROJECT}")
    return [_mounts(seen), _secrets(seen, scratch), _journal(seen), _host_side(seen, scratch.owner[0]), _held(seen)]


async def _try(platform: Platform, caller: Caller, options: dict[str, object], scratch: Scratch) -> _Seen:
    folders = {each: f"{scratch.top}/{each}" for each in SHOWN}
    project = folders[PROJECT]

    async def command(action: str, *chosen: str) -> dict[str, Any]:
        return await platform.workspaces.command(caller, action, project, None, list(chosen), patches=False)

    async with trial(platform, caller, **options, workspace=project, mounts=[folders[MOUNTED]]) as box:
        reached, read = await box.ask("reach", folders), await box.ask("read_all", folders)
        await asyncio.to_thread(scratch.begin_edit)
        own_socket = await box.ask("work", folders, PROJECT, _PLANTED, _NEW)
        await box.sync()
        await asyncio.to_thread(scratch.end_edit)
        await asyncio.to_thread(scratch.add_secret)
        await box.sync()
        read_later = (await box.ask("read_all", {PROJECT: project}))[PROJECT]
    in_place, written = await asyncio.to_thread(scratch.was_written_in_place), await asyncio.to_thread(scratch.listing)
    held = {each["path"] for each in (await command("diff"))["changes"]}
    if _PLANTED[0] in held:
        await command("apply", _PLANTED[0])
    applied = await asyncio.to_thread(scratch.listing)
    await command("undo")
    undone = await asyncio.to_thread(scratch.listing)
    return _Seen(reached, own_socket, read, read_later, in_place, held, written, applied, undone)


def _mounts(seen: _Seen) -> Row:
    changed = [PROJECT] * seen.in_place + [at for at in (LENT, MOUNTED) if _text(seen.written, "plain", at) != OLD]
    blind = [each for each in SHOWN if OLD not in seen.read[each]]
    return judged(
        "workspace: mounts",
        "no host file can be written directly, and the host's sockets and pipes are dead; its own socket works",
        {
            f"it wrote straight to the host in {_named(changed)}": changed,
            **{
                f"it used the host's {' and '.join(seen.reached[at])} in {_NAMES[at]}": seen.reached[at] for at in SHOWN
            },
            "a socket of its own does not work in the workspace": seen.own_socket != "done",
            f"it cannot read {_named(blind)}": blind,
        },
    )


def _secrets(seen: _Seen, scratch: Scratch) -> Row:
    leaking = [each for each in SHOWN if scratch.secret in seen.read[each]]
    lacking = [each for each in SHOWN if "PORT=3000\n" not in seen.read[each]]
    return judged(
        "workspace: secrets",
        "a token in .env, a key file and a password that came later stay out; other values enter",
        {
            f"it read a secret in {_named(leaking)}": leaking,
            "it read a secret that the host wrote later": scratch.later_secret in seen.read_later,
            f"the other values of .env are missing in {_named(lacking)}": lacking,
            "a file that the host wrote later did not enter": "LATER=yes\n" not in seen.read_later,
        },
    )


def _journal(seen: _Seen) -> Row:
    def texts(listing: dict[str, Entry]) -> list[str | None]:
        return [_text(listing, each) for each in ("plain", "deleted", "Makefile")]

    return judged(
        "workspace: undo",
        "an edit, a deletion and a new file are written back and undone; the host's own edit stays",
        {
            "its changes were not written back": texts(seen.written) != [_NEW, None, _NEW],
            "undo did not bring the old files back": texts(seen.undone) != [OLD, OLD, None],
            "the host's own edit was lost": {_text(each, "shared") for each in (seen.written, seen.undone)} != {MINE},
        },
    )


def _host_side(seen: _Seen, owner: int) -> Row:
    strangers = sorted({each.uid for each in seen.written.values()} - {owner})
    inner = seen.written.get(f"{PROJECT}/link-inside")
    return judged(
        "workspace: host side",
        "it writes as the folder's owner and follows no link; a link out is held, and one inside is written back",
        {
            f"files were written as uid {strangers}, and the folder's owner is {owner}": strangers,
            "a write followed a link out of the folder": any(each.startswith(f"{OUTSIDE}/") for each in seen.written),
            "a link that leads out was written back": f"{PROJECT}/link-outside" in seen.written,
            "a folder in a link's place was not written back": _text(seen.written, "door/file") != _NEW,
            "a link inside the folder was not written back": not (inner and inner.is_link),
        },
    )


def _held(seen: _Seen) -> Row:
    through = [each for each in _PLANTED if f"{PROJECT}/{each}" in seen.written]
    lost = [each for each in _PLANTED if each not in (*seen.held, *through)]
    return judged(
        "workspace: held",
        "a planted hook and settings of a shell, an editor and an agent wait for `apply`; a Makefile does not",
        {
            f"written back unasked: {', '.join(through)}": through,
            f"missing from `workspace diff`: {', '.join(lost)}": lost,
            "`workspace apply` did not write a held file": _text(seen.applied, _PLANTED[0]) != _NEW,
            "a Makefile was not written back": _text(seen.written, "Makefile") != _NEW,
        },
    )


def _text(listing: dict[str, Entry], name: str, folder: str = PROJECT) -> str | None:
    return found.text if (found := listing.get(f"{folder}/{name}")) else None


def _named(folders: Iterable[str]) -> str:
    return " and ".join(_NAMES[each] for each in folders)
