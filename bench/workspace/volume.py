"""A new ext4 file system for a run's folders and installs, so that no figure depends on the age of the machine's."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from bench.processes import output_of

_BYTES = 64 << 30  # The image is sparse. A run with the default rounds fills about 7 GiB of it.


@contextlib.contextmanager
def mounted() -> Iterator[Path]:
    """Temporary folders are made on it for the length of the block."""
    with tempfile.TemporaryDirectory() as name:
        image, top = Path(name, "image"), Path(name, "top").resolve()
        top.mkdir()
        with open(image, "wb") as file:
            file.truncate(_BYTES)
        output_of(["mkfs.ext4", "-q", "-E", "lazy_journal_init=1", str(image)])
        output_of(["mount", "-o", "loop,noinit_itable", str(image), str(top)])
        try:
            with mock.patch.object(tempfile, "tempdir", str(top)):
                yield top
        finally:
            output_of(["umount", "--lazy", str(top)])
