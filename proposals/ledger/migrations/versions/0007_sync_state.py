"""Flattens each issue's sync state, and renames its fields and its column."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_issues = sa.table("issues", sa.column("id"), sa.column("sync_state", sa.JSON()))

# For each former group, its fields' old names mapped to the new ones.
_RENAMED_FIELDS = {
    "shown": {
        "checksum": "body_checksum",
        "baseline_at": "baseline_at",
        "at": "displayed_at",
        "writing": "is_body_write_pending",
        "tampered": "is_body_tampered",
        "restored": "was_body_restored",
        "outdated": "is_body_outdated",
        "parts": "part_ids",
        "parts_checksum": "parts_checksum",
        "options": "option_labels",
    },
    "used": {
        "changes": "fact_end_times",
        "comments": "comment_checksums",
        "relation_id": "relation_id",
        "verdict_at": "last_verdict_at",
        "approval_comment": "approval_comment_id",
        "doubt_at": "last_objection_at",
        "last_remarks": "last_remarks",
        "unproven_since": "unattributed_since",
    },
    "labels": {
        "present": "processed_label_ids",
        "absent_at": "label_absent_at",
        "standing": "active_label_id",
        "proof": "active_label_entry_id",
        "restoring": "is_label_restore_pending",
    },
    "place": {
        "container_id": "container_id",
        "state_id": "state_id",
        "state_type": "state_type",
        "intended": "pending_state_ids",
        "written": "unconfirmed_state_ids",
        "archived": "is_archived",
        "crowded": "archives_early",
        "unarchived_at": "unarchived_at",
    },
    "told": {
        "quiet_until": "quiet_until",
        "asks": "review_request_count",
        "hinted": "last_hint_key",
        "noticed_at": "last_notice_at",
        "claims": "checked_claim_count",
        "traces": "marked_comment_ids",
        "owners": "checked_owner_ids",
        "stranger_replies": "non_owner_reply_times",
    },
}


def upgrade() -> None:
    op.alter_column("issues", "memory", new_column_name="sync_state")
    db = op.get_bind()
    for issue_id, old_state in db.execute(sa.select(_issues)).all():
        if old_state:  # empty for an issue that has not been read yet
            new_state = {"metadata": old_state["about"], "codes": old_state["codes"]} | {
                new_name: old_state[group][old_name]
                for group, names in _RENAMED_FIELDS.items()
                for old_name, new_name in names.items()
            }
            db.execute(_issues.update().where(_issues.c.id == issue_id).values(sync_state=new_state))
