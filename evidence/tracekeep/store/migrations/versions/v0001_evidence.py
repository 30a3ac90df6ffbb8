"""Tickets, writes, the audit trail and the vault."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_queue()
    _create_audit_trail()
    _create_vault()


def _create_queue() -> None:
    op.create_table(
        "tracekeep_tickets",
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
    )
    op.create_index("ix_tracekeep_tickets_queue", "tracekeep_tickets", ["status", "created_at"])
    op.create_table(
        "tracekeep_writes",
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
    )
    op.create_index("ix_tracekeep_writes_outcome", "tracekeep_writes", ["outcome", "started_at"])


def _create_audit_trail() -> None:
    op.create_table(
        "tracekeep_audit",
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
    head = op.create_table(
        "tracekeep_audit_head",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("number", BigInteger, nullable=False),
        Column("link", Text, nullable=False),
    )
    op.bulk_insert(head, [{"id": 1, "number": 0, "link": ""}])
    refusal = "'the audit trail is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER tracekeep_audit_no_{change} BEFORE {change} ON tracekeep_audit "
                f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION tracekeep_refuse_change() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        )
        op.execute(
            "CREATE TRIGGER tracekeep_audit_no_change BEFORE UPDATE OR DELETE OR TRUNCATE "
            "ON tracekeep_audit EXECUTE FUNCTION tracekeep_refuse_change()"
        )


def _create_vault() -> None:
    op.create_table(
        "tracekeep_originals",
        Column("digest", Text, primary_key=True),
        Column("recipient", Text, nullable=False),
        Column("sealed", LargeBinary, nullable=False),
    )
    op.create_table(
        "tracekeep_original_uses",
        Column("digest", Text, primary_key=True),
        Column("trace_id", Text, primary_key=True, index=True),
        Column("expires_at", BigInteger, nullable=False, index=True),
        Column("is_routine", Boolean, nullable=False),
    )
    op.create_table(
        "tracekeep_trace_owners",
        Column("owner", Text, primary_key=True),
        Column("trace_id", Text, primary_key=True, index=True),
        Column("started_at", BigInteger, nullable=False),
        Column("expires_at", BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "tracekeep_erasures",
        Column("owner", Text, primary_key=True),
        Column("at", BigInteger, nullable=False),
    )
