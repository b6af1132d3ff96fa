"""Adds the claim verification columns and the reservation flag to jobs, and the table of caller leases."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_jobs = sa.table("jobs", sa.column("id"), sa.column("content", sa.JSON()), sa.column("reserved", sa.Boolean()))


def upgrade() -> None:
    op.add_column("jobs", sa.Column("reserved", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("claim_requested", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("verified_at", sa.Double()))
    op.add_column("jobs", sa.Column("marked_at", sa.Double()))
    op.add_column("jobs", sa.Column("marker_count", sa.Integer(), nullable=False, server_default="0"))
    db = op.get_bind()
    rows = db.execute(sa.select(_jobs.c.id, _jobs.c.content))
    for job_id in [row.id for row in rows if row.content.get("state") == "signoff:reserved"]:
        db.execute(_jobs.update().where(_jobs.c.id == job_id).values(reserved=True))
    op.create_table(
        "callers",
        sa.Column("proposal_id", sa.Text(), sa.ForeignKey("proposals.id"), primary_key=True),
        sa.Column("caller_id", sa.Text(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("withdraw_on_loss", sa.Boolean(), nullable=False),
    )
