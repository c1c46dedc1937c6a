"""Each replica says which next master key it has, so that a rotation leaves none behind."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("replicas", Column("next_key", Text))
