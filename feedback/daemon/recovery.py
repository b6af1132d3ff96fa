"""Recover from a restored backup: reread the issues, restore rejections, and block pending approvals and answers."""

import logging
from dataclasses import replace

from feedback.daemon.context import DaemonContext
from feedback.daemon.issues import IssueState
from feedback.rendering import comment_texts
from feedback.rendering.issue_text import Footer, IssueMetadata, read_footer
from feedback.tracker.snapshot import IssueSnapshot, StateType
from feedback.verdicts.action_extraction import find_last_daemon_state_change
from feedback.verdicts.actions import ASSESSMENTS, UserAction, VerdictRules
from feedback.verdicts.evaluation_state import Evaluation
from feedback.verdicts.sync_state import SyncState
from feedback.verdicts.verdict_transitions import build_receipt
from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.ledger.issues import IssueRole
from proposals.ledger.metadata import MetadataKey
from proposals.logs import log_event
from proposals.model import lifecycle
from proposals.model.content import Content
from proposals.model.enums import CauseCode, EventType, Verdict
from proposals.model.proposal import (
    FINISHED_STATUSES,
    REJECTED_STATUSES,
    UNFILED_STATUSES,
    Cause,
    JobKind,
    Proposal,
    Receipt,
    Status,
)
from proposals.times import format_iso_date, format_iso_time
from proposals.workflow import promotion
from proposals.workflow.ideas import IdeaCache, format_wording_name
from proposals.workflow.transitions import apply_transitions

_CAUSE = Cause(CauseCode.RESTORED_BACKUP)
_RUNNABLE_STATUSES = (Status.APPROVED, Status.RUNNING)


def is_recovery_pending(tx: Transaction) -> bool:
    """Return whether recovery is running or an unknown issue is unread, so filing could repeat a decided idea."""
    return bool(tx.metadata.get(MetadataKey.RECOVERING)) or tx.issues.has_scheduled_sync(IssueRole.UNKNOWN)


def begin_recovery(tx: Transaction, identifier: str, now: float) -> None:
    """Start recovery: block every job that may have run already, and mark all filed issues as due."""
    if tx.metadata.get(MetadataKey.RECOVERING):
        return
    tx.metadata.set(MetadataKey.RECOVERING, True)
    tx.events.add([Event(None, now, EventType.RESTORED, {"issue": identifier})])
    answered = tx.proposals.list_all([Status.ANSWERED])
    live_jobs = tx.jobs.get_live_jobs(proposal.id for proposal in answered)
    reverts = [
        proposal
        for proposal in tx.proposals.list_harmful()
        if proposal.execution.is_reverting and proposal.status is Status.APPLIED
    ]
    for proposal in (
        *tx.proposals.list_all(_RUNNABLE_STATUSES),
        *reverts,
        *(proposal for proposal in answered if proposal.id in live_jobs),
    ):
        apply_transitions(tx, now, lifecycle.mark_blocked(proposal, _CAUSE, now))
    tx.issues.schedule_sync_by_status(set(Status) - UNFILED_STATUSES)
    log_event("backup_restored", logging.WARNING, issue=identifier)


def adopt_issue(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot) -> bool:
    """Link an unknown issue to a proposal. Return False if a user or another ledger created the issue."""
    issue, now = snapshot.issue, context.clock()
    footer = read_footer(issue.description)
    with context.ledger.write() as tx:
        state.record.identifier, state.record.url = issue.identifier, issue.url
        if footer is None or not _belongs_to_ledger(tx, footer, issue.container_id):
            state.record.role, state.record.sync_at = IssueRole.IGNORED, None
            state.save(tx)
            return False
        begin_recovery(tx, issue.identifier, now)
        ideas, names = IdeaCache(tx), [format_wording_name(footer.fingerprint)]
        ideas.load(names)
        stored_proposal = ideas.get(footer.proposal_id)
        matching_proposal = stored_proposal or ideas.find_by_name(names[0])
        metadata = IssueMetadata(sightings=1, first_seen=format_iso_date(issue.created_at))
        if matching_proposal and matching_proposal.status in UNFILED_STATUSES:
            proposal = matching_proposal
        else:
            # Only the issue remains. That is sufficient to suppress the idea, but not to apply it.
            proposal_id = f"{footer.proposal_id}-{issue.id[:4]}" if stored_proposal else footer.proposal_id
            proposal = Proposal(
                proposal_id,
                matching_proposal.idea_id if matching_proposal else proposal_id,
                footer.fingerprint,
                Content(issue.title),
                now,
                now,
            )
            metadata["recovered"] = True
        ideas.put(proposal)
        ideas.bind_names(names, proposal.idea_id)
        ideas.flush()
        if not promotion.file_proposal(
            tx, proposal, now, proposal.sightings
        ):  # its needs are also missing from the ledger
            metadata["recovered"] = True
            apply_transitions(
                tx, now, lifecycle.mark_filed(replace(proposal, content=replace(proposal.content, needs=())), now, 1)
            )
        state.record.proposal_id, state.record.role = proposal.id, IssueRole.PROPOSAL
        state.sync_state = SyncState(metadata, container_id=issue.container_id)
        state.save(tx)
    return True


def _belongs_to_ledger(tx: Transaction, footer: Footer, container_id: str) -> bool:
    """Return whether `footer` identifies this ledger.

    A backup taken before the first proposal contains only the first half of the ledger's name, so a prefix matches.
    """
    ledger = tx.metadata.get(MetadataKey.LEDGER)
    if footer.ledger is not None:
        return footer.ledger.startswith(ledger["name"])
    return container_id == ledger["team"] or bool(tx.proposals.get_by_ids([footer.proposal_id]))


def amend_result(context: DaemonContext, tx: Transaction, snapshot: IssueSnapshot, result: Evaluation) -> Evaluation:
    """Return `result` corrected for recovery, using the daemon's earlier writes on the issue."""
    now, issue, extracted = context.clock(), snapshot.issue, result.context.extracted
    last_state_change = (
        find_last_daemon_state_change(snapshot, context.rules) if extracted.has_unrecorded_write else None
    )
    last_written_state = last_state_change.to_state if last_state_change else None
    if extracted.has_unrecorded_write:
        comment_times = [comment.start for comment in snapshot.comments if comment.actor.id in context.rules.daemon_ids]
        answered_until = max([*comment_times, last_state_change.end if last_state_change else 0])
        unanswered_codes = {refusal.code for refusal in result.refusals if refusal.action.end > answered_until}
        result = replace(result, replies=tuple(code for code in result.replies if code in unanswered_codes))
    is_overridden = last_state_change is not None and any(
        action.start > last_state_change.end for action in result.accepted
    )
    was_canceled = (
        last_written_state is not None and last_written_state.type == StateType.CANCELED and not is_overridden
    )
    if was_canceled and _was_canceled_as_lapsed(snapshot, context.rules):
        result = result.add_transition(lifecycle.mark_lapsed(result.proposal, CauseCode.CLOSED, now))
        result = replace(result, sync_state=result.sync_state.record_notice(result.proposal.changed_at))
    elif was_canceled and result.proposal.status not in FINISHED_STATUSES - {Status.LAPSED}:
        proposal, link = result.proposal, issue.to_link_dict()
        receipt = Receipt(
            Verdict.REJECT, "", "", format_iso_time(now), "recovered", link, proposal.revision, proposal.content.digest
        )
        result = result.add_transition(lifecycle.force_rejection(proposal, receipt, now))
    if is_recovered_from_issue := result.sync_state.metadata.get("recovered"):
        result = replace(result, sync_state=result.sync_state.keep_recovered_body())
    assessments = [
        action
        for action in extracted.actions
        if action.action_type in ASSESSMENTS and context.rules.is_owner(action.actor) and not action.authorization_error
    ]
    if (
        assessments
        and last_written_state
        and last_written_state.type == StateType.COMPLETED
        and result.proposal.status not in FINISHED_STATUSES
        and not is_recovered_from_issue
    ):
        result = _restore_assessment(result, max(assessments, key=lambda action: action.timestamp), now)
    if result.proposal.status in REJECTED_STATUSES:
        _bind_displayed_fingerprint(tx, result.proposal, issue.description)
    elif is_recovered_from_issue:
        lapse = lifecycle.mark_lapsed(result.proposal, _CAUSE.code, now)
        if lapse and issue.state.type in (StateType.COMPLETED, StateType.DUPLICATE):
            lapse = replace(lapse, proposal=replace(lapse.proposal, notice=None))  # the issue keeps its closed state
        result = result.add_transition(lapse)
    elif (
        result.proposal.status in _RUNNABLE_STATUSES
        or result.proposal.execution.is_pending
        or (
            last_written_state
            and last_written_state.type in (StateType.STARTED, StateType.COMPLETED)
            and result.proposal.status not in FINISHED_STATUSES
        )
    ):
        result = result.add_transition(lifecycle.mark_blocked(result.proposal, _CAUSE, now))
    return result


def _restore_assessment(result: Evaluation, assessment: UserAction, now: float) -> Evaluation:
    """Mark the proposal as applied and record `assessment`, for an issue that the daemon had completed."""
    proposal, receipt = result.proposal, build_receipt(assessment, result)
    result = result.add_transition(lifecycle.record_job_success(proposal, JobKind.APPROVE, now))
    result = result.add_transition(
        lifecycle.record_assessment(
            result.proposal, receipt, now, assessment.action_type is Verdict.HELPED, assessment.text
        )
    )
    if assessment.action_type is Verdict.REVERT and proposal.policy.is_reversible:
        # The caller blocks the revert, because it may have run.
        return result.add_transition(lifecycle.record_revert_request(result.proposal, receipt, now, 0))
    return result


def _was_canceled_as_lapsed(snapshot: IssueSnapshot, rules: VerdictRules) -> bool:
    """Return whether the daemon posted a lapse notice and has not changed the issue's state since."""
    daemon_comments = [comment for comment in snapshot.comments if comment.actor.id in rules.daemon_ids]
    notice_at = max(
        (comment.start for comment in daemon_comments if comment.body.startswith(comment_texts.LAPSE_NOTICE_PREFIX)),
        default=None,
    )
    state_changes = (change for change in snapshot.changes if change.to_state and change.actor.id in rules.daemon_ids)
    return notice_at is not None and all(change.end <= notice_at for change in state_changes)


def _bind_displayed_fingerprint(tx: Transaction, proposal: Proposal, description: str) -> None:
    """Bind the footer's fingerprint to the idea, because the rejected revision may be missing from the ledger."""
    if footer := read_footer(description):
        ideas, names = IdeaCache(tx), [format_wording_name(footer.fingerprint)]
        ideas.load(names)
        ideas.bind_names(names, proposal.idea_id)
        ideas.flush()
