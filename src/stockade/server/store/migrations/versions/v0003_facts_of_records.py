"""Records get typed facts. Those that are stored get theirs from their `detail`, under a seal."""

from alembic import context, op
from sqlalchemy import BigInteger, Column, LargeBinary, Text, bindparam, column, insert, select, table

from stockade.server.store.added_facts import seal_row
from stockade.server.store.migrations.facts_from_detail import facts_from_detail

revision = "0003"
down_revision = "0002"

_AT_ONCE = 2000
_HASHED = """seq time count sandbox sandbox_id owner policy kind verdict reason host port method path status transport
    rule credentials actor detail action""".split()


def upgrade() -> None:
    op.add_column("audit", Column("facts", Text))
    seals = op.create_table(
        "audit_added_facts",
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        Column("following", BigInteger),
        Column("digest", LargeBinary, nullable=False),
        Column("seal", LargeBinary, nullable=False),
    )
    connection, key = op.get_bind(), context.config.attributes["keys"].chain
    audit = table("audit", column("facts"), *map(column, _HASHED))
    fill = audit.update().where(audit.c.seq == bindparam("of")).values(facts=bindparam("found"))
    # From the newest back, since each seal names the next.
    page = first_page = (
        select(*(audit.c[name] for name in _HASHED))
        .where(audit.c.seq > 0, audit.c.detail.is_not(None), audit.c.action.is_(None))
        .order_by(audit.c.seq.desc())
        .limit(_AT_ONCE)
    )
    following = None
    while rows := connection.execute(page).mappings().all():
        filled, sealed = [], []
        for row in rows:
            if (facts := facts_from_detail(row)) is None:
                continue
            try:
                sealed.append(seal_row(key, row["seq"], following, [*row.values(), {"facts": facts}]))
            except UnicodeEncodeError:  # It was edited, which `audit verify` reports.
                continue
            filled.append({"of": (following := row["seq"]), "found": facts})
        if filled:
            connection.execute(fill, filled)
            connection.execute(insert(seals), sealed)
        page = first_page.where(audit.c.seq < rows[-1]["seq"])
    connection.execute(insert(seals), seal_row(key, 0, following, []))
