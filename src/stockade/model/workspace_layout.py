"""What a driver mounts for a workspace. The workspace's host side prepares it, and the server passes it on."""

from typing import NamedTuple

# In a copy's folder:
FILES = "files"  # What the sandbox sees as its workspace.
LENT_FILES = "lent"  # The upper layer for single lent files.
COVERS = "covers"  # A layer in front of lent folders, with what stands for their secret files.
WORK = "work"  # For overlayfs.

BORROWED = "/.stockade/git"  # In a sandbox: a folder for each of the host's repositories, read-only.
# In a sandbox whose workspace is a client's: a script that prints "differs" if the client lacks one of its changes.
COLLECTED = "/tmp/.stockade-collected"


class WorkspaceLayout(NamedTuple):
    copy: str  # The copy's folder on the host.
    lent_folders: tuple[str, ...] = ()  # Paths in the workspace, each under an overlay whose upper layer is in FILES.
    lent_files: tuple[str, ...] = ()
    borrowed: tuple[tuple[str, str], ...] = ()  # A host folder of git objects, and its path in the sandbox.
    repository_top: str | None = None  # Where the workspace is a subfolder of a repository.
    owner: int = 0  # The user whose process has said all this.
