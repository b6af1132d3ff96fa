"""Revisions and withdrawals by an agent. A revision is validated and suppressed like any submission."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from proposals.errors import InputError
from proposals.ledger import Transaction
from proposals.matching.model_files import ModelError
from proposals.model import lifecycle, preflight_lifecycle
from proposals.model.content import Content
from proposals.model.enums import CauseCode
from proposals.model.policy import GatePolicy
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Proposal, Status
from proposals.model.submission import Revision, check_displayable, validate_input
from proposals.workflow.ideas import DependencyResolver, IdeaCache, format_wording_name
from proposals.workflow.intake import find_active_refusal, preserve_rule_steps
from proposals.workflow.matcher import Matcher, build_wording, open_similarity_search
from proposals.workflow.preflight_gate import withhold_revision
from proposals.workflow.similarity import SimilarityGraph
from proposals.workflow.transitions import apply_transitions

REVISION_LOCATION = "the revision"


def prepare_revised_content(
    tx: Transaction, proposal: Proposal, changes: Any, gates: GatePolicy, now: float
) -> Content:
    """Validate `changes` and return the proposal's latest content with them applied.

    Also bind the new wording to the idea or, for a filed request, register its fingerprints as aliases. Raise
    `InputError` if the result repeats a rejection, another idea or another open request.
    """
    latest = proposal.latest_content
    content = validate_input(Revision, changes, REVISION_LOCATION).apply_to(latest)
    content = preflight_lifecycle.reapply_repair(proposal, content)
    if proposal.status in UNFILED_STATUSES:
        content = preserve_rule_steps(latest, content)
    else:
        content = replace(content, human_steps=latest.human_steps, needs=latest.needs).merge_gates(content)
    content = gates.apply_rules(content)
    ideas = IdeaCache(tx)
    needs = DependencyResolver(ideas)
    if proposal.status not in UNFILED_STATUSES:
        if (resolved := needs.pin_needs_to_ids(replace(proposal, content=content))) is None:
            raise InputError(f"{REVISION_LOCATION}: field 'needs' names an unknown proposal")
        content = resolved
    needs.check_cycles([(REVISION_LOCATION, replace(proposal, content=content, pending_content=None))])
    check_displayable(content, REVISION_LOCATION)
    ideas.load([name := format_wording_name(build_wording(content).fingerprint)])
    other = ideas.find_by_name(name)
    if not proposal.policy.is_idea:
        duplicates = [
            duplicate for duplicate in tx.proposals.list_duplicate_requests(content) if duplicate.id != proposal.id
        ]
        if find_active_refusal(duplicates, now) or (other and other.suppresses_resubmission):
            raise InputError(f"{REVISION_LOCATION}: it repeats a request or idea that the owner rejected")
        if content.fingerprint != latest.fingerprint and (
            duplicate := next((duplicate for duplicate in duplicates if duplicate.is_open), None)
        ):
            raise InputError(f"{REVISION_LOCATION}: it repeats another open {content.kind} ({duplicate.id})")
        if proposal.status not in UNFILED_STATUSES:
            tx.proposals.add_request_aliases(proposal.id, {latest.fingerprint, content.fingerprint})
        return content
    if other and other.idea_id != proposal.idea_id:
        conflict = "an idea that the owner rejected" if other.suppresses_resubmission else "another idea"
        raise InputError(f"{REVISION_LOCATION}: field 'what' repeats {conflict} ({other.id})")
    # Bind now, so that no other idea can take the wording before the revision is published.
    ideas.bind_names([name], proposal.idea_id)
    if proposal.status not in UNFILED_STATUSES:
        for need in needs.list_unfiled_needs(replace(proposal, content=content)):
            ideas.put(replace(need, promote=True))
    ideas.flush()
    return content


def apply_agent_revision(tx: Transaction, proposal: Proposal, changes: Any, gates: GatePolicy, now: float) -> Proposal:
    """Apply an agent's own revision. One that changes nothing is a retry, and does not count towards the limit.

    A retry of content that failed its preflight requests another check.
    """
    _check_is_open(proposal, "revised")
    content = prepare_revised_content(tx, proposal, changes, gates, now)
    if content.digest == proposal.latest_content.digest:
        return _request_check(tx, proposal, now) if proposal.has_failed_preflight else proposal
    if proposal.status in UNFILED_STATUSES:
        tx.proposals.save([proposal := replace(proposal, content=content, fingerprint=content.fingerprint)])
        return _request_check(tx, proposal, now) if proposal.preflight else proposal
    if proposal.agent_revision_count >= lifecycle.MAX_AGENT_REVISIONS:
        raise InputError(
            f"{proposal.id} has been revised {lifecycle.MAX_AGENT_REVISIONS} times since the owner last acted on it. "
            "Wait for the owner, or withdraw it."
        )
    return apply_transitions(
        tx, now, withhold_revision(tx, lifecycle.stage_agent_revision(proposal, content, now), now)
    )


def _request_check(tx: Transaction, proposal: Proposal, now: float) -> Proposal:
    """Request another preflight. Its event makes workers and the daemon evaluate the proposal without delay."""
    return apply_transitions(tx, now, preflight_lifecycle.request_check(proposal))


def match_revision(tx: Transaction, matcher: Matcher | None, proposal: Proposal, now: float) -> None:
    """Search for ideas similar to a pending revision, so that its issue can warn about a similar rejection."""
    if proposal.pending_content and proposal.policy.is_idea:
        lookalikes = SimilarityGraph(tx, now, enabled=matcher is not None)
        # A model error omits the warning, but must not fail the revision.
        with suppress(ModelError), open_similarity_search(tx, matcher, write=True) as search:
            search.find_matches(lookalikes, [(proposal.idea_id, build_wording(proposal.pending_content))])
            lookalikes.flush()
            search.flush()


def withdraw_proposal(tx: Transaction, proposal: Proposal, reason: str, now: float) -> Proposal:
    """Lapse `proposal` without a verdict. A proposal that has already lapsed is returned unchanged."""
    if proposal.status is not Status.LAPSED:
        _check_is_open(proposal, "withdrawn")
    lapse = lifecycle.mark_lapsed(proposal, CauseCode.WITHDRAWN, now, reason)
    return apply_transitions(tx, now, lapse) if lapse else proposal


def _check_is_open(proposal: Proposal, action: str) -> None:
    """Raise `InputError` if `proposal` is running, finished or being reverted. `action` is a past participle."""
    if proposal.status is Status.RUNNING or proposal.status in FINISHED_STATUSES or proposal.was_applied:
        status = Status.APPLIED if proposal.execution.is_reverting else proposal.status
        raise InputError(f"{proposal.id} is {status}, so it cannot be {action}.")
