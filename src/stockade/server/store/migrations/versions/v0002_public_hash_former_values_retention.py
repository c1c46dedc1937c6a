"""The public hash at the trail's start, credentials' former values, and the times that retention goes by."""

import time

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, Text, column, table, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("audit_ends", Column("pruned_public_hash", LargeBinary))
    op.create_table(
        "former_values",
        Column("owner", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("sealed", LargeBinary, nullable=False),
    )
    for name in ("effective_policies", "spools"):
        op.add_column(name, Column("used", BigInteger, nullable=False, server_default=text("0")))
        op.execute(table(name, column("used", BigInteger)).update().values(used=time.time_ns() // 1000))
