"""Our reader of a sandbox's index, against git's own."""

import contextlib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.workspace.git import index
from stockade.workspace.versions import Refused

FILES = "mkdir -p d/e; for f in a d/long-name d/long-other d/e/$'\\xff'; do echo $f >$f; done; ln -s a l; git add ."


def made(folder, script):
    done = subprocess.run(["bash", "-ec", f"{script}; git ls-files -sz"], cwd=folder, capture_output=True, check=True)
    return (folder / ".git/index").read_bytes(), index.listed(done.stdout.decode(errors="surrogateescape"))


@pytest.mark.parametrize(("hashing", "size"), [("sha1", 20), ("sha256", 32)])
@pytest.mark.parametrize("change", ["--index-version 2", "--skip-worktree a", "--index-version 4"])
def test_it_reads_what_git_does(tmp_path, hashing, size, change):
    data, listed = made(tmp_path, f"git init -q --object-format {hashing}; {FILES}; git update-index {change}")

    assert (index.entries_of(data, size), len(listed)) == (listed, 5)


def test_a_damaged_one_is_read_or_refused(tmp_path):
    data, _ = made(tmp_path, f"git init -q; {FILES}; git update-index --index-version 4")

    @given(st.integers(0, len(data)), st.integers(0, 8), st.binary(max_size=8))
    def damaged(at, gone, new):
        with contextlib.suppress(Refused):
            assert len(index.entries_of(data[:at] + new + data[at + gone :], 20)) < 10

    damaged()
    with pytest.raises(Refused):
        index.entries_of(data[:100], 20)
