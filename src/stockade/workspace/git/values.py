"""A repository as a listing of named values, so that the plan for files serves for it too.

HEAD, refs/...   an object's id, or `ref: ` and another ref
stash            a line for each entry, the oldest first: its id and its message
config:KEY       the key's values, each ended by NUL
index:PATH       a line for each stage: mode, id and stage
"""

import re

from stockade.workspace.versions import Kind, Version

HEAD, STASH, CONFIG, INDEX = "HEAD", "stash", "config:", "index:"
WHOLE = ""  # The repository itself, where the sandbox has made it.
SYMBOLIC = "ref: "

OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
# As git-check-ref-format(1) has it.
REF = re.compile(r"refs(?!.*(?:\.\.|@\{|\.lock(?:/|\Z)|\.\Z))(?:/[^\0- \x7f~^:?*\[\\/.][^\0- \x7f~^:?*\[\\/]*)+")

# The files of a repository that cross as files. The first are shared by its worktrees.
SHARED_FILES = ("hooks", "info/exclude", "info/attributes")
STATE_FILES = (
    *"MERGE_HEAD MERGE_MSG MERGE_MODE SQUASH_MSG CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD".split(),
    *"rebase-merge rebase-apply sequencer".split(),
)


def value(text: str) -> Version:
    return Version(Kind.GIT, 0, text)


def is_ref(name: str) -> bool:
    return name == HEAD or name.startswith("refs/")


def is_file(name: str) -> bool:
    return not (is_ref(name) or name in (STASH, WHOLE) or name.startswith((CONFIG, INDEX)))


def objects_of(name: str, version: Version | None) -> set[str]:
    """Those that the host must have before it can take this value."""
    if version is None or version.kind is not Kind.GIT or name.startswith(CONFIG) or name == WHOLE:
        return set()
    lines = [line.split(" ") for line in version.content.split("\n")]
    if name.startswith(INDEX):
        return {each[1] for each in lines if each[0] != "160000"}  # A submodule's commit is another repository's.
    return {each[0] for each in lines if OBJECT_ID.fullmatch(each[0])}


def branch_of(head: Version | None) -> str | None:
    return head.content.removeprefix(SYMBOLIC) if head and head.content.startswith(SYMBOLIC) else None
