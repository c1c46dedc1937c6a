"""Which of git's settings enter a sandbox, and which of its changes come back."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from stockade.workspace.secrets import values

# Stockade sets these for the sandbox's repository, or git-lfs notes them. They cross in neither direction.
_OWN = re.compile(
    r"core\.(repositoryformatversion|bare|worktree|checkstat|trustctime|logallrefupdates|filemode|splitindex"
    r"|untrackedcache|ignorecase|symlinks|precomposeunicode)|(extensions|index|sparse|feature)\..*"
    r"|lfs\.(repositoryformatversion|storage|.*\.(access|locksverify))"
)
# These hold logins, or name programs and keys that only the host has.
_HOSTS_ALONE = re.compile(
    r"(credential|http|url|include|includeif|sendemail|imap|gpg|maintenance|safe)\..*|.*\.(gpgsign|signingkey|proxy)"
    r"|core\.(fsmonitor|sshcommand|askpass|excludesfile|attributesfile|editor|pager)"
    r"|core\.sharedrepository"  # git would make set-gid folders, which a sandbox cannot. The host's git makes them.
)
# Of the user's own settings, which apply to every repository.
_PERSONAL = re.compile(
    r"(user|author|committer)\.(name|email)|(filter|lfs|pull|push|rebase)\..*|init\.defaultbranch"
    r"|core\.(autocrlf|eol)|merge\.(ff|conflictstyle)"
)
_RUNS = re.compile(r"(filter|diff|merge|credential|gpg|hook)\..*|core\.(fsmonitor|editor|pager|sshcommand|askpass)")
_LOGIN = re.compile(r"(?i)(?<=://)[^/@\s]*:[^/\s]*@|(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@")
_TRACKING = re.compile(r"branch\..+\.(remote|merge|rebase)")
_KEY = re.compile(r"[a-z0-9-]+(\.[^\n\0]*)?\.[a-z][a-z0-9-]*")


def parse(output: str) -> Iterable[tuple[str, str]]:
    """From `git config --list -z`."""
    for entry in output.split("\0")[:-1]:
        key, has_value, text = entry.partition("\n")
        yield key, text if has_value else "true"


def gather(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each key's values as one text."""
    found: dict[str, str] = {}
    for key, text in settings:
        if _KEY.fullmatch(key) and not _OWN.fullmatch(key):
            found[key] = f"{found.get(key, '')}{text}\0"
    return found


def entering(local: Mapping[str, str], personal: Mapping[str, str]) -> dict[str, str]:
    chosen = {key: text for key, text in personal.items() if _PERSONAL.fullmatch(key)} | dict(local)
    shown = {key: _LOGIN.sub("", text) for key, text in chosen.items() if not _HOSTS_ALONE.fullmatch(key)}
    return {key: text for key, text in shown.items() if not _has_secret(key, text)}


def is_tracking(key: str, text: str | None, remotes: Collection[str]) -> bool:
    """Whether a change only says which branch of a known remote a branch follows."""
    if text is None or not (match := _TRACKING.fullmatch(key)):
        return text is None and key.startswith("branch.")
    if match[1] == "remote":
        return text[:-1] in (*remotes, ".")
    return re.fullmatch(r"refs/heads/[^\0\s]+\0" if match[1] == "merge" else "(true|false)\0", text) is not None


def named_programs(settings: Iterable[tuple[str, str]]) -> set[str]:
    """The words that may be paths of programs which git runs."""
    words = (word for key, text in settings if _RUNS.fullmatch(key) for word in re.split(r"[\s\"';!]+", text))
    return {word for word in words if "/" in word or "." in word.strip(".")}


def render(settings: Mapping[str, str]) -> bytes:
    lines, last = [], None
    for key, text in settings.items():
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        head = f"[{section} {_quoted(subsection)}]" if has_subsection else f"[{section}]"
        lines += [head] if head != last else []
        lines += [f"\t{name} = {_quoted(each)}" for each in text.split("\0")[:-1]]
        last = head
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _has_secret(key: str, text: str) -> bool:
    if key.startswith(("branch.", "user.", "submodule.")) and not key.endswith("url"):
        return False
    name = key.rpartition(".")[2]
    is_named = re.search("token|secret|passw|apikey", name) and values.is_secret_key(name, os.fsencode(text[:-1]))
    return bool(is_named or _LOGIN.search(key) or values.secret_parts("id", os.fsencode(text)))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
