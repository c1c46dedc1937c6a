"""Reads files and links of a sandbox's. Their sizes come from the listing, so there is no archive to parse."""

import os
import tempfile
from collections.abc import Iterator
from typing import IO

from stockade.model import limits
from stockade.remote_workspace import listing
from stockade.remote_workspace.listing import Entry
from stockade.remote_workspace.shell import Shell, word
from stockade.workspace.versions import Kind

Batch = dict[str, Entry]

_BATCH_FILES, _BATCH_BYTES = 400, 16 * limits.MIB
_LINK_BYTES = 4096
_TICK = "$0 usleep 10000"  # A write in the same tick of the kernel's clock as the listing leaves the same times.


def batches(wanted: Batch, kind: Kind) -> Iterator[Batch]:
    batch: Batch = {}
    size = 0
    for path, entry in wanted.items():
        if entry.kind is kind:
            if batch and (len(batch) == _BATCH_FILES or size + entry.size > _BATCH_BYTES):
                yield batch
                batch, size = {}, 0
            batch[path], size = entry, size + entry.size
    if batch:
        yield batch


def links(shell: Shell, batch: Batch) -> Iterator[tuple[str, str]]:
    script = f"for each in {' '.join(map(word, batch))}; do $0 readlink -n \"$each\"; printf '\\0'; done"
    targets = shell.ask(script, len(batch) * (_LINK_BYTES + 1)).split(b"\0")
    for (path, entry), target in zip(batch.items(), targets, strict=False):
        if 0 < len(target) == entry.size < _LINK_BYTES:
            yield path, os.fsdecode(target)


def files(shell: Shell, batch: Batch, scratch: str) -> Iterator[tuple[str, IO[bytes], int]]:
    """Each that is still as listed, with a file that has its content from that offset."""
    names, size = " ".join(map(word, batch)), sum(each.size for each in batch.values())
    with tempfile.TemporaryFile(dir=scratch) as spool:
        shell.run(f"{_TICK}; $0 cat {names} | $0 head -c {size + 1}", size + 1, spool.write)
        spool.flush()
        now = listing.parse(shell.ask(f"{listing.STAT} {names}", len(batch) * listing.LINE_BYTES + 4 * len(names)))
        steady = {path: entry for path, entry in batch.items() if now.get(path) == entry}
        if len(steady) == len(batch) and spool.tell() == size:
            offset = 0
            for path, entry in batch.items():
                yield path, spool, offset
                offset += entry.size
            return
        if len(batch) == 1:
            [(path, entry)] = batch.items()
            if spool.tell() >= size and _has_grown(entry, now.get(path)):  # A log may never come to rest.
                yield path, spool, 0
            return
    # One that has changed, or cannot be read, has shifted the others.
    rest = list(steady.items())
    parts = [rest[::2], rest[1::2]] if len(steady) == len(batch) else [rest]
    parts += [[(path, entry)] for path, entry in batch.items() if _has_grown(entry, now.get(path))]
    for part in filter(None, parts):
        yield from files(shell, dict(part), scratch)


def _has_grown(was: Entry, now: Entry | None) -> bool:
    return now is not None and now.kind is Kind.FILE and now.inode == was.inode and now.size > was.size
