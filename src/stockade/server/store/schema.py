"""The tables as they are today. Each change to them needs a migration. Times are microseconds since 1970.

A column named `sealed` is under the master key, and its table needs an entry in `rotation.CONTEXTS`.
"""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, text

REVISION = "0006"

metadata = MetaData()

# In SQLite, only a key of type INTEGER is the row's own id.
_Serial = BigInteger().with_variant(Integer, "sqlite")

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("document", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("owner", Text, nullable=False),
    Column("keeper", Text, nullable=False),  # The replica that runs it.
)

# Apart from `sandboxes`, because they filter records, which outlive their sandbox.
labels = Table(
    "labels",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("sandbox_id", Text, primary_key=True),
)

credentials = Table(
    "credentials",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("document", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

# The values that a credential has had, which responses are still scrubbed of.
former_values = Table(
    "former_values",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

policy_texts = Table(
    "policy_texts",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("text", Text, nullable=False),
)

policy_versions = Table(
    "policy_versions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("hash", Text),  # Null marks a deletion.
    Column("time", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
)

# What the digest in a record stood for.
effective_policies = Table(
    "effective_policies",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("document", Text, nullable=False),
    Column("used", BigInteger, nullable=False, server_default=text("0")),  # When it was last put in force.
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("user", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("expires", BigInteger, nullable=False),
)

tunnels = Table(
    "tunnels",
    metadata,
    Column("name", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("seq", _Serial, primary_key=True, autoincrement=False),
    Column("time", BigInteger, nullable=False),
    Column("count", BigInteger, nullable=False),
    *(Column(name, Text) for name in ("sandbox", "sandbox_id", "owner", "policy")),
    *(Column(name, Text, nullable=False) for name in ("kind", "verdict", "reason")),
    Column("host", Text),
    Column("port", Integer),
    Column("method", Text),
    Column("path", Text),
    Column("status", Integer),
    *(Column(name, Text) for name in ("transport", "rule", "credentials", "actor", "detail", "action")),
    Column("facts", Text),  # A JSON object: see `model/facts.py`.
    # A new column goes here, and is null in older rows, which then keep their hashes: see `chain.hashed_form`.
    Column("hash", LargeBinary, nullable=False),
    Index("audit_by_sandbox", "sandbox", "seq"),
    Index("audit_by_time", "time"),
    Index(
        "audit_denials",
        "sandbox_id",
        "time",
        sqlite_where=text("verdict = 'deny'"),
        postgresql_where=text("verdict = 'deny'"),
    ),
)

# A status that came after its request's record was stored. In the chain it follows the record `after`.
audit_statuses = Table(
    "audit_statuses",
    metadata,
    Column("seq", _Serial, primary_key=True, autoincrement=False),
    Column("after", BigInteger, nullable=False),
    Column("status", Integer, nullable=False),
    Column("hash", LargeBinary, nullable=False),
    Index("audit_statuses_in_order", "after", "seq"),
)

# For the records that got their facts from a migration: see `added_facts.py`.
audit_added_facts = Table(
    "audit_added_facts",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("following", BigInteger),
    Column("digest", LargeBinary, nullable=False),
    Column("seal", LargeBinary, nullable=False),
)

# Where the chain begins and ends. One row.
audit_ends = Table(
    "audit_ends",
    metadata,
    Column("pruned_seq", BigInteger, nullable=False),
    Column("pruned_hash", LargeBinary, nullable=False),
    Column("head_seq", BigInteger, nullable=False),
    Column("head_hash", LargeBinary, nullable=False),
    Column("seal", LargeBinary, nullable=False),
    Column("pruned_public_hash", LargeBinary),
)

spools = Table(
    "spools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("stored_bytes", BigInteger, nullable=False),
    Column("used", BigInteger, nullable=False, server_default=text("0")),  # When it was last known to exist.
)

# How often something that all replicas share has changed. One row.
changes = Table("changes", metadata, Column("count", BigInteger, nullable=False))

replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    Column("address", Text, nullable=False),
    Column("seen", BigInteger, nullable=False),
    Column("until", Double, nullable=False),  # Seconds since 1970.
    Column("next_key", Text),  # The fingerprint of the master key that it could turn to.
)

leases = Table("leases", metadata, *(Column(name, Text, primary_key=True) for name in ("replica", "owner", "id")))

shelf = Table(
    "shelf",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

# The last three are a cluster's. One machine keeps its snapshots in files.
snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),  # OWNER/NAME
    Column("sealed", LargeBinary, nullable=False),
)

archive_pieces = Table(
    "archive_pieces",
    metadata,
    Column("archive", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("size", BigInteger, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

# The snapshots, sandboxes and replicas that need an archive.
archive_users = Table(
    "archive_users", metadata, *(Column(name, Text, primary_key=True) for name in ("archive", "kind", "id"))
)
