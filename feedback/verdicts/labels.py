"""Extract user actions from label changes. A label has no author, so the actor comes from the issue history."""

from collections.abc import Iterator
from dataclasses import replace

from feedback.tracker.snapshot import Issue
from feedback.verdicts.actions import (
    TIMESTAMP_TOLERANCE,
    UNKNOWN_ACTOR,
    ActionChannel,
    ActionType,
    ActorRole,
    UserAction,
    VerdictRules,
)
from feedback.verdicts.history import (
    MANAGED_VERDICT_LABELS,
    UNMANAGED_VERDICT_LABELS,
    History,
    encode_label_added,
    encode_label_name,
    encode_label_removed,
)
from feedback.verdicts.sync_state import SyncState
from proposals.model.enums import CauseCode, ReplyCode, Verdict

_EPSILON_SECONDS = 1e-4  # below the resolution of the tracker's clock


def extract_label_actions(
    issue: Issue, history: History, sync_state: SyncState, rules: VerdictRules
) -> list[UserAction]:
    """Return the actions for the verdict labels that were added or removed since the last sync."""
    removal = _extract_label_removal(issue, history, sync_state, rules)
    additions = [
        addition
        for label_id in sorted(issue.labels & rules.labels.keys())
        if label_id != sync_state.active_label_id or removal
        if (addition := _extract_label_addition(label_id, issue, history, sync_state, rules))
    ]
    ineffective_actions = [
        *_extract_overwritten_additions(issue, history, sync_state, rules),
        *_extract_unmanaged_labels(issue, history, rules),
    ]
    if removal is None:
        return [*ineffective_actions, *additions]
    if rules.labels[removal.label_id or ""] is not Verdict.APPROVE and any(
        rules.is_owner(addition.actor) for addition in additions
    ):
        return [*ineffective_actions, *additions]  # replacing one label with another is a single verdict
    return [removal, *ineffective_actions, *additions]


def _extract_unmanaged_labels(issue: Issue, history: History, rules: VerdictRules) -> Iterator[UserAction]:
    """Yield a remark for each added label that only resembles a verdict, so that the owner receives a hint."""
    for name in sorted(UNMANAGED_VERDICT_LABELS if rules.labels else UNMANAGED_VERDICT_LABELS | MANAGED_VERDICT_LABELS):
        for change in history.find_changes(fact := encode_label_name(name)):
            if history.is_new(change, fact) and (change.added_labels & issue.labels) - rules.labels.keys():
                yield UserAction(
                    ActionType.AGREE if name == "approved" else ActionType.NOTE,
                    ActionChannel.LABEL,
                    change.actor,
                    change.start,
                    change.end,
                )


def _extract_overwritten_additions(
    issue: Issue, history: History, sync_state: SyncState, rules: VerdictRules
) -> Iterator[UserAction]:
    """Yield owners' label additions that a non-owner removed before this read. They are refused with a reply."""
    for label_id in sorted(
        rules.labels.keys() - issue.labels - {sync_state.active_label_id, *sync_state.processed_label_ids}
    ):
        removals = [
            change
            for change in history.find_unprocessed_changes(encode_label_removed(label_id))
            if rules.get_role(change.actor) in (ActorRole.NON_OWNER, ActorRole.BOT)
        ]
        for addition in history.find_changes(encode_label_added(label_id)):
            is_new = (
                history.is_new(addition, encode_label_added(label_id)) and addition.end > sync_state.last_verdict_at
            )
            if is_new and rules.is_owner(addition.actor) and any(removal.end >= addition.start for removal in removals):
                yield UserAction(
                    rules.labels[label_id],
                    ActionChannel.LABEL,
                    addition.actor,
                    addition.start,
                    addition.end,
                    ReplyCode.COVERED,
                    label_id=label_id,
                )


def _extract_label_addition(
    label_id: str, issue: Issue, history: History, sync_state: SyncState, rules: VerdictRules
) -> UserAction | None:
    """Return the action that added `label_id`, or None if it is already processed or the daemon added it."""
    fact = encode_label_added(label_id)
    if label_id in sync_state.processed_label_ids and not any(
        history.is_new(change, fact) for change in history.find_changes(fact)
    ):
        return None  # already accepted or refused, and about to be removed
    absent_at = sync_state.label_absent_at.get(label_id, issue.created_at)
    authorship = history.find_authorship(
        fact, history.find_unprocessed_changes(encode_label_removed(label_id)), since=absent_at
    )
    action_type, change = rules.labels[label_id], authorship.change
    if change is None:
        return UserAction(
            action_type,
            ActionChannel.LABEL,
            UNKNOWN_ACTOR,
            absent_at,
            issue.updated_at,
            ReplyCode.UNPROVEN,
            label_id=label_id,
        )
    if rules.get_role(change.actor) is ActorRole.DAEMON:
        return None
    # The last read without the label is a tighter lower bound than the start of a merged entry.
    start = max(change.start, absent_at + _EPSILON_SECONDS)
    if absent_at < sync_state.displayed_at or change.end <= sync_state.displayed_at:
        start = min(start, sync_state.displayed_at)  # the label may predate the last issue body update
    # A label that was edited after it was added may have had a different name when the owner selected it.
    is_label_trusted = (
        rules.are_labels_trusted
        and rules.label_edits.get(label_id, 0) < max(change.start, absent_at) - TIMESTAMP_TOLERANCE
    )
    authorization_error = authorship.authorization_error if is_label_trusted else ReplyCode.LABELS_CHANGED
    is_newest = sync_state.unattributed_since is None
    return UserAction(
        action_type,
        ActionChannel.LABEL,
        change.actor,
        start,
        change.end,
        authorization_error,
        label_id=label_id,
        source_id=change.id,
        is_newest=is_newest,
    )


def _extract_label_removal(
    issue: Issue, history: History, sync_state: SyncState, rules: VerdictRules
) -> UserAction | None:
    """Return the action for the removal of the active verdict's label, or None if there is none."""
    label_id = sync_state.active_label_id
    if label_id is None or label_id not in rules.labels:
        return None
    is_approval, is_present = rules.labels[label_id] is Verdict.APPROVE, label_id in issue.labels
    removals = [
        change
        for change in history.find_unprocessed_changes(encode_label_removed(label_id))
        if rules.get_role(change.actor) is not ActorRole.DAEMON
    ]
    owner_removals = [change for change in removals if rules.is_owner(change.actor)]
    # A removal can delete the addition from its merged history entry without creating an entry of its own.
    is_entry_intact = any(
        change.id == sync_state.active_label_entry_id and rules.is_owner(change.actor)
        for change in history.find_changes(encode_label_added(label_id))
    )
    if (
        (is_present or sync_state.is_label_restore_pending)
        and not owner_removals
        and (is_entry_intact or not is_approval)
    ):
        return None

    unattributed = UserAction(
        Verdict.REOPEN,
        ActionChannel.LABEL,
        UNKNOWN_ACTOR,
        issue.updated_at,
        issue.updated_at,
        ReplyCode.UNPROVEN,
        label_id=label_id,
    )
    withdrawal = replace(
        unattributed, action_type=ActionType.WITHDRAW, authorization_error=None, cause=CauseCode.LABEL_GONE
    )
    if issue.container_id != sync_state.container_id or not rules.are_labels_trusted:
        # Moving the issue or deleting the label is logged as a user's removal, but is not a verdict.
        return withdrawal if is_approval else None
    if new_owner_removals := [
        change for change in owner_removals if history.is_new(change, encode_label_removed(label_id))
    ]:
        latest = new_owner_removals[-1]
        return replace(unattributed, actor=latest.actor, start=latest.start, end=latest.end, authorization_error=None)
    if (
        removals
        and not owner_removals
        and is_entry_intact
        and all(change.actor.id or change.actor.bot for change in removals)
    ):
        return replace(unattributed, actor=removals[-1].actor, authorization_error=None)
    if is_approval:
        return withdrawal
    if is_present:
        return None
    return (
        replace(unattributed, actor=owner_removals[-1].actor, authorization_error=ReplyCode.AMBIGUOUS)
        if owner_removals
        else unattributed
    )
