"""Serialisation of proposals and rejections for the replies of agent operations."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

from proposals.ledger import Ledger, Transaction
from proposals.ledger.wordings import Wordings
from proposals.masking import mask_text, sanitize_line
from proposals.matching.wording import Match, Wording
from proposals.model.preflight import Preflight
from proposals.model.proposal import REJECTED_STATUSES, Proposal, Status
from proposals.model.replies import (
    PREFLIGHT_FAILED_REASON,
    PREFLIGHT_WAIT_REASON,
    IssueLink,
    PreflightResult,
    ProposalDetails,
    ProposalSummary,
    Rejection,
    RejectionsResult,
    Similar,
    SubmitResult,
)
from proposals.times import format_iso_time
from proposals.workflow.ideas import IdeaCache, format_wording_name, parse_key_name
from proposals.workflow.intake import IntakeResult
from proposals.workflow.matcher import Matcher
from proposals.workflow.similarity import SimilarityGraph
from proposals.workflow.wait_reasons import WaitReasons

MAX_SIMILAR_COUNT = 3
_SHOWN_OUTPUT_LENGTH = 64 * 1024
_PRIVATE_EVENT_KEYS = ("output", "detail", "replaces")

_REJECTIONS_HEADING = "The owner turned these down. Do not propose them again, in any wording.\n"
_NO_REJECTIONS_TEXT = "The owner has turned nothing down.\n"
_QUOTE_WIDTHS = (300, 150, 75, 40)  # tried in order, until at least one entry fits


def build_submit_reply(result: IntakeResult, lookalikes: SimilarityGraph, wait_reasons: WaitReasons) -> SubmitResult:
    """Build the reply to one submission."""
    proposal = result.proposal
    neighbours = (
        lookalikes.resolve_matches(proposal, result.matches[: 2 * MAX_SIMILAR_COUNT])
        if result.matches
        else lookalikes.list_neighbours(proposal)
    )
    return {
        "id": proposal.id,
        "fingerprint": result.fingerprint,
        "outcome": result.outcome,
        "status": proposal.status.value,
        "sightings": proposal.sightings,
        "reason": proposal.reason or None,
        "waiting_for": (waiting_for := wait_reasons.list_reasons(proposal)),
        "preflight": serialize_preflight(proposal, wait_reasons, waiting_for),
        "similar": serialize_similar(neighbours[:MAX_SIMILAR_COUNT]),
        "differs": list(result.differs),
        "warnings": [],  # the operation parses the diff later, outside the write transaction
    }


def serialize_preflight(
    proposal: Proposal, wait_reasons: WaitReasons, waiting_for: list[str]
) -> PreflightResult | None:
    """Return the result for the latest content, `pending` if a worker is to check it, and otherwise None."""
    if proposal.preflight is None or (preflight := proposal.get_preflight(proposal.latest_content)) is None:
        is_promoted = proposal.filed_at is not None or PREFLIGHT_WAIT_REASON in waiting_for
        if not (is_promoted and wait_reasons.preflight_gate.expects_result(proposal)):
            return None
        preflight = Preflight(digest="")
    return {
        "status": preflight.status.value,
        "reason": preflight.reason or None,
        "base_commit": preflight.base_commit,
        "metrics": {
            metric.name: {"before": metric.before, "after": metric.after, "lower_is_better": metric.lower_is_better}
            for metric in preflight.metrics
        },
    }


def serialize_similar(neighbours: Sequence[tuple[Proposal, Match]]) -> list[Similar]:
    return [
        {
            "id": other.id,
            "what": other.content.what,
            "status": other.status.value,
            "reason": other.reason or None,
            "score": round(match.score, 3),
            "alike": match.alike,
            "explanation": match.explanation,
        }
        for other, match in neighbours
    ]


def build_proposal_summary(proposal: Proposal, wait_reasons: WaitReasons) -> ProposalSummary:
    """Build the listing entry for `proposal`, which omits `state`."""
    content = proposal.content.to_json()
    del content["state"]  # may be large, and only `show` needs it
    issue = wait_reasons.proposal_issues.get(proposal.id)
    data = {
        "id": proposal.id,
        "status": proposal.status.value,
        **content,
        "fingerprint": proposal.fingerprint,
        "revision": proposal.revision,
        "sightings": proposal.sightings,
        "waiting_for": (waiting_for := wait_reasons.list_reasons(proposal)),
        "preflight": serialize_preflight(proposal, wait_reasons, waiting_for),
        "issue": issue.get_link() if issue else proposal.receipt and proposal.receipt.issue,  # adopted: no issue record
        "reason": proposal.reason or None,
        "blocked": asdict(proposal.execution.failure) if proposal.execution.failure else None,
        "human_steps": list(proposal.human_steps),
        "answer": proposal.execution.answer,
        "helped": proposal.helped,
        "earlier": proposal.predecessor_id,
        "original": proposal.original_id,
        "created_at": format_iso_time(proposal.created_at),
    }
    return cast(ProposalSummary, data)


def build_proposal_details(
    tx: Transaction, proposal: Proposal, lookalikes: SimilarityGraph, wait_reasons: WaitReasons
) -> ProposalDetails:
    """Build the reply of `show`: the summary plus `state`, receipt, similar proposals, jobs and events."""
    return {
        **build_proposal_summary(proposal, wait_reasons),
        "digest": proposal.content.digest,
        "state": proposal.content.state,
        "receipt": asdict(proposal.receipt) if proposal.receipt else None,
        "similar": serialize_similar(lookalikes.list_neighbours(proposal)),
        "jobs": [
            {"job": job.id, "kind": job.kind.value, "state": job.state.value, "output": _mask_output(job.output)}
            for job in tx.jobs.list_for_proposal(proposal.id, include_preflight=True)
        ],
        "events": [
            {"at": format_iso_time(event.at), "type": event.type, "data": event.data}
            for event in tx.events.list_for_proposal(proposal.id)
        ],
    }


def _mask_output(output: str | None) -> str | None:
    """Return the masked end of `output`. Twice the length is masked, to detect a secret that spans the cut."""
    return output and mask_text(output[-2 * _SHOWN_OUTPUT_LENGTH :])[-_SHOWN_OUTPUT_LENGTH:]


def redact_preflight[View: (SubmitResult, ProposalSummary, ProposalDetails)](view: View) -> View:
    """Return `view` without the preflight's reason, which is handler output, for a reader from another source."""
    if not (preflight := view["preflight"]):
        return view
    waiting_for = [
        PREFLIGHT_FAILED_REASON if reason.startswith(PREFLIGHT_FAILED_REASON) else reason
        for reason in view["waiting_for"]
    ]
    return cast(View, {**view, "preflight": preflight | {"reason": None}, "waiting_for": waiting_for})


def redact_for_other_source[View: (ProposalSummary, ProposalDetails)](view: View) -> View:
    """Return `view` without what another source must not read: `state`, and handler output that may contain it."""
    overrides: dict[str, Any] = {"blocked": view["blocked"] and view["blocked"] | {"detail": ""}}
    if events := cast(dict[str, Any], view).get("events"):
        redacted_events = [
            event | {"data": {key: value for key, value in event["data"].items() if key not in _PRIVATE_EVENT_KEYS}}
            for event in events
        ]
        jobs = [job | {"output": None} for job in cast(dict[str, Any], view)["jobs"]]
        overrides |= {"state": None, "events": redacted_events, "jobs": jobs}
    return cast(View, {**redact_preflight(view), **overrides})


def list_rejections(
    ledger: Ledger, matcher: Matcher | None, about: str | None, max_chars: int | None
) -> RejectionsResult:
    """List the rejections that fit in `max_chars`: most similar to `about` first, or else newest first."""
    matcher = matcher or Matcher()
    topic = matcher.embed_wordings([Wording("", about, "")])[0] if about and about.strip() else None
    with ledger.read() as tx:
        closed = (*tx.proposals.list_all([*REJECTED_STATUSES, Status.DUPLICATE]), *tx.proposals.list_harmful())
        refused = [proposal for proposal in closed if proposal.suppresses_resubmission and proposal.policy.is_idea]
        refused.sort(key=lambda proposal: proposal.changed_at, reverse=True)
        if topic and refused:
            with matcher.open_session(tx, write=False) as session:
                rank_by_idea = {
                    idea: rank
                    for rank, idea in enumerate(session.rank_ideas(topic, {proposal.idea_id for proposal in refused}))
                }
            refused.sort(key=lambda proposal: rank_by_idea.get(proposal.idea_id, len(rank_by_idea)))
        text, shown_count = _format_rejections(refused, max_chars)
        rejections = [_serialize_rejection(proposal) for proposal in refused[:shown_count]]
        if max_chars is None:
            _add_adoption_fields(tx, rejections, refused, [other for other in closed if other.original_id])
    return {"text": text, "rejections": rejections, "left_out": len(refused) - shown_count}


def _add_adoption_fields(
    tx: Transaction, rejections: Sequence[Rejection], proposals: Sequence[Proposal], duplicates: Sequence[Proposal]
) -> None:
    """Add to each of `rejections` its proposal's source and issue, and every wording and key that it suppresses."""
    ideas = IdeaCache(tx)
    ideas.load(ids=(duplicate.id for duplicate in duplicates))
    original_by_idea = {other.idea_id: ideas.get_current_proposal(other.id).idea_id for other in duplicates}
    names_by_idea: dict[str, list[str]] = defaultdict(list)
    for idea, name in tx.proposals.list_names({*original_by_idea, *(proposal.idea_id for proposal in proposals)}):
        names_by_idea[original_by_idea.get(idea, idea)].append(name)
    prefix = format_wording_name("")
    wordings = Wordings(tx.db).get_by_fingerprints(
        name.removeprefix(prefix) for names in names_by_idea.values() for name in names if name.startswith(prefix)
    )
    issues = tx.issues.get_proposal_issues(proposal.id for proposal in proposals)
    for rejection, proposal in zip(rejections, proposals, strict=True):
        names, issue = names_by_idea[proposal.idea_id], issues.get(proposal.id)
        link = issue.get_link() if issue else proposal.receipt and proposal.receipt.issue
        fingerprints = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        bound_wordings = filter(None, map(wordings.get, fingerprints))
        rejection["source"], rejection["issue"] = proposal.content.source, cast(IssueLink | None, link)
        rejection["wordings"] = [{"what": wording.what, "why": wording.why} for wording in bound_wordings]
        rejection["fingerprints"] = [fingerprint for fingerprint in fingerprints if fingerprint not in wordings]
        rejection["keys"] = [{"key": key, "source": source} for key, source in filter(None, map(parse_key_name, names))]


def _format_rejections(refused: Sequence[Proposal], max_chars: int | None) -> tuple[str, int]:
    """Return the text that lists as many of `refused` as fit in `max_chars`, and the number listed."""
    for width in _QUOTE_WIDTHS:
        lines: list[str] = []
        char_count = len(_REJECTIONS_HEADING)
        for proposal in refused:
            line = _format_rejection_line(proposal, width)
            char_count += len(line)
            if (
                max_chars is not None
                and char_count + len(_format_omitted_count(len(refused) - len(lines) - 1)) > max_chars
            ):
                break
            lines.append(line)
        if lines:
            return "".join([_REJECTIONS_HEADING, *lines, _format_omitted_count(len(refused) - len(lines))]), len(lines)
    text = _format_omitted_count(len(refused)) or _NO_REJECTIONS_TEXT
    return (text if max_chars is None or len(text) <= max_chars else ""), 0


def _format_rejection_line(proposal: Proposal, width: int) -> str:
    """Format one entry, quoted and on one line, so agent text cannot imitate the owner's reason or another entry."""
    what, reason = (
        json.dumps(sanitize_line(text, width), ensure_ascii=False) for text in (proposal.content.what, proposal.reason)
    )
    if proposal.helped is False:
        what += " It was applied, and it hurt."
    if proposal.reason:
        return f"- {what} Reason: {reason}\n"
    return f"- {what} Already tracked elsewhere.\n" if proposal.status is Status.DUPLICATE else f"- {what}\n"


def _format_omitted_count(count: int) -> str:
    return f"({count} left out)\n" if count else ""


def _serialize_rejection(proposal: Proposal) -> Rejection:
    return {
        "id": proposal.id,
        "status": proposal.status.value,
        "what": proposal.content.what,
        "reason": proposal.reason or None,
        "category": proposal.content.category,
        "sightings": proposal.sightings,
        "at": format_iso_time(proposal.changed_at),
    }
