"""Tracks which workers are active, by the job kinds and the filter with which they claim."""

from dataclasses import asdict, dataclass, field

from proposals.ledger import Ledger, Transaction
from proposals.ledger.jobs import JobFilter
from proposals.ledger.metadata import MetadataKey
from proposals.model.job import JOB_POLICIES
from proposals.model.proposal import JobKind
from proposals.times import MINUTE

WORKER_TIMEOUT = 10 * MINUTE
HEARTBEAT_INTERVAL = MINUTE
_MAX_HEARTBEATS = 200
_OPTIONAL_VERDICT_KINDS = {kind for kind, policy in JOB_POLICIES.items() if policy.unclaimed_cause}


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """When a worker with one claim filter was last seen, and its unfinished jobs."""

    kinds: list[str]  # only the tracked kinds
    thread: str | None
    source: str | None
    proposal_id: str | None
    seen_at: float = field(compare=False)
    job_ids: list[str] = field(compare=False)

    @property
    def job_filter(self) -> JobFilter:
        return JobFilter(self.kinds, self.thread, self.source, self.proposal_id)


def refresh_heartbeat(ledger: Ledger, job_filter: JobFilter, now: float) -> None:
    """Record a claim attempt with `job_filter`, taking the write lock at most once per `HEARTBEAT_INTERVAL`."""
    if not (current := _create_heartbeat(job_filter, now)).kinds:
        return
    with ledger.read() as tx:
        heartbeats = _load_heartbeats(tx)
    if not any(stored == current and abs(now - stored.seen_at) < HEARTBEAT_INTERVAL for stored in heartbeats):
        with ledger.write() as tx:
            record_heartbeat(tx, job_filter, now)


def record_heartbeat(tx: Transaction, job_filter: JobFilter, now: float, job_id: str | None = None) -> None:
    """Record a claim with `job_filter`, and the job that it leased. Remove the heartbeats of inactive workers."""
    if not (current := _create_heartbeat(job_filter, now, job_id)).kinds:
        return
    leased_ids, others = tx.jobs.get_leased_ids(now), []
    for stored in _list_active_heartbeats(tx, now):
        if stored == current:
            current.job_ids.extend(leased_ids.intersection(stored.job_ids) - {job_id})
        else:
            others.append(stored)
    tx.metadata.set(MetadataKey.WORKERS, [asdict(heartbeat) for heartbeat in [*others, current][-_MAX_HEARTBEATS:]])


def record_lease_activity(tx: Transaction, job_id: str, now: float) -> None:
    """Refresh the heartbeat of the worker that leased `job_id`, so that it stays active until its next claim."""
    for stored in _load_heartbeats(tx):
        if job_id in stored.job_ids and abs(now - stored.seen_at) >= HEARTBEAT_INTERVAL:
            record_heartbeat(tx, stored.job_filter, now)


def list_active_filters(tx: Transaction, kind: JobKind, now: float) -> list[JobFilter]:
    """Return the filters of the workers that claim `kind`, and were seen within `WORKER_TIMEOUT` or hold a lease."""
    return [heartbeat.job_filter for heartbeat in _list_active_heartbeats(tx, now) if kind in heartbeat.kinds]


def _create_heartbeat(job_filter: JobFilter, now: float, job_id: str | None = None) -> Heartbeat:
    # Each guarded call claims by `proposal_id`. Tracking those claims would evict the heartbeats of workers.
    tracked_kinds = {JobKind.PREFLIGHT} | (set() if job_filter.proposal_id else _OPTIONAL_VERDICT_KINDS)
    kinds = sorted(kind.value for kind in tracked_kinds if kind in job_filter.kinds)
    return Heartbeat(
        kinds, job_filter.thread, job_filter.source, job_filter.proposal_id, now, [job_id] if job_id else []
    )


def _list_active_heartbeats(tx: Transaction, now: float) -> list[Heartbeat]:
    heartbeats = _load_heartbeats(tx)
    leased_ids = tx.jobs.get_leased_ids(now) if any(heartbeat.job_ids for heartbeat in heartbeats) else set()
    return [
        heartbeat
        for heartbeat in heartbeats
        if abs(now - heartbeat.seen_at) <= WORKER_TIMEOUT or leased_ids.intersection(heartbeat.job_ids)
    ]


def _load_heartbeats(tx: Transaction) -> list[Heartbeat]:
    return [Heartbeat(**stored) for stored in tx.metadata.get(MetadataKey.WORKERS) or ()]
