"""Validates names, and escapes untrusted text for messages and terminals. Used by every package."""

import re
from collections.abc import Iterable

from stockade.model.errors import InvalidInput

TUNNEL_SUFFIX = ".tunnel.internal"

QUOTED_LENGTH = 80  # Enough to recognise a value, too little to flood a log.

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
REALM = "[a-z][a-z0-9-]{0,19}"  # Before a colon, it says which issuer vouches for a user.
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,254}")


def quoted(text: str) -> str:
    """Untrusted text, made safe for a message."""
    shown = ascii(text[:QUOTED_LENGTH])
    return shown + "..." if len(text) > QUOTED_LENGTH else shown


def printable(text: str) -> str:
    """One line that cannot steer a terminal or reorder its neighbours."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def check_name(text: str, what: str) -> str:
    """Names become host names, file names and parts of URLs, so they hold nothing that needs escaping."""
    if not is_name(text):
        raise InvalidInput(
            f"{quoted(text)} cannot name a {what}; use up to 63 letters, digits, dots, hyphens "
            "and underscores, and start with a letter or digit"
        )
    return text


def is_user(text: str) -> bool:
    """A static token's user, or one of single sign-on, such as `sso:alice@example.com`."""
    return is_name(text) or re.fullmatch(rf"{REALM}:[A-Za-z0-9_.@+%~-]{{1,200}}", text) is not None


def check_user(text: str) -> str:
    return text if is_user(text) else check_name(text, "user")


def is_variable(text: str) -> bool:
    return _VARIABLE.fullmatch(text) is not None


def did_you_mean(given: str, known: Iterable[str], otherwise: str = "") -> str:
    """The fix for a name that is not known."""
    from difflib import get_close_matches  # Not at the start of every command.

    spellings = {each.lower(): each for each in known}
    near = get_close_matches(given[:QUOTED_LENGTH].lower(), spellings, n=1, cutoff=0.7)
    return f"did you mean `{spellings[near[0]]}`?" if near else otherwise
