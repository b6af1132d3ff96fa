"""Load and save an issue's ledger row and sync state, and queue its outgoing messages."""

import uuid
from dataclasses import dataclass
from typing import Any, Self

from feedback.verdicts.actions import ActionChannel
from feedback.verdicts.evaluation_state import Evaluation
from feedback.verdicts.sync_state import SyncState
from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.ledger.issues import IssueRecord, IssueRole, MessageKind, OutboxMessage
from proposals.model.enums import EventType


@dataclass(slots=True)
class IssueState:
    """An issue's row and parsed sync state. Save it in the transaction that queues its messages."""

    record: IssueRecord
    sync_state: SyncState

    @classmethod
    def from_record(cls, record: IssueRecord) -> Self:
        return cls(record, SyncState.from_json(record.sync_state))

    @classmethod
    def load(cls, tx: Transaction, issue_id: str) -> Self:
        return cls.from_record(tx.issues.get(issue_id))

    @classmethod
    def create(
        cls,
        tx: Transaction,
        role: IssueRole,
        proposal_id: str | None,
        sync_state: SyncState,
        body: dict[str, Any],
        now: float,
    ) -> Self:
        """Insert an issue row, and queue the message that creates the issue in the tracker."""
        record = IssueRecord(str(uuid.uuid4()), proposal_id, role, sync_state=sync_state.to_json())
        tx.issues.add(record)
        tx.outbox.add(OutboxMessage(record.id, record.id, MessageKind.ISSUE, body, now))
        return cls(record, sync_state)

    @property
    def id(self) -> str:
        return self.record.id

    def save(self, tx: Transaction) -> None:
        """Write the row and the sync state to the ledger."""
        self.record.sync_state = self.sync_state.to_json()
        tx.issues.save(self.record)

    def mark_synced(self, tx: Transaction, next_sync_at: float | None) -> None:
        """Clear the failure state, schedule the next sync at `next_sync_at` (None for never), and save."""
        self.record.sync_at, self.record.failures, self.record.error = next_sync_at, 0, None
        self.save(tx)

    def queue_comment(self, tx: Transaction, body: str, now: float, **extra: object) -> str:
        """Queue a comment, record it as the daemon's own, and return its id."""
        comment_id = self.queue_message(tx, MessageKind.COMMENT, {"body": body, **extra}, now)
        self.sync_state = self.sync_state.record_comments({comment_id: ""})
        return comment_id

    def queue_reaction(self, tx: Transaction, comment_id: str, now: float) -> None:
        self.queue_message(tx, MessageKind.REACTION, {"comment": comment_id}, now)

    def record_actions(
        self, tx: Transaction, evaluation: Evaluation, now: float, replied_id: str | None = None, **refusal_data: object
    ) -> None:
        """Store an event for each refusal in `evaluation`, and queue a reaction to each accepted comment.

        The comment `replied_id` gets no reaction, because a reply acknowledges it.
        """
        for refusal in evaluation.refusals:
            data = {**refusal.action.to_audit_data(), "code": refusal.code, **refusal_data}
            tx.events.add([Event(evaluation.proposal.id, now, EventType.REFUSED, data)])
        for action in (*evaluation.accepted, *evaluation.acknowledged):
            if action.channel is ActionChannel.COMMENT and action.source_id and action.source_id != replied_id:
                self.queue_reaction(tx, action.source_id, now)

    def queue_message(self, tx: Transaction, kind: MessageKind, body: dict[str, Any], now: float) -> str:
        message = OutboxMessage(str(uuid.uuid4()), self.id, kind, body, now)
        tx.outbox.add(message)
        return message.id
