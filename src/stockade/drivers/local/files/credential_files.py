"""Files in a workspace whose names suggest credentials. A help for the user, and no protection."""

import contextlib
import os
import re
from collections import deque

from stockade.linux import no_links

_SUSPECT = re.compile(
    r"\.env(\.(?!example|sample|template|dist|defaults).+)?|\.(netrc|pypirc|pgpass|git-credentials|vault-token)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.+\.(key|p12|pfx|tfstate)|.*key\.pem|kubeconfig"
    r"|credentials|(credentials|secrets|service[-_]account.*)\.(json|ya?ml|toml)"
)
_OTHERS_FILES = frozenset((".git", "node_modules", ".venv", "venv", "site-packages", "vendor", "target"))
_MOST_NAMES = 5000  # Looked at, the outermost first: a warning is not worth a slow start.


def find(workspace: int) -> list[str]:
    found, pending, left = [], deque([""]), _MOST_NAMES
    while pending and left > 0:
        folder = pending.popleft()
        with (
            contextlib.suppress(OSError),
            no_links.opened(no_links.path_to(workspace), folder) as opened,
            os.scandir(no_links.path_to(opened)) as entries,
        ):
            for entry, _ in zip(entries, range(left), strict=False):
                left -= 1
                if entry.is_dir(follow_symlinks=False):
                    pending += [] if entry.name in _OTHERS_FILES else [f"{folder}{entry.name}/"]
                elif _SUSPECT.fullmatch(entry.name):
                    found.append(folder + entry.name)
    return sorted(found, key=lambda path: (path.count("/"), path))
