"""0.1.0 tidied a policy's text each time it read it. Each stored text that relied on that is replaced by a tidy one."""

import contextlib
import hashlib
import re

import yaml
from alembic import context, op
from sqlalchemy import Connection, LargeBinary, Text, column, func, select, table

from stockade.model.errors import Unavailable

revision = "0004"
down_revision = "0003"

_ODD_SPACE = re.compile("[\t\xa0\u2000-\u200a\u202f\u205f\u3000]")

_texts = table("policy_texts", column("hash", Text), column("text", Text))
_versions = table("policy_versions", column("hash", Text))
_effective = table("effective_policies", column("document", Text))
_sandboxes = table("sandboxes", column("id", Text), column("document", Text), column("sealed", LargeBinary))


def upgrade() -> None:
    connection = op.get_bind()
    hashes = set(connection.scalars(select(_texts.c.hash)))
    for old in list(hashes):
        text = connection.scalar(select(_texts.c.text).where(_texts.c.hash == old))
        if not isinstance(text, str) or _hash(text) != old:  # It was edited, and stays unreadable.
            continue
        if (new := _hash(text := as_it_was_read(text))) not in hashes:
            hashes.add(new)
            connection.execute(_texts.insert().values(hash=new, text=text))
        if new != old:
            _refer(connection, old, new)


def as_it_was_read(text: str) -> str:
    """The text with the least change under which today's parser finds in it what 0.1.0's did."""
    tidy = _ODD_SPACE.sub(" ", text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    try:
        events = list(yaml.parse(tidy, Loader=yaml.BaseLoader))
    except (yaml.YAMLError, ValueError, OverflowError):
        return text
    for each in (text, tidy):
        with contextlib.suppress(yaml.YAMLError, UnicodeError):
            if list(map(_meaning, yaml.parse(each, Loader=yaml.CBaseLoader))) == list(map(_meaning, events)):
                return each
    # The two parsers differ, as on the pairs of surrogates with which the SDK wrote a rare character.
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        elif isinstance(event, yaml.CollectionStartEvent):
            event.flow_style = False
        elif isinstance(event, yaml.DocumentStartEvent):
            event.version = None
    return str(yaml.emit(events))


def _meaning(event: yaml.Event) -> object:
    return (event.value, not event.style) if isinstance(event, yaml.ScalarEvent) else type(event)


def _refer(connection: Connection, old: str, new: str) -> None:
    connection.execute(_versions.update().where(_versions.c.hash == old).values(hash=new))
    document = _effective.c.document
    connection.execute(
        _effective.update().where(document.contains(old)).values(document=func.replace(document, old, new))
    )
    keys, was, now = context.config.attributes["keys"], f'"hash":"{old}"', f'"hash":"{new}"'
    for row in connection.execute(select(_sandboxes).where(_sandboxes.c.document.contains(was))).all():
        with contextlib.suppress(Unavailable):  # A row that was edited is not sealed anew.
            changed = row.document.replace(was, now)
            sealed = keys.seal(keys.open(row.sealed, row.document), changed)
            connection.execute(
                _sandboxes.update().where(_sandboxes.c.id == row.id).values(document=changed, sealed=sealed)
            )


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
