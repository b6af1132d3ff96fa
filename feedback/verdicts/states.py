"""Extract user actions from workflow state changes and from the tracker's "mark as duplicate" relation."""

from dataclasses import replace

from feedback.tracker.snapshot import HistoryEntry, Issue, IssueSnapshot, State, StateType
from feedback.verdicts.actions import UNKNOWN_ACTOR, ActionChannel, ActionType, UserAction, VerdictRules
from feedback.verdicts.history import Authorship, History, encode_relation, encode_state_change
from feedback.verdicts.sync_state import SyncState
from proposals.model.enums import CauseCode, ReplyCode, Verdict

_ACTION_TYPES: dict[str, Verdict | ActionType] = {
    StateType.CANCELED.value: Verdict.REJECT,
    StateType.COMPLETED.value: ActionType.COMPLETE,
}


def extract_state_actions(
    snapshot: IssueSnapshot, history: History, sync_state: SyncState, rules: VerdictRules
) -> list[UserAction]:
    """Return the actions for a new duplicate relation, or for state changes since the last sync."""
    issue, duplicate = snapshot.issue, snapshot.duplicate
    if duplicate and duplicate.relation_id != sync_state.relation_id:
        original = duplicate.original
        action = _build_action(
            Verdict.DUPLICATE, history.find_authorship(encode_relation(original.identifier), []), issue
        )
        return [replace(action, identifier=original.identifier, original=original)]

    state_changes = sorted((change for change in history.changes if change.to_state), key=lambda change: change.end)
    state = issue.state
    is_remapped = issue.container_id != sync_state.container_id and state.type == sync_state.state_type
    overwritten = _extract_overwritten_closure(state_changes, history, sync_state, rules)
    # If the daemon's state write succeeded without a response, a user may since have restored the stored state.
    was_moved_back = bool(
        sync_state.pending_state_ids and history.find_unprocessed_changes(encode_state_change(state.id))
    )
    if (
        (state.id == sync_state.state_id and not was_moved_back)
        or state.id in sync_state.pending_state_ids
        or is_remapped
    ):
        return overwritten

    changes_to_other_states = [
        change
        for change in state_changes
        if change.to_state
        and change.to_state.id != state.id
        and change in history.find_unprocessed_changes(_get_state_fact(change))
    ]
    authorship = history.find_authorship(encode_state_change(state.id), changes_to_other_states)
    is_closed = state.type in _ACTION_TYPES
    if is_closed and (authorship.change.auto_closed if authorship.change else issue.auto_closed):
        return [
            replace(
                _build_action(ActionType.LAPSE, authorship, issue),
                authorization_error=None,
                cause=CauseCode.AUTO_CLOSED,
            )
        ]
    if state.ambiguous and not authorship.authorization_error:
        authorship = replace(authorship, authorization_error=ReplyCode.CLOSING)
    action_type = _get_action_type(state, rules)
    if (
        action_type is ActionType.MOVED
        and authorship.authorization_error
        and (state.type == StateType.STARTED or not sync_state.state_id)
    ):
        return overwritten
    return [
        *overwritten,
        replace(
            _build_action(action_type, authorship, issue), text=state.type if action_type is ActionType.MOVED else ""
        ),
    ]


def _extract_overwritten_closure(
    state_changes: list[HistoryEntry], history: History, sync_state: SyncState, rules: VerdictRules
) -> list[UserAction]:
    """Return an owner's cancellation or completion that a non-owner or a concurrent daemon write overwrote."""
    owner_changes = [change for change in state_changes if rules.is_owner(change.actor)]
    if not owner_changes or owner_changes[-1] is state_changes[-1]:
        return []
    latest = owner_changes[-1]
    assert latest.to_state is not None
    action_type = _get_action_type(latest.to_state, rules)
    is_unprocessed = history.is_new(latest, _get_state_fact(latest)) and latest.end > sync_state.last_verdict_at
    if action_type in _ACTION_TYPES.values() and is_unprocessed and not latest.auto_closed:
        authorization_error = ReplyCode.CLOSING if latest.to_state.ambiguous else None
        return [
            UserAction(
                action_type,
                ActionChannel.STATE,
                latest.actor,
                latest.start,
                latest.end,
                authorization_error,
                source_id=latest.id,
            )
        ]
    return []


def _get_state_fact(change: HistoryEntry) -> str:
    return encode_state_change(change.to_state.id if change.to_state else "")


def _get_action_type(state: State, rules: VerdictRules) -> Verdict | ActionType:
    """Return the action type of a change to `state`. Without verdict labels, as on a step, no state approves."""
    return Verdict.APPROVE if state.approves and rules.labels else _ACTION_TYPES.get(state.type, ActionType.MOVED)


def _build_action(action_type: Verdict | ActionType, authorship: Authorship, issue: Issue) -> UserAction:
    if (change := authorship.change) is None:
        return UserAction(
            action_type,
            ActionChannel.STATE,
            UNKNOWN_ACTOR,
            issue.created_at,
            issue.updated_at,
            authorship.authorization_error,
        )
    return UserAction(
        action_type,
        ActionChannel.STATE,
        change.actor,
        change.start,
        change.end,
        authorship.authorization_error,
        source_id=change.id,
    )
