"""Keeps each job's output, and whether an applied change helped."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("proposals", sa.Column("helped", sa.Boolean()))
    op.create_index("ix_proposals_helped", "proposals", ["helped"])
    op.add_column("jobs", sa.Column("output", sa.Text()))
