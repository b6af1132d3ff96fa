"""Renames the pinned workspace's `team_*` keys to `container_*`, since a container can also be a repository."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_facts = sa.table("facts", sa.column("name"), sa.column("value", sa.JSON()))


def upgrade() -> None:
    db, is_workspace = op.get_bind(), _facts.c.name == "workspace"
    if workspace := db.scalar(sa.select(_facts.c.value).where(is_workspace)):
        renamed = {key.replace("team_", "container_"): value for key, value in workspace.items()}
        db.execute(_facts.update().where(is_workspace).values(value=renamed))
