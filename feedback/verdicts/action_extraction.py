"""Extract the new user actions from an issue snapshot, each with its actor and any authorization error."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from feedback.tracker.snapshot import Comment, HistoryEntry, Issue, IssueSnapshot, StateType
from feedback.verdicts.actions import (
    TIMESTAMP_TOLERANCE,
    UNKNOWN_ACTOR,
    ActionChannel,
    ActionType,
    ActorRole,
    UserAction,
    VerdictRules,
)
from feedback.verdicts.codes import find_codes
from feedback.verdicts.comments import ParsedComment, parse_comment
from feedback.verdicts.history import History, encode_edit, encode_state_change
from feedback.verdicts.labels import extract_label_actions
from feedback.verdicts.states import extract_state_actions
from feedback.verdicts.sync_state import SyncState
from proposals.model.enums import CauseCode, ReplyCode, Verdict

HISTORY_TIMEOUT_SECONDS = 30  # maximum delay between a change and its history entry


_DECIDED_STATE_TYPES = (StateType.STARTED, StateType.COMPLETED, StateType.CANCELED)


@dataclass(frozen=True, slots=True)
class ExtractedActions:
    """The new user actions and the updated sync state from one read of an issue."""

    issue: Issue
    actions: list[UserAction]
    unattributed_actions: list[UserAction]  # not yet attributed to an actor; examined again on the next sync
    sync_state: SyncState  # with every extracted action marked as processed
    newly_archived: bool
    disclosed_codes: frozenset[str]  # approval codes that appear in comments and are no longer secret
    parts_posted_at: float | None  # when the last continuation comment was posted; None unless all are intact
    has_unrecorded_write: bool  # the issue shows a write by the daemon that is missing from the ledger


def extract_actions(
    snapshot: IssueSnapshot, previous: SyncState, rules: VerdictRules, now: float, auto_completes: bool = False
) -> ExtractedActions:
    """Return the actions in `snapshot` that `previous` has not processed, with the next sync state.

    `auto_completes` is true if the tracker completes this issue automatically, under any user's name, when its steps
    are closed.
    """
    issue, previous = snapshot.issue, previous.confirm_pending_header(snapshot.issue)
    history = History(snapshot.changes, previous.fact_end_times, rules)
    actions = [
        *extract_label_actions(issue, history, previous, rules),
        *extract_state_actions(snapshot, history, previous, rules),
        *_extract_comment_actions(snapshot, previous, rules),
    ]
    codes_by_comment = {comment.id: find_codes(comment.body) for comment in snapshot.comments}
    code_comment_ids = {
        action.source_id for action in actions if action.code and action.code.upper() == previous.codes.current
    }
    # These are invalidated before any verdict is evaluated, because a later comment may copy one.
    unused_codes = {
        code for comment_id, codes in codes_by_comment.items() if comment_id not in code_comment_ids for code in codes
    }
    waiting_since = now if previous.unattributed_since is None else previous.unattributed_since
    waits_for_history = issue.updated_at >= issue.logged_from and abs(now - waiting_since) < HISTORY_TIMEOUT_SECONDS
    unattributed = [
        action for action in actions if waits_for_history and action.authorization_error is ReplyCode.UNPROVEN
    ]
    actions = [action for action in actions if action not in unattributed]
    edits = _find_external_edits(history, previous, rules)
    if any(edit.start <= previous.last_verdict_at for edit in edits):
        # A delayed history entry shows an edit that may precede the approval.
        actions.append(
            UserAction(ActionType.WITHDRAW, ActionChannel.STATE, UNKNOWN_ACTOR, 0, 0, cause=CauseCode.EDITED)
        )

    unconfirmed_state_ids, has_unrecorded_state = _match_state_writes(
        snapshot, history, previous, rules, auto_completes
    )
    marked_comment_ids, has_unrecorded_comment = _match_comment_writes(snapshot.comments, previous, rules)
    sync_state = (
        previous.record_read(snapshot, unattributed, rules, now)
        .record_body(issue.checksum, was_edited=bool(edits))
        .record_history(history.get_fact_end_times(), unconfirmed_state_ids)
        .record_comments({comment.id: _compute_checksum(comment) for comment in snapshot.comments})
        .record_markers(marked_comment_ids)
        .invalidate_code(unused_codes)
    )
    return ExtractedActions(
        issue,
        actions,
        unattributed,
        sync_state,
        issue.archived and not previous.is_archived,
        frozenset().union(*codes_by_comment.values()),
        _get_parts_posted_at(snapshot, previous),
        has_unrecorded_state or has_unrecorded_comment,
    )


def _get_parts_posted_at(snapshot: IssueSnapshot, sync_state: SyncState) -> float | None:
    """Return when the last continuation comment was posted: 0 if there are none, None if one is missing or edited."""
    intact_timestamps = [
        comment.start
        for comment in snapshot.comments
        if comment.id in sync_state.part_ids
        and not comment.edited
        and sync_state.comment_checksums[comment.id] in ("", _compute_checksum(comment))
    ]
    return (
        max(intact_timestamps, default=0)
        if sync_state.parts_checksum is not None and len(intact_timestamps) == len(sync_state.part_ids)
        else None
    )


def _find_external_edits(history: History, sync_state: SyncState, rules: VerdictRules) -> list[HistoryEntry]:
    """Return other users' edits of the issue body since the baseline, including edits that were reverted."""
    edits = []
    for change in history.changes:
        for fact in map(encode_edit, change.editors - rules.daemon_ids):
            # The daemon's entry is extended each time it restores the issue body, and may continue to list an earlier
            # editor.
            is_from_daemon = rules.get_role(change.actor) is ActorRole.DAEMON
            is_unprocessed = (
                history.is_new(change, fact) if is_from_daemon else change in history.find_unprocessed_changes(fact)
            )
            # An edit with no editor at the time of the daemon's write is the tracker's own reformatting.
            tolerance = TIMESTAMP_TOLERANCE if fact == encode_edit(None) else 0
            written_at = sync_state.header_written_at
            is_reformatting = tolerance and written_at <= change.start and change.end <= written_at + tolerance
            if is_unprocessed and change.end > sync_state.baseline_at + tolerance and not is_reformatting:
                edits.append(change)
    return edits


def _compute_checksum(comment: Comment) -> str:
    return hashlib.sha256(comment.body.encode(errors="replace")).hexdigest()[:16]


def _qualify_identifier(parsed: ParsedComment, issue: Issue) -> str | None:
    """Return the original's identifier, prefixed with its repository if that is not the repository of `issue`."""
    is_local = parsed.repository is None or f"/{parsed.repository}/issues/".lower() in issue.url.lower()
    return parsed.identifier if is_local else f"{parsed.repository}{parsed.identifier}"


def _extract_comment_actions(snapshot: IssueSnapshot, sync_state: SyncState, rules: VerdictRules) -> list[UserAction]:
    """Return an action for each new or edited user comment, and a withdrawal if the approval comment is not intact."""
    actions, comments = [], snapshot.comments
    for comment in comments:
        stored_checksum = sync_state.comment_checksums.get(comment.id)
        if rules.get_role(comment.actor) in (ActorRole.DAEMON, ActorRole.BOT) or stored_checksum == _compute_checksum(
            comment
        ):
            continue
        parsed = parse_comment(comment.body, rules.mention_names)
        action_type, authorization_error = parsed.action_type, None
        if comment.edited or stored_checksum is not None:  # the tracker does not flag every edit
            authorization_error = ReplyCode.EDITED_COMMENT
        elif comment.synced:
            authorization_error = ReplyCode.SYNCED
        elif comment.inline and action_type in (Verdict.APPROVE, ActionType.RETRY):
            action_type = ActionType.UNCLEAR  # an inline approval may refer only to the selected passage
        actions.append(
            UserAction(
                action_type,
                ActionChannel.COMMENT,
                comment.actor,
                comment.start,
                comment.end,
                authorization_error,
                parsed.text,
                body=parsed.body,
                verbatim=parsed.verbatim,
                is_blocked_only=parsed.is_blocked_only,
                skips_grace_period=parsed.skips_grace_period,
                is_inexact=parsed.is_inexact,
                days=parsed.days,
                identifier=_qualify_identifier(parsed, snapshot.issue),
                code=parsed.code
                or (
                    sync_state.codes.extract_code(parsed.text if action_type is Verdict.ANSWER else parsed.body)
                    if rules.codes_enabled
                    else None
                ),
                source_id=comment.id,
            )
        )
    if sync_state.approval_comment_id and not _is_approval_comment_intact(
        sync_state.approval_comment_id, comments, sync_state, rules
    ):
        actions.append(
            UserAction(ActionType.WITHDRAW, ActionChannel.COMMENT, UNKNOWN_ACTOR, 0, 0, cause=CauseCode.COMMENT_GONE)
        )
    return actions


def _is_approval_comment_intact(
    comment_id: str, comments: Sequence[Comment], sync_state: SyncState, rules: VerdictRules
) -> bool:
    """Return whether the comment `comment_id` still exists, is unedited, and is by an active owner."""
    return any(
        comment.id == comment_id
        and not comment.edited
        and _compute_checksum(comment) == sync_state.comment_checksums[comment.id]
        and rules.is_owner(comment.actor)
        for comment in comments
    )


def _match_comment_writes(
    comments: Sequence[Comment], sync_state: SyncState, rules: VerdictRules
) -> tuple[list[str], bool]:
    """Return the ids of the comments with an unrecorded marker, and whether any comment or reaction is unrecorded."""
    daemon_comment_ids = [comment.id for comment in comments if rules.get_role(comment.actor) is ActorRole.DAEMON]
    reacted_ids = {comment.id for comment in comments if comment.reactors & rules.daemon_ids}
    marked_ids = [
        comment_id
        for comment_id in daemon_comment_ids
        if comment_id in reacted_ids and comment_id not in sync_state.marked_comment_ids
    ]
    return marked_ids, bool(marked_ids or {*daemon_comment_ids, *reacted_ids} - sync_state.comment_checksums.keys())


def _match_state_writes(
    snapshot: IssueSnapshot, history: History, sync_state: SyncState, rules: VerdictRules, auto_completes: bool
) -> tuple[list[str], bool]:
    """Return the recorded state writes that `history` does not confirm, and whether it shows an unrecorded one."""
    unconfirmed_ids, is_detected = list(sync_state.unconfirmed_state_ids), False
    for change in history.changes:
        state = change.to_state
        if (
            state
            and rules.get_role(change.actor) is ActorRole.DAEMON
            and history.is_new(change, encode_state_change(state.id))
        ):
            if state.id in unconfirmed_ids:
                unconfirmed_ids.remove(state.id)
            # Marking a duplicate also changes the state.
            elif state.type in _DECIDED_STATE_TYPES and not snapshot.duplicate:
                is_detected |= not (auto_completes and state.type == StateType.COMPLETED)
    return unconfirmed_ids, is_detected


def find_last_daemon_state_change(snapshot: IssueSnapshot, rules: VerdictRules) -> HistoryEntry | None:
    """Return the daemon's last state change, which records the verdict that it had applied."""
    daemon_changes = [
        change for change in snapshot.changes if change.to_state and rules.get_role(change.actor) is ActorRole.DAEMON
    ]
    return max(daemon_changes, key=lambda change: change.end, default=None)
