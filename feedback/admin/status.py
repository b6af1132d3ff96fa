"""Compute health from the ledger, for `signoff status` and the metrics. Reasons have the form "code: explanation"."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import func, select

from feedback.daemon.reminders import list_pending_items
from feedback.settings import Settings
from feedback.tracker.protocol import TrackerTraits
from feedback.tracker.workspace import Workspace
from feedback.tracker.workspace_checks import load_workspace, require_workspace
from proposals.errors import InputError
from proposals.ledger import Ledger, Transaction
from proposals.ledger.issues import RETRIES_BEFORE_BACKOFF
from proposals.ledger.metadata import MetadataKey
from proposals.ledger.tables import proposals
from proposals.model.content import normalise_label
from proposals.model.kinds import IDEA_KINDS
from proposals.model.policy import VerdictPolicy
from proposals.model.promotion import list_exceeded_limits
from proposals.model.proposal import Status
from proposals.times import DAY, format_iso_time
from proposals.workflow.promotion import list_request_budget_reasons
from proposals.workflow.verification import has_recent_poll


@dataclass(frozen=True, slots=True)
class FailingWrite:
    kind: str
    issue: str  # the issue identifier, or the proposal id until the issue is created
    failures: int
    error: str | None


@dataclass(frozen=True, slots=True)
class Health:
    ledger: str
    last_good_poll: float | None
    failed_cycles: int
    last_error: str | None
    counts: dict[str, int]
    problems: list[str]  # `healthy` is false if this is not empty
    not_reaching_owner: list[str]
    pending_writes: int
    stuck_writes: list[FailingWrite]
    rate_budget: dict[str, int | None] | None

    @property
    def healthy(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        polled = None if self.last_good_poll is None else format_iso_time(self.last_good_poll)
        return {"healthy": self.healthy} | asdict(self) | {"last_good_poll": polled}


def assess_health(ledger: Ledger, settings: Settings, now: float) -> Health:
    """Return the health of the daemon and its queues at time `now`, read from `ledger` alone."""
    setup_problems, workspace = _check_pinned_workspace(ledger, settings), load_workspace(ledger)
    with ledger.read() as tx:
        counts = {status.value: 0 for status in Status} | tx.proposals.count_by_status()
        cycle_failure = tx.metadata.get(MetadataKey.CYCLE_FAILURE) or {}
        pending_count, failing_writes = _read_write_status(tx)
        outages = setup_problems + _describe_outages(tx, cycle_failure, now)
        faults = [
            f"labels: {fault}, so only comments count; run `signoff setup`"
            for fault in tx.metadata.get(MetadataKey.LABEL_FAULTS) or ()
        ]
        faults += [
            f"repository: {fault}, so nothing can be approved" for fault in tx.metadata.get(MetadataKey.EXPOSURE) or ()
        ]
        if stuck_count := sum(write.failures >= RETRIES_BEFORE_BACKOFF for write in failing_writes):
            outages.append(f"writes: {stuck_count} keep failing")
        return Health(
            ledger=ledger.name,
            last_good_poll=tx.metadata.get(MetadataKey.LAST_GOOD_POLL),
            failed_cycles=cycle_failure.get("failures", 0),
            last_error=cycle_failure.get("error"),
            counts=counts,
            problems=outages
            + faults
            + _describe_inactive_owners(tx, workspace)
            + _describe_overdue_work(tx, settings.verdicts, now),
            not_reaching_owner=outages + _describe_unfiled_proposals(tx, counts, settings, now),
            pending_writes=pending_count,
            stuck_writes=failing_writes,
            rate_budget=tx.metadata.get(MetadataKey.RATE_BUDGET),
        )


def _describe_inactive_owners(tx: Transaction, workspace: Workspace | None) -> list[str]:
    """Return a problem that names the deactivated owners, or an empty list if none are known."""
    active_ids = tx.metadata.get(MetadataKey.ACTIVE_OWNERS)
    if workspace is None or active_ids is None:
        return []
    active_names, inactive_names = (
        [owner.name for owner in workspace.owners if (owner.id in active_ids) is is_active]
        for is_active in (True, False)
    )
    consequence = f"{active_names[0]} is asked instead" if active_names else "nobody can decide"
    return (
        [f"owners: {', '.join(inactive_names)} deactivated, so {consequence}; change `owners`, and run `signoff setup`"]
        if inactive_names
        else []
    )


def _describe_overdue_work(tx: Transaction, policy: VerdictPolicy, now: float) -> list[str]:
    """Return one problem per kind of work (human step or approval) that has waited over `policy.approval_days`."""
    overdue = list_pending_items(tx, now - policy.approval_days * DAY)
    return [
        f"{kind}: {len(matching)} waiting for {responsible_party}; "
        f"the oldest, {matching[0].identifier}, for {(now - matching[0].since) // DAY:.0f} days"
        for kind, responsible_party in (("step", "the owner"), ("approval", "a worker"))
        if (matching := [wait for wait in overdue if wait.kind == kind])
    ]


def _check_pinned_workspace(ledger: Ledger, settings: Settings) -> list[str]:
    """Return a problem if no workspace is pinned, or if the pinned workspace does not match `settings`."""
    try:
        if settings.owners:  # `signoff status` may run with only `database` configured
            require_workspace(ledger, settings)
    except InputError as error:
        return [f"setup: {error}"]
    return []


def _describe_outages(tx: Transaction, cycle_failure: dict[str, Any], now: float) -> list[str]:
    """Return the conditions that stop issues from being filed: no recent poll, failing cycles or the issue limit."""
    outages = []
    if not has_recent_poll(tx, now):
        outages.append(
            "daemon: no successful poll in the last five minutes; check `signoff run` and its free disk space"
        )
    if cycle_failure:
        outages.append(
            f"cycle: {cycle_failure['failures']} failed since {format_iso_time(cycle_failure['since'])}: "
            f"{cycle_failure['error']}"
        )
    if tx.metadata.get(MetadataKey.ISSUE_CAP):
        outages.append("issue_cap: the workspace is at its plan's limit on issues; archive some, or upgrade")
    return outages


def _read_write_status(tx: Transaction) -> tuple[int, list[FailingWrite]]:
    """Return the number of pending outbox messages, and the messages and issue updates whose last attempt failed."""
    messages = tx.outbox.list_pending()
    failed_messages = [message for message in messages if message.failures]
    unsynced = tx.issues.list_failing()
    records = [*unsynced, *tx.issues.get_by_ids({message.issue_id for message in failed_messages}).values()]
    names = {record.id: record.identifier or record.proposal_id or record.id for record in records}
    return len(messages), [
        *(
            FailingWrite(message.kind, names.get(message.issue_id, message.issue_id), message.failures, message.error)
            for message in failed_messages
        ),
        *(FailingWrite("update", names[record.id], record.failures, record.error) for record in unsynced),
    ]


def _describe_unfiled_proposals(tx: Transaction, counts: dict[str, int], settings: Settings, now: float) -> list[str]:
    """Return the reasons why proposals are not filed. They are counted in SQL, as there may be too many to load."""
    if not any(counts.values()):
        return ["empty: no agent has submitted anything yet"]
    policy, request_count = settings.promotion, tx.proposals.count_queued_requests()
    columns, collecting_count = proposals.c, counts[Status.COLLECTING] - request_count
    query = select(func.count()).where(columns.status == Status.COLLECTING, columns.kind.in_(IDEA_KINDS))
    below_min_sightings = ~columns.promote & (columns.sightings < policy.min_sightings)
    below_min_count, excluded_count = tx.db.scalar(query.where(below_min_sightings)) or 0, 0
    if categories := [normalise_label(name) for name in policy.excluded_categories]:
        excluded_count = tx.db.scalar(query.where(~below_min_sightings, columns.category.in_(categories))) or 0
    groups = [
        ("min_sightings", below_min_count, f"seen fewer than {policy.min_sightings} times"),
        ("excluded_categories", excluded_count, "in a category that is never filed"),
        (
            "queued",
            collecting_count - below_min_count - excluded_count,
            "with enough sightings; `signoff list` shows the wait reasons",
        ),
        ("requests", request_count, "calls and questions wait to be filed"),
        ("held", counts.get("held", 0), "similar to a rejected proposal"),
    ]
    reasons = [f"{code}: {count} {text}" for code, count, text in groups if count]
    return (
        list_exceeded_limits(tx.proposals.get_budget_usage(now), policy)
        + list_request_budget_reasons(tx, settings.requests, now)
        + reasons
    )


def render_prometheus_metrics(health: Health, traits: TrackerTraits) -> str:
    """Return `health` in the Prometheus text format. No label value contains agent-supplied text."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest  # slow import that `status` does not need

    registry = CollectorRegistry()

    def add_gauge(name: str, description: str, *labels: str) -> Gauge:
        return Gauge(name, description, labels, namespace="signoff", registry=registry)

    add_gauge("healthy", "1 if `signoff status` would exit 0.").set(health.healthy)
    add_gauge("last_good_poll_timestamp_seconds", "Unix time of the last successful poll, or 0.").set(
        health.last_good_poll or 0
    )
    add_gauge("failed_cycles", "Consecutive failed cycles.").set(health.failed_cycles)
    add_gauge("pending_writes", "Messages in the outbox.").set(health.pending_writes)
    add_gauge("stuck_writes", "Writes whose last attempt failed.").set(len(health.stuck_writes))
    status_gauge = add_gauge("proposals", "Proposals by status.", "status")
    for status, count in health.counts.items():
        status_gauge.labels(status).set(count)
    reason_gauge = add_gauge("waiting", "1 for each active reason code.", "reason")
    for reason in health.problems + health.not_reaching_owner:
        reason_gauge.labels(reason.partition(":")[0]).set(1)
    for name, amount in (health.rate_budget or {}).items():
        if amount is not None:
            add_gauge(f"{traits.section}_{name}", f"{traits.name}'s hourly rate limit, as last reported.").set(amount)
    return generate_latest(registry).decode()
