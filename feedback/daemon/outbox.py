"""Send the messages in the outbox. A message that fails repeatedly does not block the others."""

import logging

from feedback.daemon.context import DaemonContext
from feedback.daemon.filing import create_issue, schedule_request_archiving
from feedback.daemon.markers import is_marker, record_marker_failure, record_marker_sent
from feedback.daemon.notify import send_announcement
from feedback.tracker.protocol import DeclinedError, IssueCapError, TrackerError, UnavailableError, WriteDeferredError
from proposals.ledger.issues import RETRIES_BEFORE_BACKOFF, MessageKind, OutboxMessage
from proposals.ledger.metadata import MetadataKey
from proposals.logs import log_event


def flush_outbox(context: DaemonContext, ignore_backoff: bool) -> None:
    """Send the due messages. `ignore_backoff` is for the first cycle, since a restart often follows a fix."""
    with context.ledger.read() as tx:
        # Send Apprise notifications last, so that a slow mail server does not delay tracker writes.
        messages = sorted(tx.outbox.list_pending(), key=lambda message: message.kind == MessageKind.ANNOUNCEMENT)
        messages.sort(key=lambda message: not is_marker(message))  # a claim is waiting for each marker
        if tx.metadata.get(MetadataKey.ISSUE_CAP):  # proposals take priority over requests for the issue quota
            messages.sort(key=lambda message: bool(message.body.get("request")))
    is_at_issue_limit = False
    for message in messages:
        if (message.due_at > context.clock() and not ignore_backoff) or (
            is_at_issue_limit and message.kind == MessageKind.ISSUE
        ):
            continue
        try:
            _send_message(context, message)
            context.unanswered_write_count = 0
        except WriteDeferredError:
            continue  # not a failure: the message stays due, and the next poll is not delayed
        except (DeclinedError, UnavailableError) as error:
            is_at_issue_limit |= isinstance(error, IssueCapError)
            _record_send_failure(context, message, error)
    context.conflicts.refresh(context.ledger)  # a new issue can be named only now that it has an identifier


def _send_message(context: DaemonContext, message: OutboxMessage) -> None:
    if message.kind == MessageKind.ISSUE:
        create_issue(context, message)
        return
    if message.kind == MessageKind.COMMENT:
        context.tracker.create_comment(message.id, message.issue_id, message.body["body"])
    elif message.kind == MessageKind.ANNOUNCEMENT:
        send_announcement(context, message)
    else:
        context.tracker.add_reaction(message.body["comment"])
    with context.ledger.write() as tx:
        tx.outbox.remove(message.id)
        record_marker_sent(tx, message, context.clock())


def _record_send_failure(context: DaemonContext, message: OutboxMessage, error: TrackerError) -> None:
    """Record `error` and schedule a retry of `message`. Raise `error` if the tracker appears to be down."""
    message.failures, message.error = message.failures + 1, str(error)
    message.due_at = context.record_write_failure(error, message.failures)
    with context.ledger.write() as tx:
        record_marker_failure(tx, message, context.clock())
        tx.outbox.save(message)
        if isinstance(error, IssueCapError):
            tx.metadata.set(MetadataKey.ISSUE_CAP, True)
            schedule_request_archiving(tx, context.clock(), keep_count=0)
        elif message.kind == MessageKind.ISSUE:
            record = tx.issues.get(message.issue_id)
            record.error = message.error
            tx.issues.save(record)
        elif isinstance(error, DeclinedError) and message.kind == MessageKind.COMMENT:
            tx.issues.schedule_sync([message.issue_id])  # the issue may have been archived or deleted
        elif (
            isinstance(error, DeclinedError)
            and message.kind == MessageKind.REACTION
            and message.failures >= RETRIES_BEFORE_BACKOFF
        ):
            tx.outbox.remove(message.id)  # the target comment was deleted
    log_event("send_failed", logging.WARNING, kind=message.kind, failures=message.failures, error=str(error))
    context.raise_if_outage(error)
