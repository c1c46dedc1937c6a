"""Finds the folders of installed code and caches in a sandbox's listing. What the sandbox has in them stays there."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from stockade.remote_workspace.listing import Entry
from stockade.workspace import paths
from stockade.workspace.versions import Kind
from stockade.workspace.zones import Zones

_SHALLOW_FOLDERS = 50  # Each costs `find` a comparison for every path.


def folders_apart(entries: Mapping[str, Entry], mirrored: Mapping[str, Entry], zones: Zones) -> set[str]:
    """The outermost ones, by the rules by which a session finds them in a copy."""
    names: dict[str, list[str]] = defaultdict(list)
    for path in entries:
        folder, _, name = path.rpartition("/")
        names[folder].append(name)

    def has_own_files(folder: str) -> bool:
        known = (mirrored.get(f"{folder}/{name}") for name in names[folder] if name != "pyvenv.cfg")
        return not zones.is_known_by_name(folder) and any(each and each.kind is Kind.FILE for each in known)

    found = set(zones.on_host)
    for folder in sorted(path for path, each in entries.items() if each.kind is Kind.FOLDER):
        if ".git" in folder.split("/") or paths.first_in(folder, found):
            continue
        if zones.recognise_among(folder, names[folder], entries.__contains__) and not has_own_files(folder):
            found.add(folder)
    return found


def worth_leaving_unlisted(entries: Mapping[str, Entry], apart: set[str]) -> set[str]:
    """Those with the most folders in them."""
    holders = (paths.parent(path) for path, each in entries.items() if each.kind is Kind.FOLDER)
    counts = Counter(each for each in holders if each in apart)
    return set(sorted(counts, key=lambda each: (-counts[each], each))[:_SHALLOW_FOLDERS])
