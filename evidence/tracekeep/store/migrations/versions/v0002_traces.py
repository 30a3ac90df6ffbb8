"""Stored traces, their summaries, and hourly totals."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"

_FAILURE_KIND = ("failure_type", "reason", "recoverability", "next_action")
_LABELS = ("environment", "scenario", "version")


def upgrade() -> None:
    op.create_table(
        "tracekeep_trace_chunks",
        Column("trace_id", Text, primary_key=True),
        Column("checksum", BigInteger, primary_key=True, autoincrement=False),
        Column("format", Integer, nullable=False),
        Column("expires_at", BigInteger, nullable=False, index=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "tracekeep_trace_backlog",
        Column("trace_id", Text, primary_key=True),
        Column("spans", Integer, nullable=False),
        Column("added_at", BigInteger, nullable=False),
    )
    op.create_table(
        "tracekeep_traces",
        Column("trace_id", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("started_at", "peers", "settings")),
        *(Column(name, Integer, nullable=False) for name in ("spans", "findings", "routine")),
        *(Column(name, Text, nullable=False) for name in ("outcome", *_LABELS, *_FAILURE_KIND)),
        *(Column(name, Double, nullable=False) for name in ("weight", "failure_weight")),
        Column("format", Integer, nullable=False),
        Column("summary", LargeBinary, nullable=False),
    )
    filters = ["outcome", "failure_type", "reason", "findings", "peers", *_LABELS]
    op.create_index(
        "ix_tracekeep_traces_listing", "tracekeep_traces", ["started_at", "trace_id", *filters]
    )
    op.create_table(
        "tracekeep_trace_hours",
        Column("hour", BigInteger, primary_key=True, autoincrement=False),
        *(Column(name, Text, primary_key=True) for name in ("environment", *_FAILURE_KIND)),
        Column("seen", BigInteger, nullable=False),
        Column("weight", Double, nullable=False),
        Column("routine", BigInteger, nullable=False),
    )
