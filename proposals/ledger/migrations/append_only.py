"""Triggers by which the database itself keeps events append-only. Alembic cannot generate these."""

from alembic import op

_REFUSAL = "events are append-only"


def protect_events() -> None:
    """A migration that rebuilds the table drops its triggers, and must call this again."""
    if op.get_bind().dialect.name == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
        op.execute(f"CREATE TRIGGER events_no_update BEFORE UPDATE ON events {refuse}")
        op.execute(f"CREATE TRIGGER events_no_delete BEFORE DELETE ON events {refuse}")
        # INSERT OR REPLACE deletes the old row without firing the trigger above.
        taken = "EXISTS (SELECT 1 FROM events WHERE seq = NEW.seq)"
        op.execute(f"CREATE TRIGGER events_no_replace BEFORE INSERT ON events WHEN {taken} {refuse}")
    else:
        op.execute(
            "CREATE OR REPLACE FUNCTION events_refuse() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION '{_REFUSAL}'; END $$"
        )
        op.execute(
            "CREATE TRIGGER events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events "
            "FOR EACH STATEMENT EXECUTE FUNCTION events_refuse()"
        )
