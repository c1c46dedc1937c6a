"""The one way in which a value of a host's repository changes: its objects first, then the journal, then git."""

from collections.abc import Mapping

from stockade.workspace.git import values
from stockade.workspace.git.host import HostRepository
from stockade.workspace.git.objects import Objects
from stockade.workspace.state.journal import Journal
from stockade.workspace.versions import Change, Item, Refused, Version


def tips_of(refs: Mapping[str, Version]) -> set[str]:
    return {each for name, version in refs.items() for each in values.objects_of(name, version)}


def write_values(
    host: HostRepository, objects: Objects, journal: Journal, changes: list[Change], message: str
) -> dict[Item, Refused]:
    """Returns those that were not made."""
    if not changes:
        return {}
    arriving = {each for (name, _), _, after in changes for each in values.objects_of(name, after)}
    leaving = {each for (name, _), before, _ in changes for each in values.objects_of(name, before)}
    changing = {each.item.name for each in changes}
    try:
        if arriving or leaving:
            refs = host.refs()
            objects.deliver(arriving, tips_of(refs))
            staying = arriving | tips_of({name: each for name, each in refs.items() if name not in changing})
            journal.reserve(objects.preserve(host.existing(leaving - staying), staying))
    except Refused as refusal:
        return {each.item: refusal for each in changes}
    journal.record(changes)
    failures: dict[Item, Refused] = {}
    for group, error in host.write(changes, message):
        failures |= {each.item: error for each in group} if error else {}
    journal.retract([each for each in changes if each.item in failures])
    return failures
