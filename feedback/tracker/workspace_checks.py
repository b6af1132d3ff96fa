"""Loads and saves the pinned workspace, and checks that it still matches the settings and the tracker."""

from dataclasses import asdict, replace

from feedback.settings import Settings
from feedback.tracker import get_tracker_traits
from feedback.tracker.protocol import FAR_FUTURE, Tracker
from feedback.tracker.workspace import Owner, Workspace
from proposals.errors import InputError
from proposals.ledger import Ledger, Transaction
from proposals.ledger.metadata import MetadataKey
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Status


def load_workspace(ledger: Ledger) -> Workspace | None:
    """Return the workspace stored in `ledger`, or None if `setup` has not been run."""
    with ledger.read() as tx:
        data = tx.metadata.get(MetadataKey.WORKSPACE)
    return Workspace.from_json(data) if data else None


def save_workspace(ledger: Ledger, workspace: Workspace) -> None:
    with ledger.write() as tx:
        _store_workspace(tx, workspace)


def save_display_labels(ledger: Ledger, display_labels: dict[str, str]) -> None:
    """Replace only the stored workspace's display labels, because `setup` may have changed its other fields."""
    with ledger.write() as tx:
        stored = Workspace.from_json(tx.metadata.get(MetadataKey.WORKSPACE))
        _store_workspace(tx, replace(stored, display_labels=display_labels))


def _store_workspace(tx: Transaction, workspace: Workspace) -> None:
    """Store `workspace`. If it has a new display label, schedule a sync of the open issues."""
    previous_labels = (tx.metadata.get(MetadataKey.WORKSPACE) or {}).get("display_labels") or {}
    tx.metadata.set(MetadataKey.WORKSPACE, asdict(workspace))
    if (workspace.display_labels or {}).items() - previous_labels.items():
        tx.issues.schedule_sync_by_status(set(Status) - FINISHED_STATUSES - UNFILED_STATUSES)


def require_workspace(ledger: Ledger, settings: Settings) -> Workspace:
    """Return the pinned workspace. Raise `InputError` if there is none, or if it no longer matches `settings`.

    A stale workspace would keep authorising a user who was removed from `owners`.
    """
    if (workspace := load_workspace(ledger)) is None:
        raise InputError("No owners are pinned in this ledger. Run `signoff setup`.")
    if [owner.listed_as.casefold() for owner in workspace.owners] != list(
        dict.fromkeys(map(str.casefold, settings.owners))
    ):
        raise InputError("`owners` has changed since it was pinned. Run `signoff setup` again.")
    traits = get_tracker_traits(settings)
    if workspace.container_listed_as.casefold() != traits.container_listed_as.casefold():
        raise InputError(
            f"`{traits.section}.{traits.container}` has changed since it was pinned. Run `signoff setup` again."
        )
    return workspace


def find_inactive_owners(tracker: Tracker, workspace: Workspace) -> list[Owner]:
    """Return the deactivated or deleted owners. They stay pinned, and are authorised again if reactivated."""
    inactive_ids = tracker.poll(
        [], FAR_FUTURE, FAR_FUTURE, [], [owner.id for owner in workspace.owners]
    ).inactive_owner_ids
    return [owner for owner in workspace.owners if owner.id in inactive_ids]
