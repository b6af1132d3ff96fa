"""The sync state of one issue: what earlier reads and writes established.

The state is immutable, and only the methods in this module derive the next one. The ledger stores it as JSON, so a
change to its fields requires a migration. Timestamps use the tracker's clock unless marked as local.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from pydantic import ConfigDict, TypeAdapter, with_config

from feedback.rendering.issue_text import IssueMetadata
from feedback.tracker.snapshot import Issue, IssueSnapshot, State
from feedback.verdicts.actions import OBJECTIONS, ActionChannel, ActionType, Refusal, UserAction, VerdictRules
from feedback.verdicts.codes import MAX_GUESSES_PER_DAY, ApprovalCodes
from proposals.model.enums import ReplyCode, Verdict
from proposals.model.proposal import Proposal, Status
from proposals.times import DAY

MAX_NON_OWNER_REPLIES_PER_DAY = 3


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, slots=True)
class SyncState:
    metadata: IssueMetadata = field(default_factory=lambda: IssueMetadata())
    codes: ApprovalCodes = field(default_factory=ApprovalCodes)

    # The issue body and the continuation comments ("parts") as they were displayed to the owner.
    body_checksum: str = ""  # of the baseline
    baseline_at: float = 0
    displayed_at: float = 0  # only approvals after this time are valid
    is_body_write_pending: bool = False  # a write is due, or may have succeeded without a response
    is_body_tampered: bool = False
    was_body_restored: bool = False
    is_body_outdated: bool = False  # the owner added a step that the body does not list yet
    part_ids: tuple[str, ...] = ()  # the comments that show a request or continue the body
    parts_checksum: str | None = ""  # None if one of those comments is missing or edited
    option_labels: tuple[str, ...] = ()  # of a question's options in those comments

    # The header of the issue body. Rewriting it changes `body_checksum`, and no other part of the baseline.
    header_checksum: str = ""  # empty if the body has no header
    header_written_at: float = 0
    # For each header write that may have succeeded without a response: the body's checksum to the header's.
    pending_headers: Mapping[str, str] = field(default_factory=dict)

    # The history entries and comments that have been processed.
    fact_end_times: Mapping[str, float] = field(default_factory=dict)  # "ENTRY_ID FACT" to the entry's end time
    comment_checksums: Mapping[str, str] = field(default_factory=dict)  # by id; "" for a comment not read yet
    relation_id: str | None = None
    last_verdict_at: float = 0
    approval_comment_id: str | None = None
    last_objection_at: float = 0
    last_remarks: Mapping[str, tuple[float, str]] = field(default_factory=dict)  # owner id to (timestamp, text)
    unattributed_since: float | None = None  # local; set while a change has no history entry

    # The verdict labels.
    processed_label_ids: tuple[str, ...] = ()  # on the issue and already processed
    label_absent_at: Mapping[str, float] = field(default_factory=dict)  # the time of the last read without the label
    active_label_id: str | None = None  # the active verdict's label
    active_label_entry_id: str | None = None  # the history entry that added it
    is_label_restore_pending: bool = False  # its removal was refused, and the daemon has not added it again yet

    # The issue's container, workflow state and archive status.
    container_id: str = ""
    state_id: str = ""
    state_type: str = ""
    pending_state_ids: tuple[str, ...] = ()  # written, possibly without a response
    unconfirmed_state_ids: tuple[str, ...] = ()  # written, and not yet seen in the history
    is_archived: bool = False
    archives_early: bool = False  # to stay within the tracker's issue limit
    unarchived_at: float = 0  # local; when a user unarchived it, which delays archiving by another week

    # The notifications posted on the issue. Timestamps are local.
    quiet_until: float = 0
    review_request_count: int = 0
    last_hint_key: str = ""  # identifies the situation that the last hint explained
    last_notice_at: float = 0  # the time of the last status change whose notice was posted
    checked_claim_count: int = 0  # the claims already checked for a claim marker
    marked_comment_ids: tuple[str, ...] = ()  # the daemon's comments that have a marker reaction
    checked_owner_ids: str = ""  # space-separated; the active owners when the assignee was last checked
    non_owner_reply_times: tuple[float, ...] = ()

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = _get_type_adapter().dump_python(self, mode="json")
        return stored

    @staticmethod
    def from_json(stored: dict[str, Any]) -> SyncState:
        return _get_type_adapter().validate_python(stored)

    def is_review_request_pending(self, proposal: Proposal) -> bool:
        """Return whether `proposal` has a review request that has not been posted yet."""
        return proposal.review_cause is not None and proposal.review_request_count > self.review_request_count

    def can_reply_to_non_owner(self, now: float) -> bool:
        return sum(now - replied_at < DAY for replied_at in self.non_owner_reply_times) < MAX_NON_OWNER_REPLIES_PER_DAY

    # Reads of the issue.

    def record_read(
        self, snapshot: IssueSnapshot, unattributed: Sequence[UserAction], rules: VerdictRules, now: float
    ) -> Self:
        """Record the labels, state and archive status in `snapshot`, except the changes in `unattributed`."""
        issue, waiting_since = snapshot.issue, now if self.unattributed_since is None else self.unattributed_since
        label_ids = (issue.labels & rules.labels.keys()) - {action.label_id for action in unattributed}
        updated = replace(
            self._record_labels(issue, rules, sorted(label_ids)),
            is_archived=issue.archived,
            unattributed_since=waiting_since if unattributed else None,
        )
        if self.active_label_id not in issue.labels and (
            issue.container_id != self.container_id or not rules.are_labels_trusted
        ):
            updated = updated.clear_active_label()
        if not any(action.channel is ActionChannel.STATE for action in unattributed):
            relation_id = snapshot.duplicate.relation_id if snapshot.duplicate else None
            updated = replace(updated.record_state(issue.container_id, issue.state), relation_id=relation_id)
        was_unarchived = self.is_archived and not issue.archived
        return replace(updated, unarchived_at=now, archives_early=False) if was_unarchived else updated

    def confirm_pending_header(self, issue: Issue) -> Self:
        """Record a header write whose response was lost, if `issue` has exactly the body that was sent."""
        header_checksum = self.pending_headers.get(issue.checksum)
        return self if header_checksum is None else self.record_header(issue, header_checksum)

    def record_body(self, checksum: str, was_edited: bool) -> Self:
        """Compare the `checksum` of the issue body with the baseline. `was_edited`: the history shows an edit."""
        differs = checksum != self.body_checksum
        return replace(
            self,
            is_body_write_pending=self.is_body_write_pending and differs,
            is_body_tampered=self.is_body_tampered or was_edited or (differs and not self.is_body_write_pending),
        )

    def record_history(self, fact_end_times: Mapping[str, float], unconfirmed_state_ids: Sequence[str]) -> Self:
        """Mark history facts as processed, and keep the state writes that the history has not confirmed."""
        return replace(
            self,
            fact_end_times={**self.fact_end_times, **fact_end_times},
            unconfirmed_state_ids=tuple(unconfirmed_state_ids),
        )

    def record_comments(self, checksums: Mapping[str, str]) -> Self:
        """Mark comments as processed. The daemon's own comments are recorded before they are sent."""
        return replace(self, comment_checksums={**self.comment_checksums, **checksums})

    def record_state(self, container_id: str, state: State) -> Self:
        """Record the observed container and workflow state, and clear the pending state writes."""
        return replace(self, container_id=container_id, state_id=state.id, state_type=state.type, pending_state_ids=())

    def _record_labels(self, issue: Issue, rules: VerdictRules, processed_label_ids: Sequence[str]) -> Self:
        absent_at = dict.fromkeys(rules.labels.keys() - issue.labels, issue.updated_at)
        return replace(
            self,
            label_absent_at={**self.label_absent_at, **absent_at},
            is_label_restore_pending=self.is_label_restore_pending and self.active_label_id not in issue.labels,
            processed_label_ids=tuple(processed_label_ids),
        )

    # User actions.

    def record_verdict(self, action: UserAction, changed: Proposal | None) -> Self:
        """Record an accepted verdict or new human step. `changed` is the resulting proposal, or None if unchanged."""
        if action.action_type is ActionType.HUMAN:
            return replace(self, is_body_outdated=self.is_body_outdated or changed is not None)
        updated = replace(self._discard_remark(action), last_verdict_at=max(self.last_verdict_at, action.timestamp))
        if changed and changed.execution.is_pending:
            updated = updated.set_approval_comment(
                action.source_id if action.channel is ActionChannel.COMMENT else None
            )
        if action.channel is ActionChannel.LABEL and action.action_type is not Verdict.REOPEN:
            return replace(
                updated,
                active_label_id=action.label_id,
                active_label_entry_id=action.source_id,
                is_label_restore_pending=False,
            )
        replaces_label = action.channel is ActionChannel.LABEL or (changed and changed.status is not Status.APPLIED)
        return updated.clear_active_label() if replaces_label else updated

    def record_refusal(self, refusal: Refusal, now: float) -> Self:
        """Record a refused action: count a wrong code as a guess, and schedule the restore of a removed label."""
        action, guess_times = refusal.action, (*self.codes.wrong_guesses, now)[-MAX_GUESSES_PER_DAY:]
        is_label_removal = action.action_type is Verdict.REOPEN and action.channel is ActionChannel.LABEL
        return replace(
            self._discard_remark(action) if refusal.may_be_owner else self,
            is_label_restore_pending=self.is_label_restore_pending or is_label_removal,
            codes=replace(self.codes, wrong_guesses=guess_times)
            if refusal.code is ReplyCode.CODE_WRONG
            else self.codes,
        )

    def record_remark(self, action: UserAction, reason_text: str) -> Self:
        """Record an owner's remark. `reason_text` becomes the reason for their next verdict, if that has none."""
        if action.action_type is ActionType.AGREE:
            return self
        updated = self.record_objections([action] if action.action_type in OBJECTIONS else [])
        remark = {action.actor.id or "": (action.timestamp, reason_text)}
        return replace(updated, last_remarks={**self.last_remarks, **remark})

    def record_objections(self, actions: Sequence[UserAction]) -> Self:
        return replace(self, last_objection_at=max([self.last_objection_at, *(action.timestamp for action in actions)]))

    def _discard_remark(self, action: UserAction) -> Self:
        remarks = {owner: remark for owner, remark in self.last_remarks.items() if owner != (action.actor.id or "")}
        return replace(self, last_remarks=remarks)

    def set_approval_comment(self, comment_id: str | None) -> Self:
        return replace(self, approval_comment_id=comment_id)

    def clear_active_label(self) -> Self:
        return replace(self, active_label_id=None)

    def invalidate_code(self, disclosed_codes: Collection[str | None]) -> Self:
        """Invalidate the current approval code if it is one of `disclosed_codes`."""
        return replace(self, codes=replace(self.codes, current=None)) if self.codes.current in disclosed_codes else self

    # Writes to the issue.

    def record_state_write(self, state_id: str, awaits_confirmation: bool) -> Self:
        """Record a state write in advance, so that it is attributed to the daemon after a crash or a lost response."""
        unconfirmed_ids = (*self.unconfirmed_state_ids, state_id) if awaits_confirmation else self.unconfirmed_state_ids
        return replace(
            self, pending_state_ids=(*self.pending_state_ids, state_id), unconfirmed_state_ids=unconfirmed_ids
        )

    def record_write_response(
        self, issue: Issue, rules: VerdictRules, added_label_ids: Collection[str] = (), is_archived: bool = False
    ) -> Self:
        """Record the labels of `issue`, the response to a write that added `added_label_ids`."""
        label_ids = [*(label for label in self.processed_label_ids if label in issue.labels), *sorted(added_label_ids)]
        return replace(self._record_labels(issue, rules, label_ids), is_archived=is_archived)

    def expect_header(self, body_checksum: str, header_checksum: str) -> Self:
        """Record a header write in advance. Until it is confirmed, both the baseline and the new body are intact."""
        return replace(self, pending_headers={**self.pending_headers, body_checksum: header_checksum})

    def record_header(self, issue: Issue, header_checksum: str) -> Self:
        """Record that `issue` shows the daemon's new header above unchanged content.

        `displayed_at` is kept, so an earlier approval stays valid. `baseline_at` is kept, so the history still reveals
        an edit that this write overwrote.
        """
        return replace(
            self,
            body_checksum=issue.checksum,
            header_checksum=header_checksum,
            header_written_at=issue.updated_at,
            pending_headers={},
        )

    def reset_baseline(self, issue: Issue, header_checksum: str) -> Self:
        """Use `issue`, the response to the daemon's write of the issue body, as the new baseline."""
        return replace(
            self.record_header(issue, header_checksum).expect_checksum(issue.checksum, since=issue.updated_at),
            was_body_restored=self.was_body_restored or self.is_body_tampered,
            is_body_write_pending=False,
            is_body_tampered=False,
            is_body_outdated=False,
        )

    def expect_checksum(self, checksum: str, since: float | None = None) -> Self:
        """Schedule a rewrite of the issue body, unless the next read matches `checksum`."""
        updated = replace(self, body_checksum=checksum, is_body_write_pending=True)
        return updated if since is None else replace(updated, baseline_at=since, displayed_at=since)

    def schedule_body_write(self) -> Self:
        return replace(self, is_body_write_pending=True)

    def keep_recovered_body(self) -> Self:
        """Clear the `recovered` flag and cancel the body write, because the body has more content than the ledger."""
        metadata = self.metadata.copy()
        return (
            replace(self, metadata=metadata, is_body_write_pending=False) if metadata.pop("recovered", None) else self
        )

    def record_parts(self, part_ids: Sequence[str], checksum: str | None, option_labels: Sequence[str]) -> Self:
        return replace(self, part_ids=tuple(part_ids), parts_checksum=checksum, option_labels=tuple(option_labels))

    def invalidate_parts(self) -> Self:
        return replace(self, parts_checksum=None)

    def merge_metadata(self, metadata: IssueMetadata) -> Self:
        return replace(self, metadata=self.metadata | metadata)

    def schedule_early_archiving(self) -> Self:
        return replace(self, archives_early=True)

    # Notifications.

    def start_quiet_period(self, quiet_until: float) -> Self:
        return replace(self, quiet_until=quiet_until)

    def record_review_request(self, proposal: Proposal, issue: Issue) -> Self:
        """Record a queued review request. If `proposal` is blocked, this invalidates every earlier approval."""
        displayed_at = issue.updated_at if proposal.status is Status.BLOCKED else self.displayed_at
        return replace(self, review_request_count=proposal.review_request_count, displayed_at=displayed_at)

    def record_announcement(self, now: float, new_code: str | None, revision: int) -> Self:
        """Record a queued announcement and, if given, the `new_code` that it sends for `revision`."""
        codes = replace(self.codes, current=new_code, revision=revision) if new_code else self.codes
        return replace(self, codes=replace(codes, announced_at=now))

    def record_hint(self, hint_key: str) -> Self:
        return replace(self, last_hint_key=hint_key)

    def record_non_owner_reply(self, now: float) -> Self:
        recent_times = (replied_at for replied_at in self.non_owner_reply_times if now - replied_at < DAY)
        return replace(self, non_owner_reply_times=(*recent_times, now))

    def record_notice(self, changed_at: float) -> Self:
        return replace(self, last_notice_at=changed_at)

    def record_checked_claims(self, claim_count: int) -> Self:
        return replace(self, checked_claim_count=claim_count)

    def record_markers(self, comment_ids: Sequence[str]) -> Self:
        return replace(self, marked_comment_ids=(*self.marked_comment_ids, *comment_ids))

    def record_checked_owners(self, owner_ids: Sequence[str]) -> Self:
        return replace(self, checked_owner_ids=" ".join(owner_ids))


@cache
def _get_type_adapter() -> TypeAdapter[SyncState]:
    return TypeAdapter(SyncState)
