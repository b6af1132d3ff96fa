"""Keeps track of creates in a tracker that assigns its own ids."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "creates",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer()),
        sa.Column("tried_at", sa.Double()),
    )
    op.create_index("ix_creates_number", "creates", ["number"], unique=True)
