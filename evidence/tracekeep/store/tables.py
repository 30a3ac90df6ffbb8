"""The tables. Times are nanoseconds since 1970; `sealed` columns are encrypted."""

from typing import Final

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata: Final = MetaData()

tickets: Final = Table(
    "tracekeep_tickets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("trace_id", Text, index=True),
    Column("session_digest", Text, index=True),
    Column("user_digest", Text, index=True),
    Column("token_hash", Text, nullable=False, unique=True, index=True),
    Column("created_at", BigInteger, nullable=False),
    Column("changed_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger),
    Column("claim", Text),
    Column("sealed_summary", LargeBinary),
    Column("sealed_evidence", LargeBinary),
    Index("ix_tracekeep_tickets_queue", "status", "created_at"),
)

writes: Final = Table(
    "tracekeep_writes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("outcome", Text, nullable=False),
    Column("risk", Text, nullable=False),
    Column("run_id", Text, nullable=False, index=True),
    Column("trace_id", Text, index=True),
    Column("session_digest", Text, index=True),
    Column("user_digest", Text, index=True),
    Column("fingerprint", Text, nullable=False),
    Column("ticket_id", Text),
    Column("execution", Text, nullable=False),
    Column("started_at", BigInteger, nullable=False, index=True),
    Column("ended_at", BigInteger),
    Column("sealed_intent", LargeBinary),
    Index("ix_tracekeep_writes_outcome", "outcome", "started_at"),
)

audit: Final = Table(
    "tracekeep_audit",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False, index=True),
    Column("run_id", Text, index=True),
    Column("trace_id", Text, index=True),
    Column("actor_digest", Text, nullable=False),
    Column("sealed_details", LargeBinary, nullable=False),
    Column("mac", Text, nullable=False),
)

# One row: where the chain ends, so that a removed last entry is missed too.
audit_head: Final = Table(
    "tracekeep_audit_head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("number", BigInteger, nullable=False),
    Column("link", Text, nullable=False),
)

originals: Final = Table(
    "tracekeep_originals",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("recipient", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

# An original stays for as long as some trace uses it.
uses: Final = Table(
    "tracekeep_original_uses",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("trace_id", Text, primary_key=True, index=True),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Column("is_routine", Boolean, nullable=False),
)

# `owner` is `session:` or `user:` and a digest; or `must-keep`, which lengthens routine uses.
owners: Final = Table(
    "tracekeep_trace_owners",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("trace_id", Text, primary_key=True, index=True),
    Column("started_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
)

# Remembered, since spans from before an erasure may still be on their way.
erasures: Final = Table(
    "tracekeep_erasures",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
)
