"""Moves the reservation flag from jobs to proposals."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_MARKER = "signoff:reserved"
_proposals = sa.table(
    "proposals",
    sa.column("id"),
    sa.column("reserved", sa.Boolean()),
    sa.column("content", sa.JSON()),
)


def upgrade() -> None:
    db, columns = op.get_bind(), _proposals.c
    op.drop_column("jobs", "reserved")
    op.add_column("proposals", sa.Column("reserved", sa.Boolean(), nullable=False, server_default=sa.false()))
    candidates = sa.select(columns.id, columns.content).where(sa.cast(columns.content, sa.Text).contains(_MARKER))
    for proposal_id, content in db.execute(candidates).all():
        state = content.get("state")
        if state == _MARKER or (isinstance(state, dict) and state.keys() == {_MARKER}):
            db.execute(_proposals.update().where(columns.id == proposal_id).values(reserved=True))
