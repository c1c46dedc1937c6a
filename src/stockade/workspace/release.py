"""After a sandbox's deletion: its held changes leave the copy, so that the folder's next sandbox can have it."""

import contextlib
import os
import shutil
from pathlib import Path

from stockade.model.workspace_layout import FILES, LENT_FILES
from stockade.workspace import paths
from stockade.workspace.state.folder import FolderState, remove_tree
from stockade.workspace.state.run import RELEASED, Held, Run
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Changed, Kind


def release(state: FolderState, run: Run) -> None:
    """The copy stays with the run for as long as it has something that is nowhere else."""
    if not run.is_released:
        Path(run.place, RELEASED).touch()
    if not os.path.isdir(run.copy):
        return
    if run.fact("layout") is None:  # It never started.
        return remove_tree(run.place)
    held = list(run.held().values())
    if not run.fact("is_closed") or any(map(stays_in_copy, held)):
        return
    try:
        _keep(run, held)
    except (Changed, OSError):
        return
    for name in os.listdir(f"{run.place}/git") if os.path.isdir(f"{run.place}/git") else ():
        shutil.rmtree(f"{run.place}/git/{name}/raw", ignore_errors=True)
    if any(map(stays_in_copy, run.held(settled=True).values())):  # It has what cannot even be listed.
        os.rename(run.copy, spoiled := f"{run.place}/spoiled")
        return remove_tree(spoiled)
    run.note(spare=state.give_back_copy(run))


def stays_in_copy(change: Held) -> bool:
    return change.after is not None and change.after.kind is Kind.UNREAD


def tree_with(copy: str, path: str) -> Tree:
    """The part of a copy that has the sandbox's version of a path. The caller closes it."""
    lent = Tree(f"{copy}/{LENT_FILES}")
    with contextlib.suppress(Changed):
        os.close(lent.open(path)[0])
        return lent
    lent.close()
    return Tree(f"{copy}/{FILES}")


def _keep(run: Run, held: list[Held]) -> None:
    """They are moved, which needs no room. None leaves the copy before all are safe."""
    os.makedirs(f"{run.place}/kept", exist_ok=True)
    moves = []
    for each in held:
        if (
            each.after
            and each.after.kind is Kind.FILE
            and not os.path.exists(kept := f"{run.place}/kept/{each.after.content}")
        ):
            with contextlib.closing(tree_with(run.copy, path := each.item.path)) as tree:
                if (found := tree.look(path)) is None or found.st_nlink > 1:
                    with open(f"{kept}.draft", "wb") as file:
                        file.writelines(tree.content(path, each.after))
                    os.rename(file.name, kept)
                else:
                    os.link(
                        paths.name_of(path), kept, src_dir_fd=tree.folder(paths.parent(path)), follow_symlinks=False
                    )
                    moves.append(path)
    for path in moves:
        with contextlib.closing(tree_with(run.copy, path)) as tree:
            os.unlink(paths.name_of(path), dir_fd=tree.folder(paths.parent(path)))
