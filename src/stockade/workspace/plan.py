"""The heart of a workspace: from three listings, what to do about each path. Pure.

A side has changed a path if it differs there from what both sides last agreed on.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from stockade.workspace import paths
from stockade.workspace.versions import Version, is_folder

Listing = Mapping[str, Version]

CONFLICT = "the host changed it too"


@dataclass(slots=True)
class Plan:
    """`send` and `write_back` are in the order in which they can be carried out."""

    agree: list[str] = field(default_factory=list)  # Both sides have the same already.
    send: list[str] = field(default_factory=list)  # The sandbox gets the host's.
    write_back: list[str] = field(default_factory=list)  # The host gets the sandbox's.
    hold: dict[str, str] = field(default_factory=dict)  # Each side keeps its own, for this reason.


def plan(
    unsettled: Iterable[str],
    agreed: Listing,
    host: Listing,
    sandbox: Listing,
    objection: Callable[[str], str | None],
    has_folders: bool = True,
) -> Plan:
    """`unsettled` has every path at which the listings differ. `objection` judges a change of the sandbox's."""
    agree, send, write_back, hold = [], set[str](), set[str](), dict[str, str]()
    for path in (ordered := sorted(unsettled)):
        was, outside, inside = agreed.get(path), host.get(path), sandbox.get(path)
        if outside == inside:
            agree += [path] if outside != was else []
        elif inside == was or (outside != was and is_folder(outside) and is_folder(inside)):
            send.add(path)
        elif reason := CONFLICT if outside != was else objection(path):
            hold[path] = reason
        else:
            write_back.add(path)

    # A folder cannot go while something stays in it. Children come first here...
    ordered = ordered if has_folders else []
    for path in reversed(ordered):
        folder = paths.parent(path)
        if path in (sandbox if path in write_back else host) and folder in write_back:
            if not is_folder(sandbox.get(folder)):
                write_back.remove(folder)
                if folder in sandbox:
                    hold[folder] = hold.get(path, CONFLICT)
                elif path in send:
                    send.add(folder)
        elif path in (host if path in send else sandbox) and folder in send and not is_folder(host.get(folder)):
            send.remove(folder)
            hold[folder] = CONFLICT

    # ...and nothing can arrive where there is no folder for it. Parents come first here.
    for path in ordered:
        if not (folder := paths.parent(path)):
            continue
        if path in write_back and path in sandbox:
            if not is_folder((sandbox if folder in write_back else host).get(folder)):
                write_back.remove(path)
                hold[path] = hold.get(folder, CONFLICT)
        elif path in send and path in host and not is_folder((host if folder in send else sandbox).get(folder)):
            if folder in sandbox or not _can_make(folder, host, sandbox):
                send.remove(path)
            else:
                send.update(each for each in paths.ancestors(path) if each not in sandbox)
    hold = {path: reason for path, reason in hold.items() if path not in send}
    return Plan(agree, in_order(send, host), in_order(write_back, sandbox), hold)


def in_order(changed: Iterable[str], result: Listing) -> list[str]:
    """Removals first, from the inside out. Then the rest, from the outside in."""
    ordered = sorted(changed)
    return [each for each in reversed(ordered) if each not in result] + [each for each in ordered if each in result]


def _can_make(folder: str, host: Listing, sandbox: Listing) -> bool:
    return all(is_folder(sandbox.get(each, host.get(each))) for each in (folder, *paths.ancestors(folder)))
