"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None


def _keys(*names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in names]


def _texts(*names: str, nullable: bool = False) -> list[Column[str]]:
    return [Column(name, Text, nullable=nullable) for name in names]


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


def _bytes(*names: str) -> list[Column[bytes]]:
    return [Column(name, LargeBinary, nullable=False) for name in names]


def _seq() -> Column[int]:
    return Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False)


def _unique(name: str) -> Column[str]:
    return Column(name, Text, nullable=False, unique=True)


def upgrade() -> None:
    create = op.create_table
    create("settings", *_keys("name"), *_texts("value"))
    create(
        "sandboxes", *_keys("id"), _unique("name"), *_texts("document"), *_bytes("sealed"), *_texts("owner", "keeper")
    )
    create("labels", *_keys("key", "value", "sandbox_id"))
    create("credentials", *_keys("owner", "name"), *_texts("document"), *_bytes("sealed"))
    create("policy_texts", *_keys("hash"), *_texts("text"))
    version = Column("version", Integer, primary_key=True)
    create("policy_versions", *_keys("name"), version, Column("hash", Text), *_numbers("time"), *_texts("actor"))
    create("effective_policies", *_keys("digest", "owner"), *_texts("document"))
    create("tokens", *_keys("id"), _unique("hash"), *_texts("user", "role"), *_numbers("created", "expires"))
    create("tunnels", *_keys("name"), *_texts("document"))
    create(
        "audit",
        _seq(),
        *_numbers("time", "count"),
        *_texts("sandbox", "sandbox_id", "owner", "policy", nullable=True),
        *_texts("kind", "verdict", "reason"),
        Column("host", Text),
        Column("port", Integer),
        *_texts("method", "path", nullable=True),
        Column("status", Integer),
        *_texts("transport", "rule", "credentials", "actor", "detail", "action", nullable=True),
        *_bytes("hash"),
    )
    op.create_index("audit_by_sandbox", "audit", ["sandbox", "seq"])
    op.create_index("audit_by_time", "audit", ["time"])
    denied = text("verdict = 'deny'")
    op.create_index("audit_denials", "audit", ["sandbox_id", "time"], sqlite_where=denied, postgresql_where=denied)
    create(
        "audit_statuses",
        _seq(),
        *_numbers("after"),
        Column("status", Integer, nullable=False),
        *_bytes("hash"),
    )
    op.create_index("audit_statuses_in_order", "audit_statuses", ["after", "seq"])
    create(
        "audit_ends",
        *_numbers("pruned_seq"),
        *_bytes("pruned_hash"),
        *_numbers("head_seq"),
        *_bytes("head_hash", "seal"),
    )
    create("spools", *_keys("name"), *_numbers("stored_bytes"))
    create("changes", *_numbers("count"))
    create("replicas", *_keys("id"), *_texts("address"), *_numbers("seen"), Column("until", Double, nullable=False))
    create("leases", *_keys("replica", "owner", "id"))
    create("shelf", *_keys("name"), *_bytes("sealed"))
