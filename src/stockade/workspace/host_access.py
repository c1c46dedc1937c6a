"""What the user's commands on a run share: its folder, its journal and its repositories, each opened once."""

import contextlib

from stockade.workspace import paths
from stockade.workspace.git import values
from stockade.workspace.git.host import HostRepository
from stockade.workspace.git.objects import Objects
from stockade.workspace.git.repositories import key_of
from stockade.workspace.git.write_back import write_values
from stockade.workspace.inbound import Inbound
from stockade.workspace.plan import in_order
from stockade.workspace.state.folder import FolderState
from stockade.workspace.state.journal import Journal
from stockade.workspace.state.run import Run
from stockade.workspace.tree import Tree, host_folder
from stockade.workspace.versions import Change, Changed, Item, Refused, Version
from stockade.workspace.write_back import Failure, Wanted, write_back
from stockade.workspace.writer import Writer, is_leftover


def is_value(item: Item) -> bool:
    """As against a file, in the folder or in a repository."""
    return item.repository is not None and not values.is_file(item.name)


class HostAccess(contextlib.ExitStack):
    """It holds the folder's lock."""

    def __init__(self, state: FolderState, run: Run) -> None:
        super().__init__()
        self.state, self.run = state, run
        self.folder = self.enter_context(contextlib.closing(host_folder(run.settings.folder)))
        self.enter_context(state.locked())
        self.journal = Journal(state, run, is_bounded=False)
        self.callback(self.journal.kept.close)
        self.inbound = Inbound(self.folder, run.settings, lambda _: None)
        self._repositories: dict[str, HostRepository] = {}
        if run.fact("is_writing"):
            self._clear_leftovers()

    def repository(self, top: str) -> HostRepository:
        """Raises Refused."""
        if top not in self._repositories:
            try:
                found = HostRepository(paths.join(self.run.settings.folder, top))
            except OSError:
                raise Refused("its repository has gone") from None
            self._repositories[top] = self.enter_context(contextlib.closing(found))
        if top and self._repositories[top].prefix:
            raise Refused("its repository has gone")
        return self._repositories[top]

    def objects(self, top: str) -> Objects:
        return Objects(self.repository(top), f"{self.run.place}/git/{key_of(top)}")

    def tree_of(self, item: Item) -> Tree:
        return self.folder if item.repository is None else self.repository(item.repository).tree_of(item.name)

    def current_values(self, items: list[Item]) -> dict[Item, Version]:
        found: dict[Item, Version] = {}
        for top in {str(each.repository) for each in items}:
            with contextlib.suppress(Refused):
                current = self.repository(top).current(each.name for each in items if each.repository == top)
                found |= {Item(name, top): version for name, version in current.items()}
        return found

    def write(self, files: list[Wanted], changes: list[Change], verb: str) -> dict[Item, Failure]:
        """`changes` are to values. Returns those of both that were not made."""
        failures: dict[Item, Failure] = {}
        self.run.note(is_writing=True)
        for top in {each.item.repository for each in files} | {each.item.repository for each in changes}:
            wanted = {each.item.name: each for each in files if each.item.repository == top}
            ordered = [
                wanted[name] for name in in_order(wanted, {name: e.after for name, e in wanted.items() if e.after})
            ]
            own = [each for each in changes if each.item.repository == top]
            try:
                if top is None:
                    failures |= write_back(self.folder, self.journal, ordered)
                    continue
                message = f"stockade: {verb} {self.run.settings.sandbox}"
                failures |= write_values(self.repository(top), self.objects(top), self.journal, own, message)
                for each in ordered:
                    failures |= write_back(self.tree_of(each.item), self.journal, [each])
            except Refused as refusal:
                failures |= dict.fromkeys([each.item for each in ordered] + [each.item for each in own], refusal)
        self.run.note(is_writing=False)
        return failures

    def _clear_leftovers(self) -> None:
        """An earlier command was cut off, and no session may come to do this."""
        series = self.run.fact("series", 0)
        items = [each.item for at in (series, series + 1) for each in self.run.entries(at).values()]
        for item in {(each.repository, paths.parent(each.name)): each for each in items if not is_value(each)}.values():
            with contextlib.suppress(Changed, Refused, OSError):
                tree, folder = self.tree_of(item), paths.parent(item.name)
                for name in filter(is_leftover, tree.names(folder)):
                    Writer(tree).clear_leftover(paths.join(folder, name))
        self.run.note(is_writing=False)
