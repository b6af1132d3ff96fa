"""The labels that show an issue's status in the tracker's issue list. They are never read as a verdict."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from proposals.logs import log_event

DESCRIPTION = "Set by signoff. Adding or removing it decides nothing."


class DisplayLabel(StrEnum):
    """The value is the label's initial name. It sorts after the required verdict labels in a label menu."""

    VERDICT = "your turn: verdict"
    BLOCKED = "your turn: blocked job"
    STEP = "your turn: step"
    CALL = "your turn: call"
    QUESTION = "your turn: question"
    DEFERRED = "status: deferred"
    STALE = "status: stale"
    APPLIED = "status: applied"
    REJECTED = "status: rejected"
    REVERTED = "status: reverted"


# Saturated if the owner must act and pale otherwise. None is the colour of a verdict label.
COLORS = {
    DisplayLabel.VERDICT: "#1c7ed6",
    DisplayLabel.BLOCKED: "#a61e4d",
    DisplayLabel.STEP: "#0b7285",
    DisplayLabel.CALL: "#7048e8",
    DisplayLabel.QUESTION: "#ae3ec9",
    DisplayLabel.DEFERRED: "#dee2e6",
    DisplayLabel.STALE: "#ffec99",
    DisplayLabel.APPLIED: "#c3fae8",
    DisplayLabel.REJECTED: "#ffdeeb",
    DisplayLabel.REVERTED: "#e5dbff",
}


@dataclass(frozen=True, slots=True)
class LabelChanges:
    """The ids of the display labels to add to an issue and to remove from it."""

    added: frozenset[str] = frozenset()
    removed: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)


def resolve_label_ids(
    pinned_ids: Mapping[str, str],
    label_names: Mapping[str, str],
    excluded_ids: Collection[str],
    create_label: Callable[[DisplayLabel], str | None],
) -> dict[str, str]:
    """Return the id of each display label, by its initial name, and create the missing ones.

    A pinned label that still exists is kept under any name. `label_names` has the existing labels by id, of which
    `excluded_ids` are never used. After `create_label` returns None, no more labels are created.
    """
    names = {label_id: name for label_id, name in label_names.items() if label_id not in excluded_ids}
    label_ids = {label: label_id for label, label_id in pinned_ids.items() if label_id in names}
    ids_by_name = {name.casefold(): label_id for label_id, name in names.items() if label_id not in label_ids.values()}
    may_create = True
    for label in DisplayLabel:
        if label not in label_ids:
            if label_id := ids_by_name.get(label) or (create_label(label) if may_create else None):
                label_ids[label.value] = label_id
            else:
                may_create = False
    return label_ids


def log_label_failure(error: Exception) -> None:
    log_event("display_label_failed", logging.WARNING, error=str(error))
