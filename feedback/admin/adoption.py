"""Import past rejections into the ledger, and lift them again. Nothing is written to the tracker."""

from collections.abc import Sequence, Set
from dataclasses import asdict, dataclass, replace
from enum import StrEnum, auto
from itertools import batched

from feedback.rendering.issue_text import has_footer
from feedback.tracker.snapshot import PastRejection
from feedback.verdicts.actions import ActionType
from feedback.verdicts.comments import is_verdict_attempt, parse_comment
from proposals.errors import InputError
from proposals.ledger import Ledger
from proposals.ledger.events import Event
from proposals.ledger.issues import FILE_ISSUE_ID_PREFIX, IssueRole
from proposals.masking import mask_text, sanitize_line
from proposals.matching.wording import Wording
from proposals.model.content import Content
from proposals.model.enums import EventType, Verdict
from proposals.model.fields import MAX_CONTENT_BYTES
from proposals.model.fingerprint import compute_fingerprint, normalise_text
from proposals.model.proposal import UNFILED_STATUSES, Proposal, Receipt, Status
from proposals.times import format_iso_time
from proposals.workflow.ideas import IdeaCache, format_wording_name
from proposals.workflow.intake import generate_proposal_id
from proposals.workflow.matcher import Matcher, embed_wordings, open_similarity_search
from proposals.workflow.similarity import SimilarityGraph

RECEIPT_MEANS = "adopted"  # the `means` field of an imported rejection's receipt
UNDO_MEANS = "adopt --undo"  # the `means` field of the event that lifts one
MAX_REASON_LENGTH = 4000  # characters
# Not None, so that matching always includes the proposal, and in the past, so that it counts toward no daily limit.
_FILED_AT = 0.0
_BATCH_SIZE = 200  # issues per transaction, to limit how long a running daemon waits for the write lock


class AdoptionOutcome(StrEnum):
    NEW = auto()  # stored as a rejection, or would be without the dry run
    KNOWN = auto()  # the ledger already suppresses the idea
    KEPT = auto()  # the idea already has a proposal issue or a verdict, which is left unchanged
    UNUSABLE = auto()  # the title is blank or longer than MAX_CONTENT_BYTES
    LIFTED = auto()  # by `adopt --undo`


@dataclass(frozen=True, slots=True)
class RejectedIdea:
    """A rejection to import, from the tracker or from a file."""

    issue: dict[str, str]
    content: Content
    reason: str
    created_at: float
    rejected_at: float
    other_wordings: Sequence[Wording] = ()
    other_names: Sequence[str] = ()  # of keys, and of fingerprints without a text
    preferred_id: str | None = None  # its id in another ledger, which keeps `same_as` references valid

    def list_wordings(self) -> list[Wording]:
        """Return the distinct wordings, starting with that of `content`, or an empty list if that one is unusable."""
        wordings = [build_wording(self.content.what), *self.other_wordings]
        usable = {wording.fingerprint: wording for wording in wordings if _is_usable(wording.what)}
        return list(usable.values()) if _is_usable(self.content.what) else []

    def list_names(self) -> list[str]:
        """Return the names to bind, starting with that of `content`, or an empty list if that one is unusable."""
        names = [format_wording_name(wording.fingerprint) for wording in self.list_wordings()]
        return names and [*names, *self.other_names]


@dataclass(frozen=True, slots=True)
class Adoption:
    """The result of importing or lifting one rejection."""

    issue: dict[str, str]
    what: str
    reason: str
    outcome: AdoptionOutcome
    id: str | None = None  # the proposal id, if a proposal exists
    status: Status | None = None


def adopt_rejections(
    ledger: Ledger, matcher: Matcher | None, rejections: Sequence[PastRejection], now: float, store: bool
) -> list[Adoption]:
    """Return the import result of each issue in `rejections` that signoff did not create, newest first.

    If `store` is true, also save the new rejections. Otherwise this is a dry run.
    """
    with ledger.read() as tx:
        records = tx.issues.get_by_ids(issue.id for issue in rejections).values()
    managed_ids = {record.id for record in records if record.role not in (IssueRole.IGNORED, IssueRole.UNKNOWN)}
    external_issues = [
        issue for issue in rejections if issue.id not in managed_ids and not has_footer(issue.description)
    ]
    external_issues.sort(key=lambda issue: issue.rejected_at, reverse=True)
    return adopt_ideas(ledger, matcher, list(map(_parse_rejection, external_issues)), now, store)


def adopt_ideas(
    ledger: Ledger, matcher: Matcher | None, rejections: Sequence[RejectedIdea], now: float, store: bool
) -> list[Adoption]:
    """Return the import result of each of `rejections`. Unless `store` is true, this is a dry run."""
    if not store:
        with ledger.read() as tx:
            ideas = IdeaCache(tx)
            planned = _stage_rejections(ideas, rejections, now)
            return [
                replace(adoption, id=None, status=None) if adoption.id and ideas.is_new(adoption.id) else adoption
                for adoption in planned
            ]
    batches = batched(rejections, _BATCH_SIZE, strict=False)
    return [adoption for batch in batches for adoption in _store_batch(ledger, matcher, batch, now)]


def lift_adoptions(
    ledger: Ledger, references: Sequence[str], operator: str, is_matching_enabled: bool, now: float
) -> list[Adoption]:
    """Lift the adopted rejections in `references`, and release the proposals that they held.

    Raise `InputError`, and lift none, if a reference names no adopted rejection.
    """
    with ledger.write() as tx:
        adopted = [
            (proposal, receipt.issue)
            for proposal in tx.proposals.list_all([Status.REJECTED])
            if (receipt := proposal.receipt) and receipt.means == RECEIPT_MEANS and receipt.issue
        ]
        issue_ids = {_resolve_adopted_issue(adopted, reference) for reference in references}
        selected = [(proposal, issue) for proposal, issue in adopted if issue["id"] in issue_ids]
        graph = SimilarityGraph(tx, now, is_matching_enabled)
        graph.ideas.load(ids=(proposal.id for proposal, _ in selected))
        for proposal, issue in selected:
            # A proposal that the adoption created has no submitted content, so it must not be filed.
            was_submitted = any(event.type is EventType.SEEN for event in tx.events.list_for_proposal(proposal.id))
            status = Status.COLLECTING if was_submitted else Status.LAPSED
            graph.ideas.put(
                replace(proposal, review_status=status, changed_at=now, filed_at=None, receipt=None, reason="")
            )
            receipt = _build_receipt(proposal, Verdict.REOPEN, issue, now)
            data = asdict(replace(receipt, name=operator, means=UNDO_MEANS))
            graph.ideas.events.append(Event(proposal.id, now, EventType.REOPENED, data))
        results = []
        for proposal, issue in selected:
            current = graph.update_held_status(graph.ideas.get(proposal.id) or proposal)
            for similar, _ in graph.list_neighbours(proposal, alike=True):
                graph.update_held_status(similar)
            results.append(
                Adoption(
                    issue, proposal.content.what, proposal.reason, AdoptionOutcome.LIFTED, current.id, current.status
                )
            )
        graph.ideas.flush()
    return results


def _resolve_adopted_issue(adopted: Sequence[tuple[Proposal, dict[str, str]]], reference: str) -> str:
    """Return the id of the issue that `reference` names: by its identifier, URL or id, or by a proposal id."""
    name = reference.strip().removeprefix("#").casefold()
    proposal_id_by_issue = {
        issue["id"]: proposal.id
        for proposal, issue in adopted
        for alias in (proposal.id, *issue.values(), issue["id"].removeprefix(FILE_ISSUE_ID_PREFIX))
        if alias and alias.removeprefix("#").casefold() == name
    }
    if len(proposal_id_by_issue) == 1:
        return next(iter(proposal_id_by_issue))
    problem = (
        f"names several adopted rejections. Use one of these ids: {', '.join(proposal_id_by_issue.values())}."
        if proposal_id_by_issue
        else "is not an adopted rejection in force. Only an owner can lift a verdict, with `reopen` on its issue."
    )
    raise InputError(f"Nothing was lifted: '{sanitize_line(reference, 100)}' {problem}")


def extract_rejection_reason(comment_bodies: Sequence[str]) -> str:
    """Return the masked text of the last owner comment that gives a rejection reason, or "" if there is none.

    Comments that precede an approve or reopen verdict are ignored.
    """
    for body in reversed(comment_bodies):
        parsed = parse_comment(sanitize_text(body[: 4 * MAX_REASON_LENGTH]))
        if parsed.action_type in (Verdict.APPROVE, Verdict.REOPEN):
            break
        if parsed.is_inexact and parsed.action_type is not Verdict.REJECT:  # such as "Not now, we have no budget"
            return mask_text(parsed.body)[:MAX_REASON_LENGTH]
        is_free_text = parsed.action_type in (ActionType.NOTE, ActionType.ASIDE) and not is_verdict_attempt(parsed.text)
        if parsed.text and (is_free_text or parsed.action_type is Verdict.REJECT):
            return mask_text(parsed.text)[:MAX_REASON_LENGTH]
    return ""


def sanitize_text(text: str) -> str:
    """Return `text` stripped, with NUL characters removed and unencodable characters replaced."""
    return text.replace("\0", "").encode(errors="replace").decode().strip()


def _parse_rejection(issue: PastRejection) -> RejectedIdea:
    link = {"id": issue.id, "identifier": issue.identifier, "url": issue.url}
    reason = extract_rejection_reason(issue.owner_comments)
    return RejectedIdea(link, Content(sanitize_text(issue.title)), reason, issue.created_at, issue.rejected_at)


def _is_usable(what: str) -> bool:
    return len(what) <= MAX_CONTENT_BYTES and bool(normalise_text(what))


def build_wording(what: str, why: str = "") -> Wording:
    return Wording(compute_fingerprint(what), what, why)


def _store_batch(
    ledger: Ledger, matcher: Matcher | None, rejections: Sequence[RejectedIdea], now: float
) -> list[Adoption]:
    """Save the new ones among `rejections` in one transaction, and return the result for each.

    Also index the new rejections for similarity matching, and re-evaluate whether similar proposals must be held.
    """
    prepared = embed_wordings(matcher, [wording for rejection in rejections for wording in rejection.list_wordings()])
    with ledger.write() as tx, open_similarity_search(tx, matcher, write=True) as search:
        search.embedded_wordings = prepared
        lookalikes = SimilarityGraph(tx, now, matcher is not None)
        ideas = lookalikes.ideas
        adoptions = _stage_rejections(ideas, rejections, now)
        new_rejections = [
            (proposal, wording)
            for rejection, adoption in zip(rejections, adoptions, strict=True)
            if adoption.outcome is AdoptionOutcome.NEW
            for wording in rejection.list_wordings()
            if (proposal := ideas.find_by_name(format_wording_name(wording.fingerprint)))
            and proposal.suppresses_resubmission
        ]
        search.find_matches(lookalikes, [(proposal.idea_id, wording) for proposal, wording in new_rejections])
        for proposal, _ in new_rejections:
            for similar, _ in lookalikes.list_neighbours(proposal, alike=True):
                lookalikes.update_held_status(similar)
        ideas.flush()
        lookalikes.flush()
        search.flush()
    return adoptions


def _stage_rejections(ideas: IdeaCache, rejections: Sequence[RejectedIdea], now: float) -> list[Adoption]:
    """Return the result for each of `rejections`, and stage the new ones in `ideas` without flushing it."""
    ideas.load(
        names=(name for rejection in rejections for name in rejection.list_names()),
        ids=(rejection.preferred_id for rejection in rejections if rejection.preferred_id),
    )
    # Ideas that were filed and did not lapse, including those whose current proposal is a later recurrence.
    decided_ideas = {
        proposal.idea_id
        for proposal in ideas.list_loaded()
        if proposal.status not in UNFILED_STATUSES | {Status.LAPSED}
    }
    return [_stage_rejection(ideas, rejection, decided_ideas, now) for rejection in rejections]


def _stage_rejection(ideas: IdeaCache, rejection: RejectedIdea, decided_ideas: Set[str], now: float) -> Adoption:
    """Make each name of `rejection` resolve to a rejected idea, unless it is bound to one of `decided_ideas`."""
    what = rejection.content.what[:MAX_CONTENT_BYTES]
    result = Adoption(rejection.issue, what, rejection.reason, AdoptionOutcome.UNUSABLE)
    primary: Proposal | None = None
    for name in rejection.list_names():
        proposal, outcome = ideas.find_by_name(name), AdoptionOutcome.NEW
        if proposal and proposal.suppresses_resubmission:
            outcome = AdoptionOutcome.KNOWN
        elif proposal and ideas.get_bound_idea(name) in decided_ideas:
            outcome = AdoptionOutcome.KEPT
        else:
            proposal = primary if primary and not proposal else _record_rejection(ideas, proposal, rejection, now)
            ideas.bind_names([name], proposal.idea_id)
        if primary is None:
            primary, result = proposal, replace(result, outcome=outcome, id=proposal.id, status=proposal.status)
            if outcome is AdoptionOutcome.KEPT:
                break
        elif outcome is AdoptionOutcome.NEW:
            result = replace(result, outcome=outcome)
    return result


def _record_rejection(ideas: IdeaCache, proposal: Proposal | None, rejection: RejectedIdea, now: float) -> Proposal:
    """Stage and return a rejected proposal that has no proposal issue and no job.

    Reuse `proposal` if it is unfiled, and otherwise create one. `accepted` stays None, which excludes the rejection
    from the accept rate.
    """
    if proposal is None or proposal.status not in UNFILED_STATUSES:
        id_, content = rejection.preferred_id, rejection.content
        if id_ is None or ideas.is_loaded(id_):
            id_ = generate_proposal_id()
        proposal = Proposal(
            id_, proposal.idea_id if proposal else id_, content.fingerprint, content, rejection.created_at, now
        )
    receipt, reason = _build_receipt(proposal, Verdict.REJECT, rejection.issue, rejection.rejected_at), rejection.reason
    rejected = replace(
        proposal,
        review_status=Status.REJECTED,
        changed_at=rejection.rejected_at,
        filed_at=_FILED_AT,
        receipt=receipt,
        reason=reason,
    )
    ideas.put(rejected)
    data = asdict(receipt) | ({"text": reason} if reason else {})
    ideas.events.append(Event(rejected.id, now, EventType.REJECTED, data))
    return rejected


def _build_receipt(proposal: Proposal, verdict: Verdict, issue: dict[str, str], at: float) -> Receipt:
    return Receipt(
        verdict, "", "", format_iso_time(at), RECEIPT_MEANS, issue, proposal.revision, proposal.content.digest
    )
