"""Mounts the sandbox's Java trust store over those of the JDKs in its root file system, so that Java trusts its CA."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from stockade.linux import kernel, no_links
from stockade.model.paths import lies_in
from stockade.model.spec import SandboxSpec

VARIABLE = "JAVA_HOME"
# Other JDKs carry a store. These folders, and the mounted ones, are each a JDK or hold some.
USUAL_FOLDERS = ("/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/usr/local", "/opt", "/opt/java")
_IN_A_MOUNT = ("", "/lib/jvm", "/candidates/java", "/installs/java")  # As is, conda, SDKMAN!, asdf and mise.
_IN_A_JDK = ("lib/security/cacerts", "jre/lib/security/cacerts")
_MOST_NAMES = 256  # Of one folder, which an image may have filled.


def cover_own_stores(root: Path, store: Path, spec: SandboxSpec, lent: Sequence[str]) -> None:
    """Show `store` in place of each that a JDK carries, but not among files that outlive the sandbox."""
    spared = [*spec.workspace_paths, *(volume.path for volume in spec.volumes)]
    folders = [*USUAL_FOLDERS, *(mount + inner for mount in spec.mounts for inner in _IN_A_MOUNT)]
    folders += [f"{each}/lib/jvm" for each in lent]
    homes = filter(None, (env.get(VARIABLE) for env in (spec.image.env, spec.env)))
    named = [os.path.normpath(f"/{home.lstrip('/')}") for home in homes]
    with no_links.opened(str(store)) as source, no_links.opened(str(root)) as top:
        for path in {f"{jdk}/{inner}" for jdk in (*named, *lent, *_candidates(root, folders)) for inner in _IN_A_JDK}:
            if not kernel.exists_in(top, path) or any(lies_in(path, folder) for folder in spared):
                continue
            with contextlib.ExitStack() as stack:
                try:
                    target = stack.enter_context(no_links.opened(str(root), path))
                except OSError:  # No JDK, or a link to one of the places that the harness fills.
                    continue
                if stat.S_ISREG(os.fstat(target).st_mode):
                    kernel.bind(source, target, kernel.SEALED)


def _candidates(root: Path, folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        with contextlib.suppress(OSError), no_links.opened(str(root), folder) as opened:
            yield folder
            yield from (f"{folder}/{name}" for name in sorted(os.listdir(no_links.path_to(opened)))[:_MOST_NAMES])
