"""Intake: records each submission as a new proposal, a repeat sighting or a suppressed sighting."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from proposals.errors import InputError
from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.ledger.proposals import IdempotencyRecord
from proposals.masking import sanitize_line
from proposals.matching.wording import Match, Wording
from proposals.model.content import Content, normalise_label, to_canonical_json
from proposals.model.enums import EventType
from proposals.model.fingerprint import compute_fingerprint
from proposals.model.kinds import KIND_POLICIES
from proposals.model.policy import GatePolicy, RequestPolicy, get_rule_added_steps
from proposals.model.preflight_lifecycle import reapply_repair
from proposals.model.proposal import FINISHED_STATUSES, RESUBMITTABLE_STATUSES, UNFILED_STATUSES, Proposal, Status
from proposals.model.submission import Submission, check_displayable, validate_input
from proposals.times import DAY
from proposals.workflow.callers import find_attended_calls
from proposals.workflow.ideas import DependencyResolver, format_wording_name, list_key_names
from proposals.workflow.matcher import SimilaritySearch
from proposals.workflow.similarity import SimilarityGraph


@dataclass(frozen=True, slots=True)
class ValidatedSubmission:
    """A submission that has passed all validation that needs no ledger access."""

    location: str
    submission: Submission
    content: Content
    fingerprint: str
    token_source: str | None  # the source of the token that authenticated the submission
    caller_id: str | None = None  # of the invocation that will wait for this call

    @classmethod
    def parse(cls, location: str, value: Any, gates: GatePolicy, source: str | None = None) -> ValidatedSubmission:
        """Validate `value` and apply the gate rules. `source`, if given, overrides the submitted `source`."""
        if source is not None and isinstance(value, dict):
            value = value | {"source": source}
        submission = validate_input(Submission, value, location)
        submission.check_kind(location)
        content = gates.apply_rules(submission.to_content())
        check_displayable(content, location)
        return cls(location, submission, content, content.fingerprint, source)

    @property
    def is_idea(self) -> bool:
        """Whether it is taken in as an idea, and not as a request."""
        return KIND_POLICIES[self.content.kind].is_idea

    @property
    def wording(self) -> Wording:
        return Wording(self.fingerprint, self.content.what, self.content.why)

    @property
    def wording_name(self) -> str:
        return format_wording_name(self.fingerprint if self.is_idea else compute_fingerprint(self.content.what))

    @property
    def key_names(self) -> list[str]:
        return list_key_names(self.submission.key, self.token_source) if self.submission.key else []

    @property
    def request_id(self) -> str | None:
        """The stored form of `request_id`, which is scoped to the source."""
        supplied = self.submission.request_id
        return supplied and json.dumps([self.content.source.casefold(), supplied])

    def can_access(self, proposal: Proposal) -> bool:
        """Return whether the submission has no token, or a token for the source of `proposal`."""
        return self.token_source is None or proposal.content.source.casefold() == self.token_source.casefold()

    def has_other_source(self, proposal: Proposal) -> bool:
        """Return whether `source` differs from the proposal's. An empty `source` counts as a distinct source."""
        return normalise_label(self.content.source) != normalise_label(proposal.content.source)

    def get_supplied_fields(self) -> dict[str, Any]:
        """Return the content fields that the submission sets explicitly. A null payload counts as omitted."""
        field_names = self.submission.model_fields_set.intersection(Content.__slots__)
        return {name: value for name in field_names if (value := getattr(self.content, name)) is not None}


class IntakeResult(NamedTuple):
    """The result of processing one submission."""

    proposal: Proposal
    fingerprint: str
    outcome: str
    matches: Sequence[Match] = ()
    differs: Sequence[str] = ()
    is_wording_bound: bool = False  # whether the submitted wording was bound to the idea


def generate_proposal_id() -> str:
    return f"p-{secrets.token_hex(6)}"


class Intake:
    """Processes submissions in memory. Nothing is stored until `flush`."""

    def __init__(
        self,
        tx: Transaction,
        lookalikes: SimilarityGraph,
        search: SimilaritySearch,
        gates: GatePolicy,
        requests: RequestPolicy,
        now: float,
    ) -> None:
        self._gates, self._request_policy = gates, requests
        self._tx, self._lookalikes, self._search, self._now = tx, lookalikes, search, now
        self.ideas = lookalikes.ideas
        self._idempotency_records: dict[str, IdempotencyRecord] = {}
        self._new_idempotency_records: list[IdempotencyRecord] = []
        self._new_request_id_by_identity: dict[tuple[str, str], str] = {}  # by source and fingerprint
        self._new_request_count = 0

    def process_submissions(self, entries: Sequence[ValidatedSubmission]) -> list[IntakeResult]:
        """Record a sighting for each entry, search for similar ideas, and return one result per entry."""
        self._idempotency_records |= self._tx.proposals.get_idempotency_records(
            request_id for entry in entries if (request_id := entry.request_id)
        )
        self.ideas.load(
            names=(name for entry in entries for name in (entry.wording_name, *entry.key_names)),
            ids=[
                *(same_as for entry in entries if (same_as := entry.submission.same_as)),
                *(record.proposal_id for record in self._idempotency_records.values()),
            ],
        )
        # An exact repeat of a rejected wording needs no similarity search.
        is_suppressed = [
            (existing := self.ideas.find_by_name(entry.wording_name)) is not None and existing.suppresses_resubmission
            for entry in entries
        ]
        results = [self._process_entry(entry) for entry in entries]
        self._check_dependency_cycles(entries, results)
        search_indexes = [
            index for index in range(len(entries)) if not is_suppressed[index] and results[index].is_wording_bound
        ]
        match_lists = self._search.find_matches(
            self._lookalikes, [(results[index].proposal.idea_id, entries[index].wording) for index in search_indexes]
        )
        self.ideas.load(ids=(match.idea for matches in match_lists for match in matches))
        self._lookalikes.load([results[index].proposal for index in search_indexes])
        for index, matches in zip(search_indexes, match_lists, strict=True):
            latest = self.ideas.get(results[index].proposal.id)
            assert latest is not None
            status = self._lookalikes.update_held_status(latest).status
            if matches or status is not results[index].proposal.status:
                results[index] = results[index]._replace(
                    proposal=replace(results[index].proposal, review_status=status), matches=matches
                )
        return results

    def _check_dependency_cycles(self, entries: Sequence[ValidatedSubmission], results: Sequence[IntakeResult]) -> None:
        latest = (
            (entry.location, self.ideas.get(result.proposal.id)) for entry, result in zip(entries, results, strict=True)
        )
        dependants = [
            (location, proposal)
            for location, proposal in latest
            if proposal and proposal.content.needs and proposal.status not in FINISHED_STATUSES
        ]
        needs = DependencyResolver(self.ideas)
        needs.load(proposal for _, proposal in dependants)
        needs.check_cycles(dependants)

    def _process_entry(self, entry: ValidatedSubmission) -> IntakeResult:
        """Record a sighting, or return the stored outcome if the entry's `request_id` was already processed."""
        record_sighting = self._record_idea if entry.is_idea else self._record_request
        if (request_id := entry.request_id) is None:
            return record_sighting(entry)
        # A model chooses `same_as`, so it may differ on a retry.
        supplied = entry.submission.model_dump(exclude_defaults=True, exclude={"same_as"})
        digest = hashlib.sha256(to_canonical_json(supplied).encode()).hexdigest()
        if (record := self._idempotency_records.get(request_id)) is None:
            result = record_sighting(entry)
            self._idempotency_records[request_id] = IdempotencyRecord(
                request_id, result.proposal.id, digest, result.outcome
            )
            self._new_idempotency_records.append(self._idempotency_records[request_id])
            return result
        if record.digest != digest:
            raise InputError(
                f"{entry.location}: field 'request_id': '{sanitize_line(entry.submission.request_id, 60)}' "
                "was already used with other content"
            )
        proposal = self.ideas.get(record.proposal_id)
        assert proposal is not None
        is_frozen = proposal.filed_at or entry.has_other_source(proposal)
        differs = self._list_differing_fields(entry, proposal) if record.outcome == "repeat" and is_frozen else ()
        return IntakeResult(proposal, entry.fingerprint, record.outcome, differs=differs)

    def flush(self) -> None:
        self.ideas.flush()
        self._lookalikes.flush()
        self._search.flush()
        self._tx.proposals.add_idempotency_records(self._new_idempotency_records)

    def _record_idea(self, entry: ValidatedSubmission) -> IntakeResult:
        """Count a sighting of the idea that `entry` refers to, or of a new one, and bind its wording and key."""
        referenced = self._find_referenced_proposals(entry)
        rejected_field = _find_rejected_field(referenced)
        existing = referenced[rejected_field] if rejected_field else self._select_single_proposal(entry, referenced)
        if existing is None or (existing.status in RESUBMITTABLE_STATUSES and not existing.suppresses_resubmission):
            result = self._count_sighting(entry, _create_proposal(entry, existing, self._now), "new")
        elif existing.suppresses_resubmission:
            result = self._count_sighting(entry, existing, "suppressed")
        else:
            result = self._record_idea_repeat(entry, existing)
        # An incorrect `same_as` must not suppress a wording that the owner never saw.
        if rejected_field == "same_as" or not entry.can_access(result.proposal):
            return result
        self.ideas.bind_names([entry.wording_name, *entry.key_names[:1]], result.proposal.idea_id)
        return result._replace(is_wording_bound=True)

    def _record_idea_repeat(self, entry: ValidatedSubmission, proposal: Proposal) -> IntakeResult:
        """Count a repeat of `proposal`. Until it is filed, a repeat from its source replaces the supplied fields."""
        is_mutable = proposal.status in UNFILED_STATUSES and entry.can_access(proposal)
        if is_mutable and entry.submission.promote:
            proposal = replace(proposal, promote=True)
        if not is_mutable or entry.has_other_source(proposal):
            return self._count_sighting(entry, proposal, "repeat", self._list_differing_fields(entry, proposal))
        content = reapply_repair(proposal, replace(proposal.content, **entry.get_supplied_fields()))
        if content != proposal.content:
            content = self._gates.apply_rules(preserve_rule_steps(proposal.content, content))
            check_displayable(content, entry.location)
        merged = replace(proposal, content=content, fingerprint=entry.fingerprint, is_reserved=content.is_reserved)
        return self._count_sighting(entry, merged, "repeat")

    def _record_request(self, entry: ValidatedSubmission) -> IntakeResult:
        """Count a sighting of the call or question that `entry` duplicates, or create one within `max_queued`.

        A request never joins an idea, but a rejected idea suppresses it.
        """
        referenced = self._find_referenced_proposals(entry)
        rejected_field = _find_rejected_field(referenced)
        existing = referenced[rejected_field] if rejected_field else self._find_duplicate_request(entry)
        if existing and existing.suppresses_resubmission:
            return self._count_sighting(entry, existing, "suppressed")
        if existing:
            return self._count_sighting(entry, existing, "repeat", self._list_differing_fields(entry, existing))
        if self._stored_queue_length + self._new_request_count >= self._request_policy.max_queued:
            raise InputError(
                f"{entry.location}: {self._request_policy.max_queued} calls and questions are already queued "
                "(requests.max_queued). Withdraw some, or wait for the owner."
            )
        deadline = self._now + (entry.content.expires_in_seconds or self._request_policy.expire_days * DAY)
        request = _create_proposal(entry, None, self._now, deadline)
        self._new_request_id_by_identity[entry.content.source.casefold(), entry.fingerprint] = request.id
        self._new_request_count += 1
        return self._count_sighting(entry, request, "new")

    @cached_property
    def _stored_queue_length(self) -> int:
        return self._tx.proposals.count_queued_requests()

    def _count_sighting(
        self, entry: ValidatedSubmission, proposal: Proposal, outcome: str, differs: Sequence[str] = ()
    ) -> IntakeResult:
        """Stage `proposal` with one more sighting, and the event that records it. A failure is checked again."""
        if proposal.preflight and proposal.has_failed_preflight:
            proposal = replace(proposal, is_preflight_requested=True)
        if outcome != "new":  # a new proposal is created with its first sighting, because `replace` is slow
            proposal = replace(proposal, sightings=proposal.sightings + 1)
        self.ideas.put(proposal)
        self.ideas.sightings[proposal.id] += 1
        event = EventType.SUPPRESSED if outcome == "suppressed" else EventType.SEEN
        self.ideas.events.append(Event(proposal.id, self._now, event, {"fingerprint": entry.fingerprint}))
        return IntakeResult(proposal, entry.fingerprint, outcome, differs=differs)

    def _list_differing_fields(self, entry: ValidatedSubmission, proposal: Proposal) -> list[str]:
        """Return the names of the fields that `entry` supplies with a value that differs from the proposal's."""
        stored, supplied = proposal.latest_content, entry.get_supplied_fields()
        if "payload" in supplied:
            supplied["payload"] = reapply_repair(proposal, entry.content).payload
        if supplied.get("needs"):
            resolved = DependencyResolver(self.ideas).pin_needs_to_ids(
                replace(proposal, content=entry.content, has_scoped_keys=entry.token_source is not None)
            )
            supplied["needs"] = (resolved or entry.content).needs
        if not entry.can_access(proposal):
            stored = replace(stored, state=None)  # otherwise the reply would confirm a guessed `state`
        return [
            name
            for name in Content.__slots__
            if name in supplied and not _is_field_equivalent(name, supplied[name], getattr(stored, name))
        ]

    def _find_duplicate_request(self, entry: ValidatedSubmission) -> Proposal | None:
        """Return the refused request that suppresses `entry`, or else the open request that it joins, or None."""
        content = entry.content
        duplicates = self._tx.proposals.list_duplicate_requests(content)
        existing = find_active_refusal(duplicates, self._now)
        if existing is None and entry.request_id is None:
            existing = self._find_joinable(entry, [duplicate for duplicate in duplicates if duplicate.is_open])
            if proposal_id := self._new_request_id_by_identity.get((content.source.casefold(), entry.fingerprint)):
                return self.ideas.get(existing.id if existing else proposal_id)
        return existing and self.ideas.get(existing.id)

    def _find_joinable(self, entry: ValidatedSubmission, open_requests: Sequence[Proposal]) -> Proposal | None:
        """Return the request on which no other live caller waits, preferring an approved one."""
        attended_ids = find_attended_calls(
            self._tx, (request.id for request in open_requests), entry.caller_id, self._now
        )
        if entry.caller_id:  # a running call already has a caller; only a non-waiting retry may join it
            attended_ids |= {request.id for request in open_requests if request.status is Status.RUNNING}
        joinable = (request for request in open_requests if request.id not in attended_ids)
        return min(joinable, key=lambda request: request.status is not Status.APPROVED, default=None)

    def _find_referenced_proposals(self, entry: ValidatedSubmission) -> dict[str, Proposal]:
        """Return the proposals that the entry's `what`, `key` and `same_as` refer to, by field name."""
        referenced = {"what": self.ideas.find_by_name(entry.wording_name)}
        if key := entry.submission.key:
            referenced["key"] = self.ideas.find_by_key(key, entry.token_source)
        if same_as := entry.submission.same_as:
            if self.ideas.get(same_as) is None:
                raise InputError(
                    f"{entry.location}: field 'same_as': no proposal has the id '{sanitize_line(same_as, 60)}'"
                )
            referenced["same_as"] = target = self.ideas.get_current_proposal(same_as)
            if not target.policy.is_idea:
                raise InputError(
                    f"{entry.location}: field 'same_as': {target.id} is a {target.content.kind}, not an idea"
                )
        return {field: proposal for field, proposal in referenced.items() if proposal}

    def _select_single_proposal(self, entry: ValidatedSubmission, referenced: dict[str, Proposal]) -> Proposal | None:
        """Return the first of `referenced`, or None. Raise `InputError` if they belong to different ideas."""
        if len({proposal.idea_id for proposal in referenced.values()}) > 1:
            references = ", ".join(f"field '{field}' at {proposal.id}" for field, proposal in referenced.items())
            raise InputError(f"{entry.location}: refers to two ideas ({references}). Only the owner can merge ideas.")
        return next(iter(referenced.values()), None)


def preserve_rule_steps(unfiled: Content, changed: Content) -> Content:
    """Return `changed` plus the human steps that gate rules added to `unfiled`.

    Before filing, an agent may replace its own gates, but not those steps.
    """
    rule_steps = get_rule_added_steps(unfiled)
    return changed.merge_gates(replace(changed, human_steps=rule_steps)) if rule_steps else changed


def find_active_refusal(duplicates: Sequence[Proposal], now: float) -> Proposal | None:
    """Return the refused request that is still in force: indefinitely on a thread, or for a day without one."""
    return next(
        (
            duplicate
            for duplicate in duplicates
            if duplicate.suppresses_resubmission and (duplicate.content.thread or now - duplicate.changed_at < DAY)
        ),
        None,
    )


def _create_proposal(
    entry: ValidatedSubmission, previous: Proposal | None, now: float, deadline: float | None = None
) -> Proposal:
    """Return a new proposal with one sighting for `entry`, in the idea of `previous` if given."""
    proposal_id = generate_proposal_id()
    return Proposal(
        proposal_id,
        previous.idea_id if previous else proposal_id,
        entry.fingerprint,
        entry.content,
        now,
        now,
        sightings=1,
        promote=entry.submission.promote,
        predecessor_id=(previous.id if previous.filed_at else previous.predecessor_id) if previous else None,
        deadline=deadline,
        has_scoped_keys=entry.token_source is not None,
        is_reserved=entry.content.is_reserved,
    )


def _find_rejected_field(referenced: dict[str, Proposal]) -> str | None:
    """Return the first field name in `referenced` whose proposal is a rejected idea, or None."""
    return next(
        (name for name, other in referenced.items() if other.suppresses_resubmission and other.policy.is_idea), None
    )


def _is_field_equivalent(name: str, supplied: Any, stored: Any) -> bool:
    """Return whether `supplied` adds nothing to the `stored` value of the content field `name`."""
    if name == "what":
        return compute_fingerprint(supplied) == compute_fingerprint(stored)
    if name in ("category", "scope", "source"):
        return normalise_label(supplied) == normalise_label(stored)
    if name in ("human_steps", "needs"):
        return set(supplied) <= set(stored)
    return (
        supplied == stored if name == "expires_in_seconds" else to_canonical_json(supplied) == to_canonical_json(stored)
    )
