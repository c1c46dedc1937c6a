"""Finds the home folders on this machine, which sandboxes and proxy workers must not see."""

import contextlib
import os
import pwd

_FIRST_PERSON, _NOBODY = 1000, 65534


def homes() -> set[str]:
    """The homes of root and of people. Services have data folders, not homes."""
    found = {each.pw_dir for each in pwd.getpwall() if each.pw_uid == 0 or _FIRST_PERSON <= each.pw_uid < _NOBODY}
    with contextlib.suppress(OSError):
        found.update(entry.path for entry in os.scandir("/home") if entry.is_dir())
    found.add(os.path.expanduser("~"))
    return {os.path.realpath(each) for each in found if os.path.isdir(each)} - {"/"}
