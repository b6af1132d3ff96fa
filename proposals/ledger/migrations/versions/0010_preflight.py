"""Adds the preflight columns, and lets a live preflight job coexist with a verdict's. Every proposal is unchecked."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("proposals", sa.Column("checked", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("proposals", sa.Column("checked_commit", sa.Text()))
    op.add_column("proposals", sa.Column("preflight_deadline", sa.Double()))
    op.create_index("ix_proposals_preflight_deadline", "proposals", ["preflight_deadline"])
    op.add_column("jobs", sa.Column("base_commit", sa.Text()))
    op.drop_index("ix_jobs_one_live", "jobs")
    for name, operator in (("ix_jobs_one_live", "<>"), ("ix_jobs_one_live_preflight", "=")):
        condition = sa.text(f"state IN ('holding', 'gated', 'ready', 'claimed') AND kind {operator} 'preflight'")
        op.create_index(name, "jobs", ["proposal_id"], unique=True, sqlite_where=condition, postgresql_where=condition)
