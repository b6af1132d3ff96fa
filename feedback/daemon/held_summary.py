"""The held-proposal summary: an issue, filed at most weekly, that lists held proposals eligible for promotion.

The owner can comment `ask N` to have entry N filed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from feedback.daemon.context import DaemonContext
from feedback.daemon.filing import build_citation, queue_auxiliary_issue, queue_proposal_issue
from feedback.daemon.issues import IssueState
from feedback.rendering import comment_texts
from feedback.rendering.issue_text import ASK_COMMAND_INSTRUCTIONS, HeldSummaryEntry, IssueMetadata, render_held_summary
from feedback.tracker.protocol import IssueUpdate
from feedback.tracker.snapshot import Comment, IssueSnapshot
from feedback.verdicts.actions import ActionType
from feedback.verdicts.comments import ParsedComment, parse_comment
from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.ledger.issues import IssueRole
from proposals.ledger.metadata import MetadataKey
from proposals.model.content import Content
from proposals.model.enums import EventType, ReplyCode
from proposals.model.fingerprint import compute_fingerprint
from proposals.model.proposal import UNFILED_STATUSES, Status
from proposals.times import WEEK, format_iso_date
from proposals.workflow.promotion import file_proposal, find_superseding_proposal, list_qualified_candidates
from proposals.workflow.similarity import HELD_SUMMARY_LIFETIME, SimilarityGraph

MAX_ENTRIES = 15
_ASK_COMMAND = re.compile(r"/?ask((?:[\s,]++(?:and\s++)?#?[0-9]{1,3}\b)++)[\s.!]*+", re.IGNORECASE)


def queue_held_summary(context: DaemonContext, tx: Transaction, now: float) -> None:
    """Queue a summary of up to `MAX_ENTRIES` held proposals, unless one was queued in the last week."""
    if context.matcher is None or now - (tx.metadata.get(MetadataKey.LAST_HELD_SUMMARY) or 0) < WEEK:
        return
    similarity_graph, entries = SimilarityGraph(tx, now, enabled=True), []
    listed_ids = tx.events.get_proposal_ids(EventType.LISTED, now - HELD_SUMMARY_LIFETIME)
    for candidate in list_qualified_candidates(tx, similarity_graph, Status.HELD, context.settings.promotion, now):
        proposal = candidate.proposal
        if proposal.id in listed_ids or candidate.rejection is None:
            continue
        rejection = build_citation(tx, candidate.rejection)
        entries.append(
            HeldSummaryEntry(
                id=proposal.id, content=proposal.content.to_json(), sightings=candidate.sightings, rejection=rejection
            )
        )
        # Listing resets the sightings that made the proposal eligible, so that it is not listed again every week.
        similarity_graph.reset_sightings(proposal, promote=False)
        for lender in candidate.lenders:
            if not lender.promote:
                similarity_graph.reset_sightings(lender)
                listed_ids.add(lender.id)
        similarity_graph.ideas.events.append(Event(proposal.id, now, EventType.LISTED, {"number": len(entries)}))
        if len(entries) == MAX_ENTRIES:
            break
    if entries:
        similarity_graph.ideas.flush()
        metadata = IssueMetadata(entries=entries, until=now + HELD_SUMMARY_LIFETIME)
        queue_auxiliary_issue(
            tx, IssueRole.HELD_SUMMARY, render_held_summary(entries, format_iso_date(now)), metadata, now
        )
        tx.metadata.set(MetadataKey.LAST_HELD_SUMMARY, now)


def sync_held_summary(context: DaemonContext, state: IssueState, snapshot: IssueSnapshot) -> bool:
    """File the entries that owners request, and archive the summary on expiry. Return whether an owner acted."""
    sync_state, now, owner_acted = state.sync_state, context.clock(), False
    entries, expires_at = sync_state.metadata["entries"], sync_state.metadata["until"]
    should_archive = (
        now >= expires_at
        and not snapshot.issue.archived
        and all(comment.id in sync_state.comment_checksums for comment in snapshot.comments)
    )
    if should_archive:
        context.tracker.update_issue(state.id, IssueUpdate(archive=True))
    with context.ledger.write() as tx:
        for comment, parsed in _iter_new_owner_comments(context, tx, state, snapshot):
            owner_acted, numbers = True, _parse_ask_command(parsed.text)
            if numbers is None and parsed.action_type in (ActionType.NOTE, ActionType.AGREE, ActionType.ASIDE):
                if parsed.action_type is ActionType.ASIDE or state.sync_state.last_hint_key == IssueRole.HELD_SUMMARY:
                    continue
                state.sync_state = state.sync_state.record_hint(IssueRole.HELD_SUMMARY)
            if not numbers or not all(1 <= number <= len(entries) for number in numbers):
                state.queue_comment(tx, f"This list runs from 1 to {len(entries)}. {ASK_COMMAND_INSTRUCTIONS}", now)
            elif skipped_numbers := [
                number for number in numbers if not _file_entry(context, tx, entries[number - 1], comment.actor.id, now)
            ]:
                state.queue_comment(
                    tx, f"Filed already, or waiting for an unknown need: {', '.join(map(str, skipped_numbers))}.", now
                )
            else:
                state.queue_reaction(tx, comment.id, now)
        state.mark_synced(tx, None if snapshot.issue.archived or should_archive else expires_at)
    return owner_acted


def _iter_new_owner_comments(
    context: DaemonContext, tx: Transaction, state: IssueState, snapshot: IssueSnapshot
) -> Iterator[tuple[Comment, ParsedComment]]:
    """Yield each new, verified owner comment with its parsed form, and mark all new comments as processed."""
    for comment in snapshot.comments:
        if comment.id in state.sync_state.comment_checksums:
            continue
        state.sync_state = state.sync_state.record_comments({comment.id: ""})
        if not context.rules.is_owner(comment.actor):
            continue
        if comment.edited or comment.synced:
            code = ReplyCode.EDITED_COMMENT if comment.edited else ReplyCode.SYNCED
            state.queue_comment(tx, comment_texts.format_action_reply(code, context.tracker.traits), context.clock())
        else:
            yield comment, parse_comment(comment.body, context.mention_names)


def _file_entry(
    context: DaemonContext, tx: Transaction, entry: HeldSummaryEntry, owner_id: str | None, now: float
) -> bool:
    """File `entry` with the content that was listed, ignoring the promotion limits. Return whether it was filed."""
    proposal = tx.proposals.get(entry["id"])
    if proposal.status not in UNFILED_STATUSES or find_superseding_proposal(tx, proposal):
        return False
    content = Content.from_json(entry["content"]).merge_gates(proposal.content)
    proposal = replace(proposal, content=content, fingerprint=compute_fingerprint(content.what))
    if (filed := file_proposal(tx, proposal, now, entry["sightings"])) is None:
        return False
    tx.events.add([Event(proposal.id, now, EventType.ASKED_FOR, {"by": owner_id})])
    queue_proposal_issue(context, tx, filed, entry["sightings"])
    return True


def _parse_ask_command(text: str) -> list[int] | None:
    """Return the entry numbers in an `ask` command: [] if it is malformed, None if `text` is not that command."""
    line = text.partition("\n")[0].strip()
    if match := _ASK_COMMAND.fullmatch(line):
        return [int(number) for number in re.findall("[0-9]+", match[1])]
    return [] if re.match(r"/?ask\b", line, re.IGNORECASE) else None
