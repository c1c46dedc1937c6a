"""The listing that both sides last agreed on. It belongs to a copy, and outlasts its sandboxes."""

import contextlib
import json
import os
from typing import Any

from stockade.workspace.versions import Version, version_from

_SLACK = 5000  # Superseded rows, before the file is written anew.


class Agreed:
    """A file of JSON lines, each a batch of rows. A row also has each side's stamp, which saves reading the file."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._rows: dict[str, Any] = {}
        self._unsaved: dict[str, Any] = {}
        self._stored, self._is_torn = 0, False
        with contextlib.suppress(FileNotFoundError), open(file) as lines:
            for line in lines:
                try:
                    self._rows |= (batch := json.loads(line))
                    self._stored += len(batch)
                except ValueError:  # Cut short by a crash.
                    self._is_torn = True
        self._rows = {path: row for path, row in self._rows.items() if row}
        self.listing: dict[str, Version] = {path: version_from(row) for path, row in self._rows.items()}  # type: ignore[misc]

    def stamps(self, of_host: bool) -> dict[str, int]:
        return {path: row[4 if of_host else 5] for path, row in self._rows.items()}

    def set(self, path: str, version: Version | None, host_stamp: int = 0, copy_stamp: int = 0) -> None:
        if version is None:
            if self.listing.pop(path, None) is not None:
                del self._rows[path]
                self._unsaved[path] = None
        elif self._rows.get(path) != (row := [*version, host_stamp, copy_stamp]):
            self.listing[path] = version
            self._rows[path] = self._unsaved[path] = row

    def save(self) -> None:
        if not self._unsaved:
            return
        is_anew = self._is_torn or self._stored > len(self._rows) + _SLACK
        self._is_torn, batch = True, self._rows if is_anew else self._unsaved
        with open(f"{self._file}.draft" if is_anew else self._file, "w" if is_anew else "a") as file:
            file.write(json.dumps(batch, separators=(",", ":")) + "\n")
        if is_anew:
            os.rename(file.name, self._file)
        self._stored = len(batch) + (0 if is_anew else self._stored)
        self._is_torn, self._unsaved = False, {}
