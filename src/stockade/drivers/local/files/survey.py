"""Look through a host folder that a sandbox is about to see, in one pass of find(1), which follows no link."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from stockade.drivers.local import programs
from stockade.install.home import is_rootless
from stockade.model import limits
from stockade.model.errors import SandboxFailed
from stockade.model.text import printable
from stockade.system_calls import memfd_create

UNLISTED = "folders that cannot be searched"

_PATH_BYTES = 4096
# Only an ordinary user meets these. Another's that cannot be entered is safe; the user's own, an agent could open.
_CLOSED = r"-type d ( ! -executable ! -uid {} -o ( ! -executable -o ! -readable ) -printf 0/%P\0 ) -prune"


def survey(folder: int, shown_as: str, tests: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The paths that pass each of find's `tests`, under that test's title, and those that are UNLISTED."""
    found: dict[str, list[str]] = {title: [] for title in (UNLISTED, *tests)}
    titles = list(found)
    argv = [programs.path_of("find"), "-P", ".", "-ignore_readdir_race", "-regextype", "posix-extended"]
    for number, test in enumerate(tests.values(), 1):
        argv += ["(", *test, ")", "-printf", rf"{number}/%P\0", ","]
    with (
        open(memfd_create("errors"), "w+", errors="replace") as errors,
        subprocess.Popen(
            [*argv, *(_CLOSED.format(os.geteuid()).split() if is_rootless() else ["-true"])],
            cwd=programs.path_for_children(folder),
            env={"LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as find,
    ):
        assert find.stdout is not None
        listing = find.stdout.read(most := (limits.MASKS + 1) * _PATH_BYTES)
        *entries, unfinished = listing.split(b"\0")
        if len(longest := max([*entries, unfinished], key=len)) > _PATH_BYTES:
            find.kill()
            beginning = printable(os.fsdecode(longest[:80]).partition("/")[2])
            raise SandboxFailed(f"{shown_as} holds a path to cover that lies too deep; remove {beginning}...")
        for entry in entries:
            number_text, _, path = os.fsdecode(entry).partition("/")
            found[titles[int(number_text)]].append(path)
        if len(entries) > limits.MASKS or len(listing) == most:
            find.kill()
            commonest = max(found, key=lambda title: len(found[title]))
            raise SandboxFailed(
                f"{shown_as} holds over {limits.MASKS} paths to cover, most of them {commonest}; "
                "have fewer, or name a folder inside it"
            )
        status = find.wait()
        errors.seek(0)
        faults = [line.strip() for line in errors if not line.endswith(": No such file or directory\n")]
    if faults or status not in (0, 1):
        raise SandboxFailed(f"cannot search {shown_as}: {faults[0] if faults else 'find was killed'}")
    return found
