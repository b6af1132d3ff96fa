"""Sync a proposal issue: record its verdicts in one transaction, then perform the required tracker writes."""

from dataclasses import dataclass

from feedback.daemon import markers, recovery
from feedback.daemon.context import DaemonContext
from feedback.daemon.display_labels import get_earliest_time
from feedback.daemon.filing import cite_needs, cite_similar_proposals, queue_review_comments
from feedback.daemon.issues import IssueState
from feedback.daemon.notify import AUTHORIZING_ACTIONS, invalidate_disclosed_codes, queue_announcement, resend_code
from feedback.daemon.plan import WritePlan, get_next_sync_time, plan_writes
from feedback.daemon.steps import file_steps, has_unattributed_step_change
from feedback.rendering import comment_texts
from feedback.rendering.revision_diff import describe_changes
from feedback.tracker.snapshot import Issue, IssueReference, IssueSnapshot, StateType
from feedback.verdicts.action_extraction import ExtractedActions, extract_actions
from feedback.verdicts.evaluation import evaluate_actions
from feedback.verdicts.evaluation_state import Evaluation, EvaluationContext, OriginalIssue
from feedback.verdicts.verdict_transitions import REVISION_GRACE_FACTOR
from proposals.ledger import Transaction
from proposals.ledger.issues import DUE_IMMEDIATELY, MessageKind
from proposals.ledger.metadata import MetadataKey
from proposals.logs import get_trace_id, log_event
from proposals.model import lifecycle
from proposals.model.diff import get_payload_diff
from proposals.model.enums import CauseCode, EventType, ReplyCode
from proposals.model.preflight_lifecycle import has_repaired_diff
from proposals.model.proposal import SATISFIED_STEP_STATES, WAITING_STATUSES, Cause, Proposal, Status
from proposals.times import DAY
from proposals.workflow import promotion, transitions
from proposals.workflow.ideas import IdeaCache


@dataclass(frozen=True, slots=True)
class EvaluatedIssue:
    """The outcome of evaluating a proposal issue, with the writes still to perform."""

    proposal: Proposal
    plan: WritePlan
    owner_acted: bool


def evaluate_proposal_issue(
    context: DaemonContext, state: IssueState, snapshot: IssueSnapshot, polled_at: float
) -> EvaluatedIssue:
    """Evaluate `snapshot`, and record the result and the planned writes in one transaction."""
    issue, rules, now, previous_sync_state = snapshot.issue, context.rules, context.clock(), state.sync_state
    proposal_id = state.record.proposal_id or ""
    auto_completes = _may_auto_complete(context, proposal_id, snapshot)
    extracted = extract_actions(snapshot, previous_sync_state, rules, now, auto_completes)
    links = _find_originals(context, extracted)
    workflow = context.get_workflow(issue.container_id)
    has_access_risks = _may_authorize_job(context, proposal_id, extracted) and context.check_access_risks()
    with context.ledger.write() as tx:
        if extracted.has_unrecorded_write:
            recovery.begin_recovery(tx, issue.identifier, now)
        extracted = invalidate_disclosed_codes(tx, extracted) if rules.codes_enabled else extracted
        stored_proposal = tx.proposals.get(proposal_id)
        originals = {identifier: _resolve_original(tx, stored_proposal, link) for identifier, link in links.items()}
        steps, unsent_messages = _list_unmet_steps(tx, stored_proposal), tx.outbox.list_pending(issue.id)
        evaluation_context = EvaluationContext(
            extracted,
            rules,
            now,
            originals,
            is_replaced=_is_replaced(tx, stored_proposal),
            has_open_steps=bool(steps),
            auto_completes=auto_completes,
            job=tx.jobs.get_live_job(stored_proposal.id),
            has_unsent_messages=bool(unsent_messages),
            has_access_risks=has_access_risks,
        )
        result = evaluate_actions(stored_proposal, evaluation_context)
        if tx.metadata.get(MetadataKey.RECOVERING):
            result = recovery.amend_result(context, tx, snapshot, result)
        state.sync_state = result.sync_state.merge_metadata(
            {"ledger": context.ledger_name, "conflicts": context.conflicts.get_identifiers(issue.id)}
        )
        if stored_proposal.was_applied:
            _post_notice(tx, state, issue, stored_proposal, now)  # the job result, which an assessment would clear
        _record_result(context, tx, state, result, steps)
        _post_notice(tx, state, issue, result.proposal, now)
        markers.mark_unverified_claim(context, tx, state, snapshot, result.proposal)
        proposal = _advance_proposal(context, tx, state, result, polled_at, markers.is_marker_failing(unsent_messages))
        markers.serve_claim_request(context, tx, state, snapshot, unsent_messages)

        replies = [message for message in tx.outbox.list_pending(issue.id) if message.kind == MessageKind.COMMENT]
        write_plan = plan_writes(
            proposal,
            snapshot,
            state.sync_state,
            workflow,
            rules,
            context.display_labels,
            context.assignees,
            bool(replies),
            now,
            has_unlogged_period=bool(context.tracker.traits.unlogged_seconds),
        )
        backfill_at = None
        if write_plan.changes_only_display_labels:
            backfill_at = context.backfill_limiter.reserve_write(write_plan.edit.display_labels, now)
            write_plan = WritePlan() if backfill_at else write_plan
        if issue.trashed and not write_plan.edit.unarchive:
            for message in replies:
                tx.outbox.remove(message.id)
        if not write_plan.requests_review:
            resend_code(context, tx, state, proposal, result.refusals)
        state.sync_state = write_plan.record_intent(
            state.sync_state, previous_sync_state, context.assignees, context.tracker.compute_checksum
        )
        state.record.identifier, state.record.url = issue.identifier, issue.url
        if write_plan == WritePlan():
            sync_at = get_next_sync_time(proposal, tx.jobs.get_live_job(proposal.id), state.sync_state, now)
            state.mark_synced(tx, get_earliest_time(sync_at, backfill_at))
        else:
            state.record.sync_at = DUE_IMMEDIATELY
            state.save(tx)
    _log_result(result, issue.identifier)
    return EvaluatedIssue(proposal, write_plan, any(rules.is_owner(action.actor) for action in extracted.actions))


def _may_authorize_job(context: DaemonContext, proposal_id: str, extracted: ExtractedActions) -> bool:
    """Return whether an approval, answer or revert could be pending after this evaluation."""
    with context.ledger.read() as tx:
        proposal = tx.proposals.get(proposal_id)
    action_types = {action.action_type for action in extracted.actions}
    return proposal.execution.is_pending or bool(
        action_types if proposal.policy.blocks_agent else action_types.intersection(AUTHORIZING_ACTIONS)
    )


def _may_auto_complete(context: DaemonContext, proposal_id: str, snapshot: IssueSnapshot) -> bool:
    """Return whether the tracker may have completed this issue automatically.

    The steps may have been linked as sub-issues before that tracker setting was enabled.
    """
    target_states = (change.to_state for change in snapshot.changes if change.to_state)
    if all(state.type != StateType.COMPLETED for state in (snapshot.issue.state, *target_states)):
        return False
    with context.ledger.read() as tx:
        has_steps = bool(tx.steps.get_for_proposals([proposal_id]))
    return has_steps and context.tracker.fetch_workflow(snapshot.issue.container_id).closes_parents


def _list_unmet_steps(tx: Transaction, proposal: Proposal) -> list[str]:
    """Return the issue identifier of each unmet step, or "" for a step that has no issue yet."""
    stored_steps = tx.steps.get_for_proposals([proposal.id] if proposal.human_steps else [])
    steps = [stored_steps.get((proposal.id, text)) for text in proposal.human_steps]
    return [
        (tx.issues.get(step.issue_id).identifier or "") if step else ""
        for step in steps
        if step is None or step.state not in SATISFIED_STEP_STATES
    ]


def _find_originals(context: DaemonContext, extracted: ExtractedActions) -> dict[str, IssueReference]:
    """Return the issues that owners' `duplicate` actions refer to, keyed by identifier."""
    links_by_identifier = {
        action.identifier: action.original
        for action in extracted.actions
        if action.identifier and context.rules.is_owner(action.actor)
    }
    return {
        name: resolved_link
        for name, link in links_by_identifier.items()
        if (resolved_link := link or context.tracker.find_issue(name))
    }


def _resolve_original(tx: Transaction, proposal: Proposal, link: IssueReference) -> OriginalIssue:
    """Return the proposal behind `link`, flagged as circular if its chain reaches this idea or a request."""
    record = tx.issues.get_by_ids([link.id]).get(link.id)
    if record is None or record.proposal_id is None:
        return OriginalIssue(link.id, None)
    duplicate_chain = IdeaCache(tx).get_duplicate_chain(record.proposal_id)
    is_circular = any(linked.idea_id == proposal.idea_id or not linked.policy.is_idea for linked in duplicate_chain)
    return OriginalIssue(link.id, record.proposal_id, is_circular)


def _is_replaced(tx: Transaction, proposal: Proposal) -> bool:
    """Return whether `proposal` lapsed or was applied manually, and its idea has since been filed again."""
    if proposal.status is not Status.LAPSED and not proposal.is_manually_applied:
        return False
    return any(
        other.filed_at and other.created_at > proposal.created_at
        for other in tx.proposals.list_for_ideas([proposal.idea_id])
    )


def _record_result(
    context: DaemonContext, tx: Transaction, state: IssueState, result: Evaluation, steps: list[str]
) -> None:
    """Store the transitions and refusals of `result`, and queue its replies and reactions."""
    proposal, now = result.proposal, context.clock()
    if result.transitions:
        transitions.apply_transitions(tx, now, *result.transitions)
    grace_seconds = context.settings.verdicts.hold_seconds * REVISION_GRACE_FACTOR
    for code in result.replies:
        state.queue_comment(
            tx,
            comment_texts.format_proposal_reply(
                code, context.tracker.traits, proposal, grace_seconds, list(filter(None, steps))
            ),
            now,
        )
    replied_id = None  # a reply replaces the reaction, so that a verdict costs at most two writes on Linear
    if _is_newly_approved(result):
        replied_id = state.sync_state.approval_comment_id
    elif result.accepted and not result.refusals and (result.replies or _has_unposted_notice(state, proposal)):
        replied_id = result.accepted[-1].source_id
    state.record_actions(tx, result, now, replied_id, revision=proposal.revision)


def _is_newly_approved(result: Evaluation) -> bool:
    """Return whether `result` records an approval that no later action in it has withdrawn."""
    events = [transition.event for transition in result.transitions]
    return result.proposal.status is Status.APPROVED and EventType.APPROVED in events


def _has_unposted_notice(state: IssueState, proposal: Proposal) -> bool:
    return proposal.notice is not None and state.sync_state.last_notice_at != proposal.changed_at


def _post_notice(tx: Transaction, state: IssueState, issue: Issue, proposal: Proposal, now: float) -> None:
    """Queue the notice for the proposal's status change once, unless the issue is archived."""
    if _has_unposted_notice(state, proposal):
        state.sync_state = state.sync_state.record_notice(proposal.changed_at)
        if not issue.archived:
            state.queue_comment(tx, comment_texts.format_notice(proposal), now)


def _advance_proposal(
    context: DaemonContext,
    tx: Transaction,
    state: IssueState,
    result: Evaluation,
    polled_at: float,
    is_marker_failing: bool,
) -> Proposal:
    """Cite a pending revision's related issues, file the human steps, and release or suspend the job."""
    proposal, now = result.proposal, context.clock()
    if proposal.pending_content:
        citations = cite_similar_proposals(tx, proposal, context.matcher is not None, now)
        state.sync_state = state.sync_state.merge_metadata(
            {"lookalikes": citations, "needs": cite_needs(tx, proposal.pending_content)}
        )
    newly_approved, job = _is_newly_approved(result), tx.jobs.get_live_job(proposal.id)
    if requested_steps := file_steps(context, tx, state, proposal, newly_approved):
        state.queue_comment(tx, comment_texts.format_pending_steps(requested_steps), now)
    elif newly_approved and job and ReplyCode.APPROVED_REVISION not in result.replies:  # one acknowledgement is enough
        state.queue_comment(tx, comment_texts.format_acknowledgement(job.ready_at - now), now)
    is_attributed = state.sync_state.unattributed_since is None and not has_unattributed_step_change(tx, proposal)
    if is_attributed and not is_marker_failing:
        return transitions.end_grace_period(tx, proposal, polled_at, now)
    transitions.suspend_job(tx, proposal.id)
    return transitions.evaluate_gates(tx, proposal, now)


def _log_result(result: Evaluation, identifier: str) -> None:
    log_fields = {"trace_id": get_trace_id(result.proposal.id), "issue": identifier}
    for action in result.accepted:
        log_event("feedback_polled", **log_fields, verdict=action.action_type, by=action.actor.id, means=action.channel)
    for refusal in result.refusals:
        log_event(
            "verdict_refused",
            **log_fields,
            tried=refusal.action.action_type,
            by=refusal.action.actor.id,
            why=refusal.code,
        )


def reconcile_issue(context: DaemonContext, issue: Issue, evaluation: EvaluatedIssue) -> None:
    """Perform the planned writes, and record the tracker's response."""
    issue = context.tracker.update_issue(issue.id, evaluation.plan.edit) or issue
    with context.ledger.write() as tx:
        _record_writes(context, tx, IssueState.load(tx, issue.id), issue, evaluation)


def _record_writes(
    context: DaemonContext, tx: Transaction, state: IssueState, issue: Issue, evaluation: EvaluatedIssue
) -> None:
    """Update the sync state after the writes, publish a pending revision, and queue the review request."""
    write_plan, proposal, now = evaluation.plan, evaluation.proposal, context.clock()
    state.sync_state = write_plan.record_response(state.sync_state, issue, context.rules, context.assignees)
    # A worker may have changed the proposal during the writes. In that case the next sync plans again.
    is_unchanged = tx.proposals.get(proposal.id) == proposal
    if write_plan.publishes and not is_unchanged:
        state.sync_state = state.sync_state.expect_checksum("")
    elif write_plan.publishes and proposal.pending_content:
        changes = describe_changes(proposal.content, proposal.pending_content)
        old_diff, new_diff = (
            get_payload_diff(content.payload) for content in (proposal.content, proposal.pending_content)
        )
        if old_diff != new_diff and has_repaired_diff(proposal):
            changes = f"{comment_texts.REPAIR_NOTICE}\n\n{changes}"
        proposal = transitions.apply_transitions(tx, now, lifecycle.publish_revision(proposal, now, changes))
    if write_plan.requests_review and is_unchanged:
        state.sync_state = state.sync_state.record_review_request(proposal, issue)
        was_rechecked = proposal.review_cause == Cause(CauseCode.PREFLIGHT_PASSED)
        omit_mention = (evaluation.proposal.has_agent_revision or was_rechecked) and not _consume_mention_quota(
            context, tx
        )
        queue_review_comments(context, tx, state, proposal, requests_review=True, omit_mention=omit_mention)
        if not omit_mention:
            queue_announcement(context, tx, state, proposal, renews_code=True)
    elif is_unchanged and write_plan.edit.description is not None:
        queue_review_comments(context, tx, state, proposal, requests_review=False)
    if write_plan.reassigns and not write_plan.requests_review and proposal.status in WAITING_STATUSES:
        state.queue_comment(tx, comment_texts.format_reassignment(context.owner.mention), now)
    state.mark_synced(
        tx,
        get_next_sync_time(proposal, tx.jobs.get_live_job(proposal.id), state.sync_state, now)
        if is_unchanged
        else DUE_IMMEDIATELY,
    )


def _consume_mention_quota(context: DaemonContext, tx: Transaction) -> bool:
    """Count one mention for an agent's revision or a recheck and return True, or return False at the daily limit."""
    now = context.clock()
    if promotion.count_available_mentions(tx, context.settings.requests, now) <= 0:
        return False
    tx.metadata.set(
        MetadataKey.REVISION_MENTIONS,
        [
            *(
                mentioned_at
                for mentioned_at in tx.metadata.get(MetadataKey.REVISION_MENTIONS) or ()
                if now - mentioned_at < DAY
            ),
            now,
        ],
    )
    return True
