"""Look through a host folder that a sandbox is about to see, in one pass of find(1), which follows no link."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from stockade.drivers.local import programs
from stockade.model import limits
from stockade.model.errors import SandboxFailed

UNLISTED = "folders that can be entered but not listed"

_PATH_BYTES = 4096
# Only an ordinary user meets these. What that user cannot enter, the sandbox cannot either.
_CLOSED = r"-type d ( ! -executable -o ! -readable -printf 0/%P\0 ) -prune".split()


def survey(folder: int, shown_as: str, tests: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The paths that pass each of find's `tests`, under that test's title, and those that are UNLISTED."""
    found: dict[str, list[str]] = {title: [] for title in (UNLISTED, *tests)}
    titles = list(found)
    argv = [programs.path_of("find"), "-P", ".", "-ignore_readdir_race", "-regextype", "posix-extended"]
    for number, test in enumerate(tests.values(), 1):
        argv += ["(", *test, ")", "-printf", rf"{number}/%P\0", ","]
    with (
        open(os.memfd_create("errors"), "w+", errors="replace") as errors,
        subprocess.Popen(
            [*argv, *(_CLOSED if os.geteuid() else ["-true"])],
            cwd=programs.path_for_children(folder),
            env={"LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as find,
    ):
        assert find.stdout is not None
        listing = find.stdout.read(most := (limits.MASKS + 1) * _PATH_BYTES)
        for entry in listing.split(b"\0")[:-1]:
            number_text, _, path = os.fsdecode(entry).partition("/")
            found[titles[int(number_text)]].append(path)
        if listing.count(b"\0") > limits.MASKS or len(listing) == most:
            find.kill()
            commonest = max(found, key=lambda title: len(found[title]))
            raise SandboxFailed(
                f"{shown_as} holds over {limits.MASKS} paths to cover, most of them {commonest}; "
                "have fewer, or name a folder inside it"
            )
        status = find.wait()
        errors.seek(0)
        faults = [line.strip() for line in errors if "No such file" not in line]
    if faults or status not in (0, 1):
        raise SandboxFailed(f"cannot search {shown_as}: {faults[0] if faults else 'find was killed'}")
    return found
