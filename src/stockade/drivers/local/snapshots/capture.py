"""Pauses a sandbox, and writes a layer for each of its folders that has changed. For `LocalSnapshots`."""

import contextlib
import errno
import os
import time
from collections.abc import Mapping
from pathlib import Path

from stockade.drivers.driver import Capture
from stockade.drivers.local.files import room
from stockade.drivers.local.files.stacks import Stacks
from stockade.drivers.local.runtimes.oci import Runtime
from stockade.drivers.local.snapshots.budget import Budget
from stockade.drivers.local.snapshots.layer_writer import LayerWriter, Source
from stockade.drivers.local.snapshots.untouched import Untouched
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.model.errors import Conflict, SandboxFailed
from stockade.model.spec import WORKSPACE, Layer, Layers
from stockade.model.workspace_layout import BORROWED

_TICK_SECONDS = 0.011  # Of the clock that stamps files. After it, no ctime can equal one from before the pause.


def capture(
    runtime: Runtime,
    asked: Capture,
    stacks: Stacks,
    earlier: Layers,
    new_ids: Mapping[str, str],
    budget: Budget,
    untouched: Untouched,
) -> Layers:
    """Blocks, in a thread of its own. A folder's new layer, if it needs one, goes on top of its `earlier` ones."""
    try:
        return _capture(runtime, asked, stacks, earlier, new_ids, budget, untouched)
    except OSError as error:
        budget.check()
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SandboxFailed(room.ADVICE) from None
        if error.errno == errno.EWOULDBLOCK:
            raise Conflict("a program in the sandbox holds a lease on a file; end it, and try again") from None
        raise SandboxFailed(
            f"cannot take the snapshot: {error.strerror}; check that STOCKADE_HOME is on ext4, XFS or Btrfs"
        ) from None


def _capture(
    runtime: Runtime,
    asked: Capture,
    stacks: Stacks,
    earlier: Layers,
    new_ids: Mapping[str, str],
    budget: Budget,
    untouched: Untouched,
) -> Layers:
    kernel.enter_private_mounts()
    os.umask(0o022)
    stacks.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    layers, written = dict(earlier), []
    with contextlib.ExitStack() as stack:
        views = {path: _view(stack, stacks, each) for path, each in earlier.items() if each}
        folders = {path: each for path in new_ids if (each := _open(stack, runtime.root, path)) is not None}
        sources = {path: _source(asked, path) for path in folders}
        on_disk = [folders[path] for path, source in sources.items() if source.has_exact_ctimes]
        _flush(on_disk)  # Most of it, while the sandbox still runs.
        with runtime.paused():
            paused_at = time.monotonic()
            _flush(on_disk)
            for path, folder in folders.items():
                writer, before = (
                    LayerWriter(stacks.folder / new_ids[path], sources[path], budget, untouched),
                    budget.spent,
                )
                stack.callback(writer.close)
                if writer.write(folder, views.get(path)):
                    layers[path] = (*earlier.get(path, ()), Layer(new_ids[path], budget.spent - before))
                    written.append(writer)
            budget.check()
            time.sleep(max(0, paused_at + _TICK_SECONDS - time.monotonic()))
        for writer in written:
            writer.sync()
        if written:
            sync_folder(stacks.folder)
    return {path: layers[path] for path in folders}


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _source(asked: Capture, path: str) -> Source:
    spec = asked.spec
    is_the_hosts = spec.workspace is not None and path in (WORKSPACE, BORROWED)
    foreign = {*spec.writable_places, *spec.mounts}
    if spec.workspace is not None:
        foreign.update([f"{WORKSPACE}/{each}" for each in no_links.within(spec.workspace, spec.mounts)])
    # A write through a mapping changes the ctime only if it finds its page clean. tmpfs never cleans one.
    has_exact_ctimes = not is_rootless() and not is_the_hosts
    return Source(path, asked.left_out, frozenset(foreign), is_the_hosts, has_exact_ctimes)


def _open(stack: contextlib.ExitStack, root: str, path: str) -> int | None:
    try:
        return stack.enter_context(no_links.opened(root, path))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        if path == BORROWED:  # The workspace has no repository.
            return None
        raise Conflict(f"{path} has been moved in the sandbox; move it back, and try again") from None


def _view(stack: contextlib.ExitStack, stacks: Stacks, layers: tuple[Layer, ...]) -> int:
    (at := stacks.folder.with_name("view")).mkdir(exist_ok=True)  # Each mount covers the last, which stays open.
    stacks.mount_read_only(layers, at)
    return stack.enter_context(no_links.opened(str(at)))


def _flush(folders: list[int]) -> None:
    for folder in folders:
        descriptor = os.open(no_links.path_to(folder), os.O_RDONLY | os.O_DIRECTORY)
        try:
            kernel.sync_file_system(descriptor)
        finally:
            os.close(descriptor)
