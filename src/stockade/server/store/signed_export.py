"""Writes the audit trail as the signed file of `audit/signed_file.py`, for `stockade audit export`.

A checkpoint is signed only over entries whose keyed links have just been checked. So none has to be stored, and every
server that has the install's key signs alike.
"""

import json
from collections.abc import Generator, Iterator
from contextlib import closing

from stockade.audit.signed_file import Signer, Tampered, entry_line
from stockade.model import clock, limits
from stockade.model.errors import Unavailable
from stockade.server.store.chain import Chain, Link
from stockade.server.store.database import Database
from stockade.server.store.keyring import Keyring


class SignedExport:
    """Streams the export, and knows its public key."""

    def __init__(self, database: Database, chain: Chain, keyring: Keyring) -> None:
        self._database, self._chain, self._keyring = database, chain, keyring

    @property
    def public_key(self) -> str:
        with self._database.reading() as connection:
            return self._keyring.at(connection).public_key

    def pieces(self) -> Iterator[str]:
        """Whole lines. Each piece blocks, in a transaction of its own, so that a slow reader holds none open.

        After a failure, the last line is `{"problem": ...}` in place of the last checkpoint.
        """
        try:
            yield from self._signed_pieces()
        except Tampered as tampered:
            yield json.dumps({"problem": f"the audit trail is not intact: {tampered}"}) + "\n"
        except Unavailable as error:
            yield json.dumps({"problem": str(error)}) + "\n"

    def _signed_pieces(self) -> Iterator[str]:
        began = clock.format_time(clock.now())
        with self._database.reading() as connection:
            key, start = self._keyring.at(connection).signing, self._chain.start(connection)
            lines, last, is_end = _page(self._chain.walk(connection), start)
        signer = Signer(key, began, start.seq)
        yield signer.checkpoint_line("start", start.seq, start.public_hash)
        while not is_end:
            yield lines + signer.checkpoint_line("middle", last.seq, last.public_hash)
            with self._database.reading() as connection:
                if self._chain.start(connection).seq > last.seq:
                    raise Unavailable("retention removed records before they were read; export again")
                lines, last, is_end = _page(self._chain.walk(connection, last), last)
        yield lines + signer.checkpoint_line("end", last.seq, last.public_hash)


def _page(links: Generator[Link, None, None], last: Link) -> tuple[str, Link, bool]:
    """The lines of the records that follow `last`, the last link among them, and whether the trail ends there."""
    lines, most = list[str](), last.seq + limits.CHECKPOINT_RECORDS
    with closing(links):
        for link in links:
            if link.seq > most:
                return "".join(lines), last, False
            lines.append(entry_line(link.entry or {}, link.public_hash))
            last = link
    return "".join(lines), last, True
