"""Keeps request ids within their source, folds keys, gives every request a deadline, and indexes rejected payloads."""

import hashlib
import json
import time
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_WEEK = 7 * 86400
_REFUSED = ("rejected", "abandoned")
_UNDECIDED = ("collecting", "awaiting", "deepening", "deferred")
_proposals = sa.table(
    "proposals",
    *map(sa.column, ("id", "idea", "kind", "status", "source", "created_at", "expires_at", "refused_payload")),
    sa.column("course", sa.JSON()),
    sa.column("content", sa.JSON()),
)
_requests = sa.table("requests", sa.column("id"), sa.column("proposal_id"))
_names = sa.table("names", sa.column("name"), sa.column("idea"))


def upgrade() -> None:
    db, c = op.get_bind(), _proposals.c
    op.add_column("proposals", sa.Column("refused_payload", sa.Text()))
    op.create_index("ix_proposals_refused_payload", "proposals", ["refused_payload"])
    refused = db.execute(sa.select(_proposals).where(c.status.in_(_REFUSED))).all()
    for row in refused:
        if payload := row.content["payload"]:
            checksum = hashlib.sha256(json.dumps(payload, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
            db.execute(_proposals.update().where(c.id == row.id).values(refused_payload=checksum[:32]))

    for row in db.execute(sa.select(_proposals).where(c.kind != "proposal")).all():
        seconds = row.content["expires_in_seconds"]
        deadline = row.created_at + seconds if seconds else max(row.created_at, time.time()) + _WEEK
        expires_at = deadline if row.status in _UNDECIDED or (seconds and row.status == "approved") else None
        changes = {"course": row.course | {"deadline": deadline}, "expires_at": expires_at}
        db.execute(_proposals.update().where(c.id == row.id).values(changes))

    sourced = sa.select(_requests.c.id, c.source).where(c.id == _requests.c.proposal_id)
    # Longest first: a new id is longer than its old one, so it can meet no id that is still to change.
    for old, source in sorted(db.execute(sourced).all(), key=lambda row: -len(row.id)):
        db.execute(_requests.update().where(_requests.c.id == old).values(id=json.dumps([source, old])))

    # A key as it was written keeps its idea. Its folded form goes to a rejected idea, if several share it.
    keys = {name: idea for name, idea in db.execute(sa.select(_names).where(_names.c.name.like("key:%")))}  # noqa: C416
    rejected = {row.idea for row in refused}
    for name, idea in sorted(keys.items(), key=lambda key: key[1] not in rejected):
        if (folded := unicodedata.normalize("NFKC", name).casefold()) not in keys:
            keys[folded] = idea
            db.execute(_names.insert().values(name=folded, idea=idea))
