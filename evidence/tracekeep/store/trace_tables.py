"""The tables of stored traces. Times are nanoseconds since 1970; a missing label is empty text."""

from typing import Final

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from tracekeep.store.tables import metadata

# The spans of one trace that arrived together. The other tables are made from these.
chunks: Final = Table(
    "tracekeep_trace_chunks",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("checksum", BigInteger, primary_key=True, autoincrement=False),
    Column("format", Integer, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Column("body", LargeBinary, nullable=False),
)

# Traces with spans that their summary doesn't cover yet.
backlog: Final = Table(
    "tracekeep_trace_backlog",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("spans", Integer, nullable=False),
    Column("added_at", BigInteger, nullable=False),
)

FAILURE_KIND: Final = ("failure_type", "reason", "recoverability", "next_action")

traces: Final = Table(
    "tracekeep_traces",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    Column("spans", Integer, nullable=False),
    Column("outcome", Text, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("environment", "scenario", "version")),
    *(Column(name, Text, nullable=False) for name in FAILURE_KIND),
    # A bit for each kind.
    Column("findings", Integer, nullable=False),
    # Equal for runs that are worth setting side by side.
    Column("peers", BigInteger, nullable=False),
    Column("weight", Double, nullable=False),
    Column("failure_weight", Double, nullable=False),
    Column("routine", Integer, nullable=False),
    # The summary's version, and a checksum of the thresholds of its findings.
    Column("format", Integer, nullable=False),
    Column("settings", BigInteger, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    # Holds everything that a list filters by, so that a search never reads the rows it passes.
    Index(
        "ix_tracekeep_traces_listing",
        *("started_at", "trace_id", "outcome", "failure_type", "reason", "findings", "peers"),
        *("environment", "scenario", "version"),
    ),
)

# Running totals for charts. The row without a failure type counts all runs.
hours: Final = Table(
    "tracekeep_trace_hours",
    metadata,
    Column("hour", BigInteger, primary_key=True, autoincrement=False),
    Column("environment", Text, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in FAILURE_KIND),
    Column("seen", BigInteger, nullable=False),
    Column("weight", Double, nullable=False),
    Column("routine", BigInteger, nullable=False),
)
