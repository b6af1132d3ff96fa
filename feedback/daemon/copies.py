"""Handle copies of an issue, which appear when a delayed create request succeeds after its retry.

A copy is closed with a link to the original. An owner's action on it is forwarded to the original if it stops work.
An action that starts work is ignored, because a copy is not updated and may show an earlier revision.
"""

import uuid
from collections.abc import Iterator
from dataclasses import replace

from feedback.daemon.context import DaemonContext
from feedback.daemon.issues import IssueState
from feedback.tracker.protocol import IssueUpdate
from feedback.tracker.snapshot import Comment, Issue, IssueSnapshot, StateType
from feedback.verdicts.actions import OBJECTIONS, ActionType
from feedback.verdicts.comments import parse_comment
from proposals.model.enums import Verdict

_STOPPING_ACTIONS = (Verdict.REJECT, Verdict.DEFER, Verdict.DEEPEN, Verdict.HURT, ActionType.HUMAN)


def merge_copies(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot) -> IssueSnapshot:
    """Return `snapshot` with the owners' stopping actions on its copies added as comments."""
    forwarded = [
        action
        for copy in snapshot.copies
        for action in _list_owner_actions(context, copy)
        if _is_forwarded(context, state, action)
    ]
    if not forwarded:
        return snapshot
    return replace(
        snapshot, comments=tuple(sorted([*snapshot.comments, *forwarded], key=lambda comment: comment.start))
    )


def close_copies(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot) -> None:
    """Close each copy, and reply once to each owner action on it. Idempotent."""
    tracker, notice = context.tracker, _format_notice(snapshot.issue)
    for copy in snapshot.copies:
        replies = {"notice": notice}
        for action in _list_owner_actions(context, copy):
            outcome = "was passed on" if _is_forwarded(context, state, action) else "did not count"
            replies[f"{action.id} {action.end}"] = f"That {outcome}. {notice}"
        duplicate_state = context.get_workflow(copy.issue.container_id).select_state(StateType.DUPLICATE)
        if copy.issue.state.id != duplicate_state.id or copy.issue.description != notice:
            label_changes = context.display_labels.compute_changes(copy.issue, None)
            tracker.update_issue(
                copy.issue.id,
                IssueUpdate(description=notice, state_id=duplicate_state.id, display_labels=label_changes),
            )
        for key, body in replies.items():
            tracker.create_comment(str(uuid.uuid5(uuid.NAMESPACE_OID, f"{copy.issue.id} {key}")), copy.issue.id, body)


def _format_notice(original: Issue) -> str:
    if original.trashed:
        return "This is a duplicate of an issue that was deleted. Comment `reject` if the idea should not return."
    return (
        f"This is a duplicate of {original.identifier}, caused by a delayed request. Decide on {original.identifier}."
    )


def _list_owner_actions(context: DaemonContext, copy: IssueSnapshot) -> Iterator[Comment]:
    """Yield the owners' comments, and each verdict label that they added as the equivalent comment."""
    rules = context.rules
    yield from (comment for comment in copy.comments if rules.is_owner(comment.actor))
    for change in copy.changes:
        if rules.is_owner(change.actor) and rules.are_labels_trusted:
            for label in sorted(change.added_labels & copy.issue.labels & rules.labels.keys()):
                yield Comment(f"label {change.id}", change.actor, rules.labels[label].value, change.start, change.end)


def _is_forwarded(context: DaemonContext, state: IssueState, action: Comment) -> bool:
    """Return whether `action` stops work, and therefore applies to the original issue."""
    parsed = parse_comment(action.body, context.mention_names)
    if parsed.action_type not in (*OBJECTIONS, *_STOPPING_ACTIONS):
        return False
    if parsed.action_type in _STOPPING_ACTIONS and not parsed.is_inexact:
        return True
    if state.record.proposal_id is None:
        return True
    with context.ledger.read() as tx:  # on a question, free text would be sent as the answer
        return not tx.proposals.get(state.record.proposal_id).policy.takes_answer
