"""Names the ledger, and regroups what is remembered of each issue."""

import hashlib
import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_facts = sa.table("facts", sa.column("name"), sa.column("value", sa.JSON()))
_issues = sa.table("issues", sa.column("id"), sa.column("proposal_id"), sa.column("memory", sa.JSON()))
_proposals = sa.table("proposals", sa.column("id"), sa.column("content", sa.JSON()))

# Each group's new names for the old ones, and its new fields.
_RENAMED = {
    "shown": {
        "checksum": "text",
        "baseline_at": "baseline_at",
        "at": "shown_at",
        "writing": "writing",
        "tampered": "tampered",
        "restored": "restored",
        "outdated": "outdated",
    },
    "used": {
        "changes": "changes",
        "comments": "comments",
        "relation_id": "relation_id",
        "verdict_at": "verdict_at",
        "approval_comment": "approval_comment",
        "unproven_since": "doubt_since",
    },
    "labels": {
        "present": "labels",
        "absent_at": "absent_at",
        "standing": "standing",
        "proof": "standing_proof",
        "restoring": "restoring",
    },
    "place": {
        "container_id": "team_id",
        "state_id": "state_id",
        "state_type": "state_type",
        "intended": "intended_states",
        "written": "written_states",
        "archived": "archived",
        "unarchived_at": "unarchived_at",
    },
    "told": {"quiet_until": "quiet_until", "asks": "asks", "stranger_replies": "stranger_replies"},
}
_ADDED: dict[str, dict[str, Any]] = {
    "shown": {"parts": [], "parts_checksum": "", "options": []},
    "used": {"doubt_at": 0, "last_remarks": {}},
    "place": {"crowded": False},
    "told": {"hinted": "", "noticed_at": 0, "claims": 0, "traces": [], "owners": ""},
}


def upgrade() -> None:
    db = op.get_bind()
    db.execute(_facts.insert().values(name="ledger", value=_name(db)))
    op.drop_index("ix_issues_attend_at", "issues")
    op.alter_column("issues", "attend_at", new_column_name="sync_at")
    op.create_index("ix_issues_sync_at", "issues", ["sync_at"])
    for issue_id, proposal_id, old in db.execute(sa.select(_issues)).all():
        if not old:
            continue
        memory = {"about": old["context"], "codes": old["codes"]}
        for group, names in _RENAMED.items():
            memory[group] = {new: old[name] for new, name in names.items()} | _ADDED.get(group, {})
        if shown_in := old["content_comment"]:  # where options were always numbered
            content = db.scalar(sa.select(_proposals.c.content).where(_proposals.c.id == proposal_id))
            numbers = [str(number) for number, _ in enumerate(content["options"], 1)]
            memory["shown"] |= {"parts": [shown_in], "options": numbers}
        db.execute(_issues.update().where(_issues.c.id == issue_id).values(memory=memory))


def _name(db: sa.Connection) -> dict[str, str | None]:
    """A ledger in use is named from what every backup of it holds too: its team, then its first proposal, if any."""
    workspace = db.scalar(sa.select(_facts.c.value).where(_facts.c.name == "workspace"))
    if workspace is None:
        return {"name": secrets.token_hex(6), "team": None}
    first = db.scalar(sa.text("SELECT id FROM proposals ORDER BY seq LIMIT 1"))
    halves = (hashlib.sha256(text.encode()).hexdigest()[:6] for text in (workspace["team_id"], first) if text)
    return {"name": "".join(halves), "team": workspace["team_id"]}
