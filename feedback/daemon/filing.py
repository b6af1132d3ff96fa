"""Queue and create issues, their continuation comments and their review requests."""

import hashlib
from dataclasses import replace

from feedback.daemon.context import DaemonContext
from feedback.daemon.display_labels import select_display_label
from feedback.daemon.issues import IssueState
from feedback.rendering import comment_texts, quoting
from feedback.rendering.issue_header import compute_header_checksum
from feedback.rendering.issue_text import (
    Citation,
    IssueMetadata,
    IssueText,
    render_continuation_comments,
    render_ledger_footer,
    render_proposal_issue,
    render_request_comments,
)
from feedback.tracker.display_labels import DisplayLabel, log_label_failure
from feedback.tracker.protocol import DeclinedError, IssueCapError, IssueDraft, Priority, UnavailableError
from feedback.tracker.snapshot import Issue, StateType
from feedback.verdicts.sync_state import SyncState
from proposals.ledger import Transaction
from proposals.ledger.issues import DUE_IMMEDIATELY, FILE_ISSUE_ID_PREFIX, IssueRole, OutboxMessage
from proposals.ledger.metadata import MetadataKey
from proposals.logs import get_trace_id, log_event
from proposals.model.content import Content, get_option_labels, to_canonical_json
from proposals.model.proposal import UNFILED_STATUSES, Proposal
from proposals.times import format_iso_date
from proposals.workflow import promotion
from proposals.workflow.similarity import SimilarityGraph

MAX_UNARCHIVED_REQUESTS = 50  # finished requests that stay unarchived for the usual week
_MAX_CITATIONS = 3
_MAX_NEED_CITATIONS = 8
_MAX_CITATION_LENGTH = 200  # characters per field; the cited issue has the full text


def queue_eligible_proposals(context: DaemonContext, tx: Transaction, now: float) -> None:
    """Queue an issue for each request and proposal that can be filed within the limits."""
    for request in promotion.file_requests(tx, context.settings.requests, now):
        queue_proposal_issue(context, tx, request, 1)
        schedule_request_archiving(tx, now, MAX_UNARCHIVED_REQUESTS)
    for proposal, sightings in promotion.promote_proposals(tx, context.matcher, context.settings.promotion, now):
        queue_proposal_issue(context, tx, proposal, sightings)


def schedule_request_archiving(tx: Transaction, now: float, keep_count: int) -> None:
    """Schedule early archiving of all but the newest `keep_count` finished requests, to free issue quota."""
    for state in map(IssueState.from_record, tx.issues.list_for_finished_requests(now, keep_count)):
        state.sync_state = state.sync_state.schedule_early_archiving()
        state.mark_synced(tx, DUE_IMMEDIATELY)


def queue_proposal_issue(context: DaemonContext, tx: Transaction, proposal: Proposal, sightings: int) -> None:
    """Queue the creation of a proposal issue, with citations of similar and earlier proposals."""
    now = context.clock()
    metadata = IssueMetadata(sightings=max(1, sightings), first_seen=format_iso_date(proposal.created_at))
    metadata["lookalikes"] = cite_similar_proposals(tx, proposal, context.matcher is not None, now)
    duplicate_requests = (
        tx.proposals.list_duplicate_requests(proposal.content, excluded_statuses=UNFILED_STATUSES)
        if not proposal.policy.is_idea
        else []
    )
    if earlier_id := next(
        (other.id for other in reversed(duplicate_requests) if other.filed_at and other.id != proposal.id),
        proposal.predecessor_id,
    ):
        metadata["earlier"] = build_citation(tx, tx.proposals.get(earlier_id))
    IssueState.create(
        tx, IssueRole.PROPOSAL, proposal.id, SyncState(metadata), {"request": proposal.policy.blocks_agent}, now
    )


def queue_auxiliary_issue(
    tx: Transaction,
    role: IssueRole,
    text: IssueText,
    metadata: IssueMetadata,
    now: float,
    parent_issue: IssueState | None = None,
) -> IssueState:
    """Queue a step or summary issue. For a step, `parent_issue` is its proposal issue."""
    body = {"card": text, "parent": parent_issue and parent_issue.id}
    return IssueState.create(
        tx, role, parent_issue.record.proposal_id if parent_issue else None, SyncState(metadata), body, now
    )


def create_issue(context: DaemonContext, message: OutboxMessage) -> None:
    """Create the issue that `message` describes, and remove the message from the outbox."""
    with context.ledger.read() as tx:
        state = IssueState.load(tx, message.issue_id)
    record, is_proposal_issue = state.record, state.record.role == IssueRole.PROPOSAL
    issue, sync_at = (
        _create_proposal_issue(context, state)
        if is_proposal_issue
        else (_create_auxiliary_issue(context, state, message), DUE_IMMEDIATELY)
    )
    record.identifier, record.url = issue.identifier, issue.url
    with context.ledger.write() as tx:
        if is_proposal_issue:
            queue_review_comments(context, tx, state, tx.proposals.get(record.proposal_id or ""), requests_review=False)
        state.mark_synced(tx, sync_at)
        tx.outbox.remove(message.id)
        tx.metadata.set(MetadataKey.ISSUE_CAP, False)
    context.conflicts.invalidate()
    event = "proposal_filed" if is_proposal_issue else f"{record.role}_filed"
    log_event(event, trace_id=get_trace_id(record.proposal_id or record.role), issue=issue.identifier)


def _create_proposal_issue(context: DaemonContext, state: IssueState) -> tuple[Issue, float]:
    """Create a proposal issue, and return it with the time of its first sync.

    Actions during the tracker's quiet period cannot be attributed, so the owner is mentioned only after it.
    """
    tracker, container_id, rules = context.tracker, context.workspace.container_id, context.rules
    with context.ledger.read() as tx:
        proposal = tx.proposals.get(state.record.proposal_id or "")
        # Cite the needs at creation time, when those filed just before this proposal have identifiers.
        sync_state = state.sync_state.merge_metadata(
            {"needs": cite_needs(tx, content := proposal.content), "ledger": context.ledger_name}
        )
    has_unlogged_period = bool(tracker.traits.unlogged_seconds)
    issue_text = render_proposal_issue(proposal, sync_state.metadata, rules.needs_code(content), has_unlogged_period)
    header_checksum = compute_header_checksum(proposal, [])  # the first sync adds the conflicts
    workflow = context.get_workflow(container_id)
    draft = IssueDraft(
        state.id,
        workflow,
        *issue_text,
        _get_priority(sync_state.metadata["sightings"]),
        is_proposal_issue=True,
    )
    quiet_seconds = tracker.traits.quiet_seconds
    if proposal.policy.blocks_agent:
        draft, quiet_seconds = (
            replace(draft, priority=Priority.HIGH, assignee_id=next(iter(context.assignees), None)),
            0,
        )
    issue = _create_labelled_issue(context, draft, select_display_label(proposal))
    sync_state = sync_state.start_quiet_period(context.clock() + quiet_seconds)
    if issue:
        state.sync_state = (
            sync_state.reset_baseline(issue, header_checksum)
            .record_write_response(issue, rules)
            .record_state(issue.container_id, issue.state)
        )
        return issue, sync_state.quiet_until
    issue = _read_existing_issue(context, state.id)  # the response to an earlier attempt was lost
    checksum = tracker.compute_checksum(*issue_text)
    sync_state = sync_state.expect_header(checksum, header_checksum)
    state.sync_state = sync_state.expect_checksum(checksum, since=issue.created_at).record_state(
        container_id, workflow.select_state(StateType.UNSTARTED)
    )
    return issue, DUE_IMMEDIATELY


def _create_auxiliary_issue(context: DaemonContext, state: IssueState, message: OutboxMessage) -> Issue:
    """Create a step or summary issue that is assigned to the owner."""
    tracker, container_id = context.tracker, context.workspace.container_id
    (title, text), parent = message.body["card"], message.body["parent"]
    description = f"{context.owner.mention} {text}\n\n{render_ledger_footer(context.ledger_name)}"
    if parent and ((current := tracker.fetch_workflow(container_id)).closes_parents or current.closes_children):
        parent = None  # closing either issue would close the other
    workflow, assignee = context.get_workflow(container_id), next(iter(context.assignees), None)
    draft = IssueDraft(state.id, workflow, title, description, Priority.LOW, assignee, parent)
    label = DisplayLabel.STEP if state.record.role == IssueRole.STEP else None
    issue = _create_labelled_issue(context, draft, label) or _read_existing_issue(context, state.id)
    state.sync_state = state.sync_state.record_state(issue.container_id, issue.state)
    return issue


def _create_labelled_issue(context: DaemonContext, draft: IssueDraft, label: DisplayLabel | None) -> Issue | None:
    """Create the issue with the display label `label`, or without it if the tracker declines that request."""
    if label_ids := context.display_labels.get_applicable_ids(label):
        try:
            return context.tracker.create_issue(replace(draft, display_label_ids=label_ids))
        except IssueCapError:
            raise
        except DeclinedError as error:
            log_label_failure(error)
    return context.tracker.create_issue(draft)


def _read_existing_issue(context: DaemonContext, issue_id: str) -> Issue:
    for _, snapshots in context.tracker.read_snapshots([issue_id]):
        if snapshots:
            return snapshots[0].issue
    raise UnavailableError(f"Issue {issue_id} exists, but cannot be read yet.")


def _get_priority(sightings: int) -> Priority:
    return Priority.HIGH if sightings >= 10 else Priority.MEDIUM if sightings >= 5 else Priority.LOW


def queue_review_comments(
    context: DaemonContext,
    tx: Transaction,
    state: IssueState,
    proposal: Proposal,
    requests_review: bool,
    omit_mention: bool = False,
) -> None:
    """Queue the continuation comments unless they are current, and optionally the review request."""
    now, is_shown_in_comments = context.clock(), proposal.policy.is_shown_in_comments
    if is_shown_in_comments and not requests_review:
        return  # a request's first comment is also its review request
    mention = "Note:" if omit_mention else context.owner.mention
    metadata, requires_code = state.sync_state.metadata, context.rules.needs_code(proposal.content)
    parts = (
        render_request_comments(proposal, metadata, requires_code, not context.tracker.traits.unlogged_seconds)
        if is_shown_in_comments
        else render_continuation_comments(proposal, metadata)
    )
    checksum = hashlib.sha256(to_canonical_json(parts).encode()).hexdigest()[:16] if parts else ""
    if checksum != state.sync_state.parts_checksum:
        if is_shown_in_comments:
            parts[0], requests_review = comment_texts.format_review_request(proposal, mention, parts[0]), False
        part_ids = [state.queue_comment(tx, part, now) for part in parts]
        option_labels = (
            get_option_labels(proposal.content.options) if is_shown_in_comments else state.sync_state.option_labels
        )
        state.sync_state = state.sync_state.record_parts(part_ids, checksum, option_labels)
    if requests_review:
        state.queue_comment(tx, comment_texts.format_review_request(proposal, mention), now)


def build_citation(tx: Transaction, proposal: Proposal) -> Citation:
    """Return the identifier, status and truncated text with which another issue refers to `proposal`."""
    record = tx.issues.get_proposal_issues([proposal.id]).get(proposal.id)
    receipt_issue = (proposal.receipt and proposal.receipt.issue) or {}  # an adopted rejection has no proposal issue
    if receipt_issue.get("id", "").startswith(FILE_ISSUE_ID_PREFIX):
        receipt_issue = {}  # in this tracker, its identifier would link to an unrelated issue
    return Citation(
        identifier=(record and record.identifier) or receipt_issue.get("identifier") or proposal.id,
        status=proposal.status.value,
        what=quoting.truncate_text(proposal.content.what, _MAX_CITATION_LENGTH),
        reason=quoting.truncate_text(proposal.reason, _MAX_CITATION_LENGTH),
    )


def cite_similar_proposals(
    tx: Transaction, proposal: Proposal, is_matching_enabled: bool, now: float
) -> list[Citation]:
    """Cite the last rejection of the same payload, then similar filed proposals, with rejections first."""
    refused = [
        other
        for other in tx.proposals.list_refused_by_payload(proposal.latest_content.payload)
        if other.id != proposal.id
    ][-1:]
    neighbours = SimilarityGraph(tx, now, is_matching_enabled).list_neighbours(proposal)
    filed = [
        other
        for other, match in neighbours
        if other.status not in UNFILED_STATUSES
        and (match.alike or (match.is_citable and other.suppresses_resubmission))
    ]
    similar = sorted(
        (other for other in filed if other not in refused), key=lambda other: not other.suppresses_resubmission
    )
    same_payload_citations = [build_citation(tx, other) | {"same_payload": True} for other in refused]
    return [*same_payload_citations, *(build_citation(tx, other) for other in similar)][:_MAX_CITATIONS]


def cite_needs(tx: Transaction, content: Content) -> dict[str, Citation]:
    """Cite the first `_MAX_NEED_CITATIONS` needs. The issue body lists the rest by id."""
    return {
        need_id: build_citation(tx, need)
        for need_id, need in tx.proposals.get_by_ids(content.needs[:_MAX_NEED_CITATIONS]).items()
    }
