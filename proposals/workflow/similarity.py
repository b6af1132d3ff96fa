"""Effects of similarity: shared sightings, waiting for a filed sibling, and holding. Never suppression or merging."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.matching.wording import Match
from proposals.model.enums import EventType
from proposals.model.promotion import SIGHTINGS_WINDOW, Candidate
from proposals.model.proposal import FINISHED_STATUSES, UNFILED_STATUSES, Proposal, Status
from proposals.times import DAY
from proposals.workflow.ideas import DependencyResolver, IdeaCache

HELD_SUMMARY_LIFETIME = 30 * DAY  # then a held-proposal summary is archived, to stay within the tracker's issue limit


class SimilarityGraph:
    """A unit of work over the similarity matches between ideas. When disabled, it ignores stored matches."""

    def __init__(self, tx: Transaction, now: float, enabled: bool) -> None:
        self._tx, self._now, self._enabled = tx, now, enabled
        self.ideas = IdeaCache(tx)
        self._counted_ids: set[str] = set()
        self._matches: dict[str, dict[str, Match]] = {}
        self._is_new_by_pair: dict[tuple[str, str], bool] = {}  # one entry for each unflushed match

    def load(self, proposals: Sequence[Proposal]) -> None:
        """Batch-load the matches, similar ideas and sighting counts needed to evaluate `proposals` for promotion."""
        unfiled = [proposal for proposal in proposals if proposal.status in UNFILED_STATUSES]
        self._load_matches(proposal.idea_id for proposal in unfiled)
        self.ideas.load(
            ids=(
                match.idea for proposal in unfiled for match in self._matches[proposal.idea_id].values() if match.alike
            )
        )
        uncounted_ids = {
            proposal.id for proposal in (*unfiled, *self.ideas.list_loaded()) if proposal.status in UNFILED_STATUSES
        } - self._counted_ids
        self._counted_ids |= uncounted_ids
        stored_ids = (proposal_id for proposal_id in uncounted_ids if not self.ideas.is_new(proposal_id))
        self.ideas.sightings.update(self._tx.events.count_sightings(stored_ids, self._now - SIGHTINGS_WINDOW))

    def add_matches(self, idea_matches: Sequence[tuple[str, Sequence[Match]]]) -> None:
        """Record the new matches of each (idea, matches) pair. A match that is `alike` is recorded both ways."""
        self._load_matches(
            {idea for idea, _ in idea_matches}
            | {match.idea for _, matches in idea_matches for match in matches if match.alike}
        )
        for idea, matches in idea_matches:
            for match in matches:
                self._put_match(idea, match)
                if match.alike:
                    self._put_match(match.idea, replace(match, idea=idea))

    def list_neighbours(self, proposal: Proposal, *, alike: bool = False) -> list[tuple[Proposal, Match]]:
        """Return (current proposal, match) for each matched idea, best score first; with `alike`, only alike ones."""
        self._load_matches([proposal.idea_id])
        matches = [match for match in self._matches[proposal.idea_id].values() if match.alike or not alike]
        return self.resolve_matches(proposal, sorted(matches, key=lambda match: -match.score))

    def resolve_matches(self, proposal: Proposal, matches: Iterable[Match]) -> list[tuple[Proposal, Match]]:
        """Pair each match with its idea's current proposal, dropping repeats and the idea of `proposal` itself."""
        resolved: dict[str, tuple[Proposal, Match]] = {}
        for match in matches:
            other = self.ideas.get_current_proposal(match.idea)
            if other.idea_id != proposal.idea_id:
                resolved.setdefault(other.id, (other, match))
        return list(resolved.values())

    def build_candidate(self, proposal: Proposal) -> Candidate:
        """Return the promotion candidate for `proposal`, which must be loaded.

        Its sighting count includes those of similar proposals in the same status.
        """
        if self._matches.get(proposal.idea_id) == {}:  # fast path: most ideas have no matches
            return Candidate(proposal, self.ideas.sightings[proposal.id])
        others = [other for other, _ in self.list_neighbours(proposal, alike=True)]
        lenders = tuple(other for other in others if other.status is proposal.status)
        # A similar proposal is not a competing sibling if either depends on the other.
        dependency_ids = (
            {need.id for need in DependencyResolver(self.ideas).resolve_needs(proposal).values() if need}
            if others
            else set()
        )
        filed = [
            other
            for other in others
            if other.status not in UNFILED_STATUSES | FINISHED_STATUSES | {Status.STALE}
            and other.id not in dependency_ids
        ]
        return Candidate(
            proposal,
            sum(self.ideas.sightings[contributor.id] for contributor in (proposal, *lenders)),
            lenders,
            sibling=next((other for other in filed if proposal.id not in other.content.needs), None),
            rejection=next((other for other in others if other.suppresses_resubmission), None),
        )

    def update_held_status(self, proposal: Proposal) -> Proposal:
        """Return an unfiled `proposal` as `held` if it resembles a rejection in force, or else as `collecting`.

        A change of status is queued with its event. A filed proposal is returned unchanged.
        """
        if proposal.status not in UNFILED_STATUSES:
            return proposal
        rejection = next(
            (other for other, _ in self.list_neighbours(proposal, alike=True) if other.suppresses_resubmission), None
        )
        status = Status.HELD if rejection else Status.COLLECTING
        if status is not proposal.status:
            proposal = replace(proposal, review_status=status, changed_at=self._now)
            self.ideas.put(proposal)
            data = {"like": rejection.id} if rejection else {}
            self.ideas.events.append(
                Event(proposal.id, self._now, EventType.HELD if rejection else EventType.RELEASED, data)
            )
        return proposal

    def reset_sightings(self, proposal: Proposal, **changes: Any) -> None:
        """Stop counting the proposal's past sightings towards promotion, and apply the field `changes`."""
        self.ideas.put(replace(self.ideas.get(proposal.id) or proposal, count_from=self._now, **changes))

    def flush(self) -> None:
        """Store the new and changed matches. Their ideas must already be stored."""
        for select_new, store in ((True, self._tx.matches.add), (False, self._tx.matches.save)):
            store(
                {
                    (idea, other): self._matches[idea][other]
                    for (idea, other), is_new in self._is_new_by_pair.items()
                    if is_new is select_new
                }
            )
        self._is_new_by_pair = {}

    def _load_matches(self, ideas: Iterable[str]) -> None:
        if missing_ideas := {idea for idea in ideas if idea not in self._matches}:
            stored = (
                self._tx.matches.get_for_ideas(idea for idea in missing_ideas if not self.ideas.is_new(idea))
                if self._enabled
                else {}
            )
            self._matches |= {idea: stored.get(idea, {}) for idea in missing_ideas}

    def _put_match(self, idea: str, match: Match) -> None:
        """Record `match` for `idea`, unless an equal or stronger match with the same idea is known."""
        existing = self._matches[idea].get(match.idea)
        if existing is None or (match.alike, round(match.score, 2)) > (existing.alike, round(existing.score, 2)):
            self._matches[idea][match.idea] = match
            self._is_new_by_pair.setdefault((idea, match.idea), existing is None)


def update_similar_held_statuses(tx: Transaction, proposal: Proposal, now: float, enabled: bool) -> None:
    """Hold or release the proposals similar to `proposal`, after it was rejected or its rejection was lifted."""
    lookalikes = SimilarityGraph(tx, now, enabled)
    for other, _ in lookalikes.list_neighbours(proposal, alike=True):
        lookalikes.update_held_status(other)
    lookalikes.ideas.flush()


def release_held_proposals(tx: Transaction, now: float) -> None:
    """Release every held proposal, after similarity matching was disabled."""
    lookalikes, held = SimilarityGraph(tx, now, enabled=False), tx.proposals.list_all([Status.HELD])
    lookalikes.ideas.load(ids=(proposal.id for proposal in held))
    for proposal in held:
        lookalikes.update_held_status(proposal)
    lookalikes.ideas.flush()
