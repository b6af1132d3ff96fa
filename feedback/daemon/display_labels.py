"""Select each issue's display label, and limit the rate at which unlabelled issues receive one."""

from collections.abc import Mapping
from dataclasses import dataclass

from feedback.tracker.display_labels import DisplayLabel, LabelChanges
from feedback.tracker.snapshot import Issue
from proposals.model.proposal import Proposal, Status

BACKFILL_BURST = 20  # writes per cycle
BACKFILL_INTERVAL_SECONDS = 20  # between the remaining writes: 180 an hour, of the 500 that GitHub allows

_LABELS_BY_STATUS = {
    Status.AWAITING: DisplayLabel.VERDICT,
    Status.BLOCKED: DisplayLabel.BLOCKED,
    Status.DEFERRED: DisplayLabel.DEFERRED,
    Status.STALE: DisplayLabel.STALE,
    Status.APPLIED: DisplayLabel.APPLIED,
    Status.REJECTED: DisplayLabel.REJECTED,
    Status.ABANDONED: DisplayLabel.REJECTED,
    Status.REVERTED: DisplayLabel.REVERTED,
}


def select_display_label(proposal: Proposal) -> DisplayLabel | None:
    """Return the label for the proposal's issue, or None if its status has none."""
    if proposal.status is Status.AWAITING and proposal.policy.blocks_agent:
        return DisplayLabel.QUESTION if proposal.policy.takes_answer else DisplayLabel.CALL
    return _LABELS_BY_STATUS.get(proposal.status)


@dataclass(frozen=True, slots=True)
class DisplayLabelSet:
    """The display labels that exist in the tracker."""

    pinned_ids: Mapping[str, str]  # by initial name
    retired_ids: frozenset[str] = frozenset()  # these can be removed from an issue, but not added

    def get_applicable_ids(self, label: DisplayLabel | None) -> frozenset[str]:
        """Return the id of `label` as a set, which is empty if that label cannot be added to an issue."""
        label_id = self.pinned_ids.get(label) if label else None
        return frozenset([label_id] if label_id else []) - self.retired_ids

    def compute_changes(self, issue: Issue, label: DisplayLabel | None) -> LabelChanges:
        """Return the changes after which `label` is the only display label on `issue`."""
        other_ids = {label_id for name, label_id in self.pinned_ids.items() if name != label}
        return LabelChanges(self.get_applicable_ids(label) - issue.labels, issue.labels & other_ids)


@dataclass(slots=True)
class BackfillLimiter:
    """Limits one cycle's writes that only add a display label. After an upgrade, every open issue needs one."""

    request_count: int = 0

    def reserve_write(self, changes: LabelChanges, now: float) -> float | None:
        """Return None if `changes`, an issue's only write, may be sent now, or else when to sync that issue again."""
        if changes.removed or not changes.added:
            return None
        self.request_count += 1
        excess_count = self.request_count - BACKFILL_BURST
        return now + excess_count * BACKFILL_INTERVAL_SECONDS if excess_count > 0 else None


def get_earliest_time(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)
