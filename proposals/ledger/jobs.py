"""The queue of jobs. A proposal has at most one live verdict job and one live preflight job, as indexes enforce."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, Select, bindparam, exists, select

from proposals.ledger.tables import KEYS_PARAMETER, TableAccessor, jobs, proposals
from proposals.model.job import LIVE_JOB_STATES, Job, JobState
from proposals.model.kinds import CALL_KINDS
from proposals.model.proposal import JobKind, Proposal, Status


@dataclass(frozen=True, slots=True)
class JobFilter:
    """The criteria that a job must match to be claimed. A field that is None matches any value."""

    kinds: Collection[str]
    thread: str | None = None
    source: str | None = None
    proposal_id: str | None = None
    include_calls: bool = True  # whether to match the `approve` job of a call
    base_commit: str | None = None  # the commit against which the worker runs preflight jobs

    def matches_proposal(self, proposal: Proposal) -> bool:
        """Return whether the jobs of `proposal` meet the criteria on thread, source and proposal."""
        content = proposal.content
        return (
            (self.proposal_id == proposal.id or (self.proposal_id is None and not proposal.is_reserved))
            and self.thread in (None, content.thread)
            and (self.source is None or self.source.casefold() == content.source.casefold())
        )


_IS_LIVE = jobs.c.state.in_(LIVE_JOB_STATES)
_SELECT_LIVE_BY_PROPOSAL = select(jobs).where(jobs.c.proposal_id.in_(KEYS_PARAMETER), _IS_LIVE)
_IS_PREFLIGHT = jobs.c.kind == JobKind.PREFLIGHT
_SELECT_LIVE_BY_GROUP = {
    True: _SELECT_LIVE_BY_PROPOSAL.where(_IS_PREFLIGHT),
    False: _SELECT_LIVE_BY_PROPOSAL.where(~_IS_PREFLIGHT),
}
# The concatenation makes the query planner use the index of `proposal_id`.
HAS_LIVE_PREFLIGHT_JOB = exists().where(
    jobs.c.proposal_id == proposals.c.id, _IS_PREFLIGHT, jobs.c.state.concat("").in_(LIVE_JOB_STATES)
)
_SELECT_NEXT_READY = (
    select(jobs)
    .join(proposals)
    .where(jobs.c.state == JobState.READY, jobs.c.ready_at <= bindparam("now"))
    .where(jobs.c.kind.in_(bindparam("kinds", expanding=True)))
    # Approved diffs are checked before any of them moves the branch, and rechecks come last. Otherwise it is
    # submission order, with a first check before its proposal's verdict job.
    .order_by(
        ~(_IS_PREFLIGHT & (proposals.c.status == Status.APPROVED)),
        _IS_PREFLIGHT & proposals.c.checked,
        proposals.c.seq,
        ~_IS_PREFLIGHT,
    )
    .limit(1)
)
_IS_CALL_APPROVAL = (jobs.c.kind == JobKind.APPROVE) & proposals.c.kind.in_(CALL_KINDS)
_SELECT_CLAIM_REQUESTS = select(jobs.c.id, jobs.c.proposal_id).where(
    jobs.c.state == JobState.READY, jobs.c.claim_requested
)
_IMMUTABLE_FIELDS = {"id", "proposal_id", "kind", "created_at", "content", "receipt", "thread", "source"}
_SELECT_EXPIRED_LEASES = select(jobs).where(jobs.c.state == JobState.CLAIMED, jobs.c.lease_until < bindparam("now"))
_UPDATE_BY_ID = jobs.update().where(jobs.c.id == bindparam("row_key"))


class Jobs(TableAccessor):
    def get(self, job_id: str) -> Job | None:
        row = self.db.execute(select(jobs).where(jobs.c.id == job_id)).first()
        return _deserialize_job(row) if row else None

    def get_live_job(self, proposal_id: str, is_preflight: bool = False) -> Job | None:
        """Return the proposal's live verdict job or, with `is_preflight`, its live preflight job, or None."""
        return self.get_live_jobs([proposal_id], is_preflight).get(proposal_id)

    def list_for_proposal(self, proposal_id: str, include_preflight: bool = False) -> list[Job]:
        """Return the proposal's verdict jobs and, with `include_preflight`, its preflight jobs, oldest first."""
        query = select(jobs).where(jobs.c.proposal_id == proposal_id).order_by(jobs.c.created_at, jobs.c.id)
        query = query if include_preflight else query.where(~_IS_PREFLIGHT)
        return [_deserialize_job(row) for row in self.db.execute(query)]

    def get_live_jobs(self, proposal_ids: Iterable[str], is_preflight: bool = False) -> dict[str, Job]:
        """Return the live verdict job or, with `is_preflight`, the live preflight job of each proposal, by its id."""
        return {
            row.proposal_id: _deserialize_job(row)
            for row in self.select_by_keys(_SELECT_LIVE_BY_GROUP[is_preflight], proposal_ids)
        }

    def find_next_ready(self, job_filter: JobFilter, now: float) -> Job | None:
        """Return the ready job of the oldest proposal that matches `job_filter`, or None.

        The job of a reserved proposal matches only if the filter names its `proposal_id`.
        """
        query = _apply_filter(_SELECT_NEXT_READY, job_filter)
        row = self.db.execute(query, {"kinds": list(job_filter.kinds), "now": now}).first()
        return _deserialize_job(row) if row else None

    def has_ready_unfiled_check(self, job_filter: JobFilter) -> bool:
        """Return whether the first check of a `collecting` proposal is ready and matches `job_filter`."""
        query = select(jobs.c.id).join(proposals).where(jobs.c.state == JobState.READY, _IS_PREFLIGHT)
        query = query.where(proposals.c.status.concat("") == Status.COLLECTING, ~proposals.c.checked)
        return self.db.scalar(_apply_filter(query, job_filter).limit(1)) is not None

    def get_preflight_proposal_ids(self, created_before: float) -> set[str]:
        """Return the ids of the proposals whose live preflight job was created at or before `created_before`."""
        query = select(jobs.c.proposal_id).where(_IS_LIVE, _IS_PREFLIGHT, jobs.c.created_at <= created_before)
        return set(self.db.scalars(query))

    def get_leased_ids(self, now: float) -> set[str]:
        """Return the ids of the jobs with an unexpired lease."""
        return set(
            self.db.scalars(select(jobs.c.id).where(jobs.c.state == JobState.CLAIMED, jobs.c.lease_until >= now))
        )

    def list_claim_requests(self) -> dict[str, str]:
        """Return the proposal id of each job for which a claim waits, by job id."""
        return {row.id: row.proposal_id for row in self.db.execute(_SELECT_CLAIM_REQUESTS)}

    def list_unclaimed_proposal_ids(self) -> list[str]:
        """Return the ids of the proposals with a live, unclaimed job of any kind but `suppress` and `preflight`."""
        is_unclaimed = jobs.c.state.in_([JobState.HOLDING, JobState.GATED, JobState.READY])
        is_revocable = jobs.c.kind.not_in([JobKind.SUPPRESS, JobKind.PREFLIGHT])
        return list(self.db.scalars(select(jobs.c.proposal_id).where(is_unclaimed, is_revocable)))

    def list_expired_leases(self, now: float) -> list[Job]:
        """Return the claimed jobs whose lease expired before `now`."""
        return [_deserialize_job(row) for row in self.db.execute(_SELECT_EXPIRED_LEASES, {"now": now})]

    def list_unclaimed(self, kind: str, before: float) -> list[Job]:
        """Return the unclaimed jobs of `kind` that became ready earlier than `before`."""
        query = select(jobs).where(jobs.c.state == JobState.READY, jobs.c.ready_at < before)
        return [_deserialize_job(row) for row in self.db.execute(query.where(jobs.c.kind == kind))]

    def add(self, job: Job) -> None:
        self.db.execute(jobs.insert(), {name: getattr(job, name) for name in Job.__slots__})

    def save(self, job: Job) -> None:
        values = {name: getattr(job, name) for name in Job.__slots__ if name not in _IMMUTABLE_FIELDS}
        self.db.execute(_UPDATE_BY_ID, {"row_key": job.id} | values)


def _apply_filter(query: Select[Any], job_filter: JobFilter) -> Select[Any]:
    """Return `query`, a join of jobs and proposals, restricted by every criterion of `job_filter` except `kinds`."""
    source = None if job_filter.source is None else job_filter.source.casefold()
    for name, value in (("thread", job_filter.thread), ("source", source), ("proposal_id", job_filter.proposal_id)):
        query = query if value is None else query.where(jobs.c[name] == value)
    if job_filter.proposal_id is None:
        query = query.where(~proposals.c.reserved)
    return query if job_filter.include_calls else query.where(~_IS_CALL_APPROVAL)


def _deserialize_job(row: Row[Any]) -> Job:
    values: dict[str, Any] = {**row._asdict(), "tokens": tuple(row.tokens), "notes": tuple(row.notes)}
    values |= {"kind": JobKind(row.kind), "state": JobState(row.state)}
    return Job(**values)
