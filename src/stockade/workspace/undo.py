"""`workspace undo` and `log`: takes back what a run's journal holds, and tells what that is."""

import contextlib
import functools
import os
import shutil

from stockade.workspace import paths
from stockade.workspace.git.repositories import key_of
from stockade.workspace.git.values import HEAD, INDEX, WHOLE, branch_of
from stockade.workspace.host_access import HostAccess, is_value
from stockade.workspace.ledger import without_plain_folders
from stockade.workspace.review import Result, shown
from stockade.workspace.state.run import Entry, Run
from stockade.workspace.versions import Change, Changed, Item, Kind, Refused, Version, is_folder
from stockade.workspace.write_back import Failure, NotEmpty, Wanted

_CHANGED_SINCE = "it has been changed since"
_WITH_BRANCH = "it goes with its branch, so what was taken back shows as changes that are not staged"
_LISTED = 1000  # Paths of one run, in the log.


def undo(access: HostAccess) -> Result:
    """Its own changes go into the journal as the next series, so the next undo takes those back."""
    run = access.run
    series, histories = run.fact("series", 0), dict[Item, list[Entry]]()
    for entry in run.entries(series).values():
        histories.setdefault(entry.item, []).append(entry)
    access.journal.resume(series + 1)
    wholes = [histories.pop(item)[-1] for item in list(histories) if item.repository is not None and item.name == WHOLE]
    for entry in wholes:
        if entry.after is None:
            _move_repository(access, entry, back=True)
    kept: dict[Item, str] = {}
    done = _take_back(access, {item: each for item, each in histories.items() if item.repository is not None}, kept)
    for entry in wholes:
        if entry.after is not None and not any(item.repository == entry.item.repository for item in kept):
            kept |= {} if _move_repository(access, entry, back=False) else {entry.item: _CHANGED_SINCE}
    done += _take_back(access, {item: each for item, each in histories.items() if item.repository is None}, kept)
    if done or wholes or run.entries(series + 1):
        run.note(series=series + 1, is_undone=not run.fact("is_undone"))
    holding = {folder for item in kept for folder in paths.ancestors(item.path)}
    named = {shown(item.path): why for item, why in kept.items() if item.path not in holding}
    return Result(list(dict.fromkeys(shown(each.path) for each in done)), named)


def describe(run: Run) -> dict[str, object]:
    first: dict[Item, Version | None] = {}
    last: dict[Item, Version | None] = {}
    for entry in run.entries(run.fact("series", 0)).values():
        first.setdefault(entry.item, entry.before)
        last[entry.item] = entry.after
    is_undone, changes = bool(run.fact("is_undone")), {}
    for item, before in first.items():
        was, now = (last[item], before) if is_undone else (before, last[item])
        if was != now and not all(each is None or is_folder(each) for each in (was, now)):
            is_part = item.repository is not None and ":" in item.name
            changes[shown(item.path)] = "modified" if is_part or (was and now) else "added" if now else "deleted"
    return {
        "sandbox": run.settings.sandbox,
        "id": run.id,
        "started": run.began // 1000,
        "changed": len(changes),
        "changes": [{"path": path, "change": changes[path]} for path in sorted(changes)[:_LISTED]],
        "held": len({each.item.path for each in without_plain_folders(list(run.held().values()))}),
        "undone": is_undone,
    }


def _take_back(access: HostAccess, histories: dict[Item, list[Entry]], kept: dict[Item, str]) -> list[Item]:
    current = access.current_values([item for item in histories if is_value(item)])
    files, changes = [], []
    for item, entries in histories.items():
        try:
            now = current.get(item) if is_value(item) else access.tree_of(item).version(item.name)
        except (Changed, Refused, OSError):
            kept[item] = "it cannot be read"
            continue
        target = now
        for entry in reversed(entries):
            if target in (entry.after, entry.earlier):
                target = entry.before
            elif target != entry.before:
                kept[item] = _CHANGED_SINCE
                break
        if target != now and is_value(item):
            changes.append(Change(item, now, target))
        elif target != now:
            content = access.journal.content(target) if target and target.kind is Kind.FILE else ()
            files.append(Wanted(item, target, functools.partial(_is_still, access, item, now), content))
    staying = {item.repository for item in kept if _is_checked_out(access, item)}
    kept |= {each.item: _WITH_BRANCH for each in changes if _is_staged_in(staying, each.item)}
    changes = [each for each in changes if not _is_staged_in(staying, each.item)]
    failures = access.write(files, changes, "undo")
    kept |= {item: _cause(failure) for item, failure in failures.items()}
    made = [each.item for each in changes] + [each.item for each in files if not _is_plain_folder(histories[each.item])]
    return [item for item in made if item not in failures]


def _is_checked_out(access: HostAccess, item: Item) -> bool:
    if item.repository is None or not item.name.startswith("refs/heads/"):
        return False
    head = Item(HEAD, item.repository)
    return branch_of(access.current_values([head]).get(head)) == item.name


def _is_staged_in(repositories: set[str | None], item: Item) -> bool:
    return item.repository in repositories and item.name.startswith(INDEX)


def _move_repository(access: HostAccess, entry: Entry, back: bool) -> bool:
    """One that the sandbox made goes into the run's folder, unless the user has committed to it."""
    top = str(entry.item.repository)
    place, away = (
        paths.join(access.folder.top, paths.join(top, ".git")),
        f"{access.run.place}/git/{key_of(top)}/removed",
    )
    source, target = (away, place) if back else (place, away)
    if not os.path.lexists(source) or os.path.lexists(target):
        return not os.path.lexists(source)
    with contextlib.suppress(Changed, Refused, OSError):
        access.folder.folder(top, make=back)  # No link on the way.
        if back or access.repository(top).refs().keys() <= {HEAD}:
            access.journal.record([Change(entry.item, entry.after, entry.before)])
            shutil.move(source, target)
            return True
    return False


def _is_still(access: HostAccess, item: Item, version: Version | None, seen: os.stat_result | None) -> bool:
    return (seen and access.tree_of(item).version(item.name, seen)) == version


def _is_plain_folder(entries: list[Entry]) -> bool:
    return all(each is None or is_folder(each) for each in (entries[0].before, entries[-1].after))


def _cause(failure: Failure) -> str:
    if isinstance(failure, NotEmpty):
        return "it holds files that the sandbox did not write"
    return str(failure) if isinstance(failure, Refused) else _CHANGED_SINCE
