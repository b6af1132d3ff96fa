"""Storage of proposals, and of the idea names and request ids that refer to them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, false, func, select, true

from proposals.ledger.jobs import HAS_LIVE_PREFLIGHT_JOB
from proposals.ledger.proposal_rows import deserialize_proposal, hash_payload, serialize_proposal
from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, matches, names, proposals, requests
from proposals.model.content import Content
from proposals.model.kinds import IDEA_KINDS, REQUEST_KINDS
from proposals.model.promotion import Usage
from proposals.model.proposal import (
    FINISHED_STATUSES,
    OPEN_STATUSES,
    RESUBMITTABLE_STATUSES,
    Proposal,
    Status,
)
from proposals.times import DAY

_PAGE_SIZE = 1000

_SELECT_ALL = select(proposals).order_by(proposals.c.seq)
_SELECT_BY_ID = _SELECT_ALL.where(proposals.c.id.in_(KEYS_PARAMETER))
_SELECT_BY_IDEA = _SELECT_ALL.where(proposals.c.idea.in_(KEYS_PARAMETER))
_SELECT_NAMES = select(names).where(names.c.name.in_(KEYS_PARAMETER))
_SELECT_REQUESTS = select(requests).where(requests.c.id.in_(KEYS_PARAMETER))
_SELECT_FILED_IDEAS = select(proposals.c.idea).where(proposals.c.filed_at >= 0)
_UPDATE_BY_ID = proposals.update().where(proposals.c.id == bindparam("row_key"))
_IS_IDEA = proposals.c.kind.in_(IDEA_KINDS)
_IS_REQUEST = proposals.c.kind.in_(REQUEST_KINDS)
_IS_UNCHECKED = ~proposals.c.checked & ~HAS_LIVE_PREFLIGHT_JOB
_COUNT_OPEN = select(func.count()).where(proposals.c.status.in_(sorted(OPEN_STATUSES)))
_SELECT_USAGE = select(
    _COUNT_OPEN.where(_IS_IDEA).scalar_subquery(),
    # The concatenation makes the query planner use the index of `filed_at`.
    select(func.count())
    .where(proposals.c.filed_at > bindparam("since"), proposals.c.kind.concat("").in_(IDEA_KINDS))
    .scalar_subquery(),
)


class IdempotencyRecord(NamedTuple):
    """The stored result of a submission with a `request_id`, which makes a retry idempotent."""

    id: str
    proposal_id: str
    digest: str
    outcome: str


class ProposalStore(TableAccessor):
    def get(self, proposal_id: str) -> Proposal:
        return self.get_by_ids([proposal_id])[proposal_id]

    def get_by_ids(self, ids: Iterable[str]) -> dict[str, Proposal]:
        return {row.id: deserialize_proposal(row) for row in self.select_by_keys(_SELECT_BY_ID, ids)}

    def list_for_ideas(self, ideas: Iterable[str]) -> list[Proposal]:
        return [deserialize_proposal(row) for row in self.select_by_keys(_SELECT_BY_IDEA, ideas)]

    def list_all(self, statuses: Collection[Status] | None = None, latest: int | None = None) -> list[Proposal]:
        """Return the proposals with one of `statuses`, oldest first, limited to the newest `latest`."""
        return [proposal for page in self.iter_pages(statuses, latest) for proposal in page]

    def iter_pages(self, statuses: Collection[Status] | None, latest: int | None) -> Iterator[list[Proposal]]:
        """Yield the proposals with one of `statuses` in pages, oldest first, limited to the newest `latest`.

        Paging bounds the memory that a long listing uses.
        """
        query = _SELECT_ALL.where(proposals.c.status.in_(sorted(statuses))) if statuses else _SELECT_ALL
        if latest is not None:
            newest = query.with_only_columns(proposals.c.seq).order_by(None).order_by(proposals.c.seq.desc())
            query = _SELECT_ALL.where(proposals.c.seq.in_(newest.limit(latest).correlate(None)))
        with self.db.execute(query) as rows:
            for page in rows.partitions(_PAGE_SIZE):
                yield [deserialize_proposal(row) for row in page]

    def list_promotable(
        self, status: Status, min_sightings: int, limit: int | None = None, only_unchecked: bool = False
    ) -> list[Proposal]:
        """Return the unfiled proposals in `status` that may qualify for promotion, oldest first.

        These have `promote` set, at least `min_sightings` sightings, or a similar idea. Each condition is a separate
        query of at most `limit` rows, so that each uses an index. `only_unchecked` omits those that have a preflight
        result or job.
        """
        unfiled = select(proposals).where(proposals.c.status == status, _IS_IDEA)
        requested = unfiled.where(proposals.c.promote == true())
        recurring = unfiled.where(proposals.c.promote == false(), proposals.c.sightings >= min_sightings)
        similar = select(proposals).where(proposals.c.idea.in_(select(matches.c.idea).where(matches.c.alike == true())))
        similar = similar.where(proposals.c.status.concat("") == status)  # bypasses the status index
        queries = [query.where(_IS_UNCHECKED) if only_unchecked else query for query in (requested, recurring, similar)]
        rows = {row.seq: row for query in queries for row in self.db.execute(query.limit(limit))}
        return [deserialize_proposal(rows[seq]) for seq in sorted(rows)]

    def list_unchecked(self, statuses: Collection[Status]) -> list[Proposal]:
        """Return the ideas in `statuses` with neither a preflight result for their latest content nor a job for one."""
        return self._list_where(proposals.c.status.in_(sorted(statuses)), _IS_IDEA, _IS_UNCHECKED)

    def list_checked_on_other_commit(self, statuses: Collection[Status], commit: str) -> list[Proposal]:
        """Return the proposals in `statuses` without a preflight job whose `checked_commit` is set and not `commit`."""
        is_outdated = proposals.c.checked & (proposals.c.checked_commit != commit)
        return self._list_where(proposals.c.status.in_(sorted(statuses)), is_outdated, ~HAS_LIVE_PREFLIGHT_JOB)

    def list_awaiting_preflight(self) -> list[Proposal]:
        """Return the proposals whose pending revision waits for a preflight result."""
        return self._list_where(proposals.c.preflight_deadline >= 0)

    def list_unchanged_since(self, status: Status, since: float) -> list[Proposal]:
        """Return the proposals that have been in `status` since the time `since` or longer."""
        return self._list_where(proposals.c.status == status, proposals.c.changed_at <= since)

    def _list_where(self, *conditions: ColumnElement[bool]) -> list[Proposal]:
        """Return the proposals that meet `conditions`. They are not ordered, so that the query uses an index."""
        return [deserialize_proposal(row) for row in self.db.execute(select(proposals).where(*conditions))]

    def list_unfiled_requests(self) -> list[Proposal]:
        query = select(proposals).where(proposals.c.status == Status.COLLECTING, _IS_REQUEST)
        return [deserialize_proposal(row) for row in sorted(self.db.execute(query), key=lambda row: row.seq)]

    def count_open_requests(self) -> int:
        return self.db.scalar(_COUNT_OPEN.where(_IS_REQUEST)) or 0

    def has_request_filed_since(self, since: float) -> bool:
        """Return whether a call or question entered `awaiting` after `since` and is still in that status."""
        query = select(proposals.c.id).where(proposals.c.status == Status.AWAITING, _IS_REQUEST)
        return self.db.scalar(query.where(proposals.c.changed_at > since).limit(1)) is not None

    def list_expired(self, now: float) -> list[Proposal]:
        return [
            deserialize_proposal(row) for row in self.db.execute(select(proposals).where(proposals.c.expires_at <= now))
        ]

    def list_duplicate_requests(
        self, request: Content, excluded_statuses: Collection[Status] = RESUBMITTABLE_STATUSES
    ) -> list[Proposal]:
        """Return the calls or questions that duplicate `request`, except those in the excluded statuses.

        A duplicate has the same source, and the same fingerprint (which covers the thread) in any of its revisions.
        """
        columns, alias_prefix = proposals.c, _format_alias(request.fingerprint, "p-")
        revised_ids = list(
            self.db.scalars(select(names.c.idea).where(names.c.name.between(f"{alias_prefix}0", f"{alias_prefix}g")))
        )
        same_fingerprint = columns.fingerprint == request.fingerprint
        query = _SELECT_ALL.where(
            same_fingerprint | columns.id.in_(revised_ids) if revised_ids else same_fingerprint,
            columns.status.concat("").not_in(sorted(excluded_statuses)),
        )
        return [
            deserialize_proposal(row)
            for row in self.db.execute(query.where(columns.source == request.source.casefold()))
        ]

    def list_related(self, proposal: Proposal) -> list[Proposal]:
        """Return the proposals of the same idea or, for a request, its duplicates that are not applied.

        `proposal` itself is included if it matches.
        """
        if not proposal.policy.is_idea:
            return self.list_duplicate_requests(proposal.content, excluded_statuses={Status.APPLIED})
        return self.list_for_ideas([proposal.idea_id])

    def add_request_aliases(self, proposal_id: str, fingerprints: Iterable[str]) -> None:
        """Register a revised call or question as a duplicate of any request with one of `fingerprints`."""
        aliases = {_format_alias(fingerprint, proposal_id) for fingerprint in fingerprints}
        self.bind_names(dict.fromkeys(aliases - self.get_idea_ids_by_name(aliases).keys(), proposal_id))

    def list_refused_by_payload(self, payload: Any) -> list[Proposal]:
        """Return the proposals with this `payload` that were refused or reported as harmful."""
        query = _SELECT_ALL.where(proposals.c.refused_payload == hash_payload(payload))
        return [deserialize_proposal(row) for row in self.db.execute(query)] if payload else []

    def list_harmful(self) -> list[Proposal]:
        """Return the proposals that were reported as harmful (`helped` is False)."""
        return [deserialize_proposal(row) for row in self.db.execute(_SELECT_ALL.where(proposals.c.helped == false()))]

    def list_unfinished_on_thread(self, thread: str) -> list[Proposal]:
        """Return the unfinished proposals on `thread`."""
        columns = proposals.c
        query = _SELECT_ALL.where(
            columns.status.in_(sorted(set(Status) - FINISHED_STATUSES)), columns.content["thread"].as_string() == thread
        )
        return [deserialize_proposal(row) for row in self.db.execute(query)]

    def count_queued_requests(self) -> int:
        """Return the number of calls and questions that are not filed yet."""
        return self.db.scalar(select(func.count()).where(proposals.c.status == Status.COLLECTING, _IS_REQUEST)) or 0

    def count_filed_requests(self, since: float) -> int:
        """Return the number of calls and questions filed after `since`."""
        query = select(func.count()).where(proposals.c.filed_at > since, proposals.c.kind.concat("").in_(REQUEST_KINDS))
        return self.db.scalar(query) or 0

    def get_filed_idea_ids(self) -> frozenset[str]:
        return frozenset(self.db.scalars(_SELECT_FILED_IDEAS))

    def add(self, new_proposals: Sequence[Proposal]) -> None:
        self.execute_many(proposals.insert(), [serialize_proposal(proposal) for proposal in new_proposals])

    def save(self, changed_proposals: Sequence[Proposal]) -> None:
        rows = [serialize_proposal(proposal) for proposal in changed_proposals]
        for row in rows:
            row["row_key"] = row.pop("id")
        self.execute_many(_UPDATE_BY_ID, rows)

    def get_idea_ids_by_name(self, idea_names: Iterable[str]) -> dict[str, str]:
        """Return the idea id for each of `idea_names` that is bound."""
        return {row.name: row.idea for row in self.select_by_keys(_SELECT_NAMES, idea_names)}

    def list_names(self, ideas: Iterable[str]) -> list[tuple[str, str]]:
        """Return (idea id, name) for each name that is bound to one of `ideas`."""
        query = select(names).where(names.c.idea.in_(KEYS_PARAMETER))
        return sorted((row.idea, row.name) for row in self.select_by_keys(query, ideas))

    def bind_names(self, idea_by_name: Mapping[str, str]) -> None:
        """Insert a binding from each name to its idea id."""
        self.execute_many(names.insert(), [{"name": name, "idea": idea} for name, idea in idea_by_name.items()])

    def get_idempotency_records(self, ids: Iterable[str]) -> dict[str, IdempotencyRecord]:
        return {row.id: IdempotencyRecord(*row) for row in self.select_by_keys(_SELECT_REQUESTS, ids)}

    def add_idempotency_records(self, new_requests: Sequence[IdempotencyRecord]) -> None:
        self.execute_many(requests.insert(), [request._asdict() for request in new_requests])

    def get_budget_usage(self, now: float) -> Usage:
        """Return the number of open proposals and the number filed in the 24 hours before `now`."""
        return Usage(*self.db.execute(_SELECT_USAGE, {"since": now - DAY}).one())

    def count_by_status(self) -> dict[str, int]:
        query = select(proposals.c.status, func.count()).group_by(proposals.c.status)
        return {status: count for status, count in self.db.execute(query)}  # noqa: C416

    def count_verdicts_by_category(self, since: float = 0) -> dict[str, tuple[int, int]]:
        """Return (approved count, rejected count) by category, from `since`. A harmful change counts as rejected."""
        columns = proposals.c
        is_approved = columns.accepted & columns.helped.is_distinct_from(false())
        query = select(columns.category, func.count().filter(is_approved), func.count().filter(~is_approved))
        rows = self.db.execute(query.where(columns.decided_at >= since, _IS_IDEA).group_by(columns.category))
        return {category: (approved, rejected) for category, approved, rejected in rows}


def _format_alias(fingerprint: str, proposal_id: str) -> str:
    return f"request:{fingerprint}:{proposal_id}"
