"""Adds the header fields to each issue's sync state. No existing issue has a header."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_issues = sa.table("issues", sa.column("id"), sa.column("sync_state", sa.JSON()))
_NEW_FIELDS = {"header_checksum": "", "header_written_at": 0.0, "pending_headers": {}}


def upgrade() -> None:
    db = op.get_bind()
    for issue_id, old_state in db.execute(sa.select(_issues)).all():
        if old_state:  # empty for an issue that has not been read yet
            db.execute(_issues.update().where(_issues.c.id == issue_id).values(sync_state=_NEW_FIELDS | old_state))
