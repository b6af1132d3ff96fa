"""File and sync one issue for each human step of an approved proposal."""

from dataclasses import replace

from feedback.daemon.context import DaemonContext
from feedback.daemon.display_labels import get_earliest_time
from feedback.daemon.filing import queue_auxiliary_issue
from feedback.daemon.issues import IssueState
from feedback.daemon.notify import invalidate_disclosed_codes, queue_announcement, resend_code
from feedback.daemon.plan import ARCHIVE_AFTER, needs_reassignment
from feedback.rendering import comment_texts
from feedback.rendering.issue_text import IssueMetadata, render_step_issue
from feedback.tracker.display_labels import DisplayLabel, LabelChanges
from feedback.tracker.protocol import IssueUpdate
from feedback.tracker.snapshot import IssueSnapshot, StateType
from feedback.verdicts.action_extraction import extract_actions
from feedback.verdicts.actions import ActionChannel
from feedback.verdicts.authorization import authorize_actor
from feedback.verdicts.codes import mask_codes
from feedback.verdicts.evaluation_state import EvaluationContext
from feedback.verdicts.steps import StepEvaluation, evaluate_step
from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.ledger.issues import DUE_IMMEDIATELY, IssueRole
from proposals.ledger.steps import HumanStep
from proposals.model import lifecycle
from proposals.model.enums import EventType
from proposals.model.proposal import FINISHED_STATUSES, SATISFIED_STEP_STATES, Proposal, Status, StepState
from proposals.workflow import transitions


def file_steps(
    context: DaemonContext, tx: Transaction, parent_issue: IssueState, proposal: Proposal, newly_approved: bool
) -> list[str]:
    """File an approved proposal's steps, and return the text of those that the owner must be notified of.

    If `newly_approved` is true, canceled steps are also reopened.
    """
    if proposal.status is not Status.APPROVED or not proposal.human_steps:
        return []
    stored_steps, requested_steps = tx.steps.get_for_proposals([proposal.id]), []
    for text in proposal.human_steps:
        if (step := stored_steps.get((proposal.id, text))) is None:
            workflow = context.get_workflow(parent_issue.sync_state.container_id)
            can_complete_by_state = not workflow.select_state(StateType.COMPLETED).ambiguous
            issue_text = render_step_issue(
                text, parent_issue.record.identifier, context.rules.needs_code(proposal.content), can_complete_by_state
            )
            state = queue_auxiliary_issue(
                tx, IssueRole.STEP, issue_text, IssueMetadata(), context.clock(), parent_issue
            )
            queue_announcement(context, tx, state, proposal, renews_code=True)
            state.save(tx)
            tx.steps.add(HumanStep(state.id, proposal.id, text))
            requested_steps.append(text)
        elif newly_approved and step.state not in SATISFIED_STEP_STATES:
            tx.steps.save(replace(step, state=StepState.OPEN))
            requested_steps.append(text)
    return requested_steps


def has_unattributed_step_change(tx: Transaction, proposal: Proposal) -> bool:
    """Return whether one of the proposal's steps has a change with no history entry yet."""
    steps = tx.steps.get_for_proposals([proposal.id] if proposal.human_steps else []).values()
    records = tx.issues.get_by_ids(step.issue_id for step in steps).values()
    return any(IssueState.from_record(record).sync_state.unattributed_since is not None for record in records)


def cancel_step(tx: Transaction, issue_id: str, now: float) -> None:
    """Cancel and remove an unmet step whose issue was deleted, so that a new approval files it again."""
    step = tx.steps.get(issue_id)
    if step and step.state not in SATISFIED_STEP_STATES:
        tx.steps.save(replace(step, state=StepState.CANCELED))
        transitions.evaluate_gates(tx, tx.proposals.get(step.proposal_id), now)
        tx.steps.remove(issue_id)


def sync_step(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot) -> bool:
    """Evaluate and record the actions on a step, and update its issue. Return whether an owner acted."""
    issue, now, tracker, rules = snapshot.issue, context.clock(), context.tracker, replace(context.rules, labels={})
    extracted = extract_actions(snapshot, state.sync_state, rules, now)
    workflow = context.get_workflow(issue.container_id)
    with context.ledger.write() as tx:
        if (step := tx.steps.get(issue.id)) is None:  # the step was removed when its issue was missing
            state.mark_synced(tx, None)
            return False
        extracted = invalidate_disclosed_codes(tx, extracted) if rules.codes_enabled else extracted
        result = evaluate_step(step.state, tx.proposals.get(step.proposal_id), EvaluationContext(extracted, rules, now))
        state.sync_state = result.sync_state
        parent = _record_result(context, tx, state, step, result)
        if extracted.unattributed_actions:
            transitions.suspend_job(tx, parent.id)
            tx.issues.schedule_proposal_sync(parent.id)
        if result.replies and not issue.archived:
            state.queue_comment(tx, comment_texts.format_action_reply(result.replies[-1], tracker.traits), now)
        resend_code(context, tx, state, parent, result.refusals)

        is_parent_finished = parent.status in FINISHED_STATUSES
        target_type = _get_state_type(result.step_state, is_parent_finished)
        skips_writes = bool(extracted.unattributed_actions) or (
            issue.archived and target_type is not StateType.UNSTARTED
        )
        is_in_progress = target_type is StateType.UNSTARTED and issue.state.type in (
            StateType.STARTED,
            StateType.BACKLOG,
        )
        target = (
            None
            if skips_writes or is_in_progress or issue.state.type == target_type
            else workflow.select_state(target_type)
        )
        target = None if target and target.id == issue.state.id else target
        archive_at = parent.changed_at + ARCHIVE_AFTER if is_parent_finished and not issue.archived else None
        if target:
            state.sync_state = state.sync_state.record_state_write(target.id, awaits_confirmation=False)
        reassigns = (
            target_type is StateType.UNSTARTED
            and not skips_writes
            and needs_reassignment(issue, state.sync_state, context.assignees)
        )
        if not reassigns and not skips_writes:
            state.sync_state = state.sync_state.record_checked_owners(context.assignees)
        label = DisplayLabel.STEP if target_type is StateType.UNSTARTED else None
        label_changes = LabelChanges() if skips_writes else context.display_labels.compute_changes(issue, label)
        if backfill_at := None if target or reassigns else context.backfill_limiter.reserve_write(label_changes, now):
            label_changes = LabelChanges()
        is_due = extracted.unattributed_actions or target or reassigns
        state.mark_synced(tx, DUE_IMMEDIATELY if is_due else get_earliest_time(archive_at, backfill_at))

    edit = IssueUpdate(
        state_id=target.id if target else None,
        assignee_id=context.owner.id if reassigns else None,
        unarchive=issue.archived and not skips_writes,
        archive=not (target or reassigns) and archive_at is not None and now >= archive_at,
        display_labels=label_changes,
    )
    if updated_issue := tracker.update_issue(issue.id, edit):
        if target:
            state.sync_state = state.sync_state.record_state(updated_issue.container_id, updated_issue.state)
        with context.ledger.write() as tx:
            if reassigns:
                state.queue_comment(tx, comment_texts.format_reassignment(context.owner.mention), now)
            state.save(tx)
    return any(rules.is_owner(action.actor) for action in extracted.actions)


def _record_result(
    context: DaemonContext, tx: Transaction, state: IssueState, step: HumanStep, result: StepEvaluation
) -> Proposal:
    """Store `result`, and return the step's updated proposal."""
    parent, now = result.proposal, context.clock()
    if result.step_state != step.state:
        tx.steps.save(replace(step, state=result.step_state))
        attribution = result.accepted[-1].to_audit_data() if result.accepted else {}
        tx.events.add(
            [Event(parent.id, now, EventType(f"step_{result.step_state}"), {"text": step.text} | attribution)]
        )
        if result.step_state in SATISFIED_STEP_STATES and (grace_seconds := context.rules.policy.hold_seconds):
            transitions.extend_grace_period(tx, parent, now + grace_seconds)
    for action in sorted(result.context.extracted.actions, key=lambda action: action.timestamp):
        if action.text and action.channel is ActionChannel.COMMENT and not authorize_actor(action, context.rules):
            text = mask_codes(action.text) if context.rules.codes_enabled else action.text
            parent = transitions.apply_transitions(
                tx, now, lifecycle.add_owner_note(parent, text, action.actor.id or "")
            )
    state.record_actions(tx, result, now, text=step.text)
    return transitions.evaluate_gates(tx, parent, now)


def _get_state_type(state: str, parent_finished: bool) -> StateType:
    if state in SATISFIED_STEP_STATES:
        return StateType.COMPLETED
    return StateType.CANCELED if state == StepState.CANCELED or parent_finished else StateType.UNSTARTED
