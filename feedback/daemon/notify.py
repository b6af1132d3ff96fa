"""Notify the owner through Apprise that an issue needs a verdict, and deliver its approval code."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedback.daemon.context import DaemonContext
from feedback.daemon.issues import IssueState
from feedback.settings import NotifySettings
from feedback.tracker.protocol import DeclinedError
from feedback.verdicts.action_extraction import ExtractedActions
from feedback.verdicts.actions import ActionType, Refusal
from feedback.verdicts.codes import generate_code
from proposals.errors import InputError
from proposals.ledger import Transaction
from proposals.ledger.issues import IssueRole, MessageKind, OutboxMessage
from proposals.masking import mask_text, sanitize_line
from proposals.model.enums import ReplyCode, Verdict
from proposals.model.proposal import WAITING_STATUSES, Proposal, Status

# Chat services interpret these characters as mentions, links or markup.
_MARKUP_SUBSTITUTES = str.maketrans("<>@&[]*`", "‹›＠＆［］＊｀")

_MAX_DISCLOSED_CODES = 100
AUTHORIZING_ACTIONS = (
    Verdict.APPROVE,
    ActionType.RETRY,
    Verdict.DONE,
    ActionType.COMPLETE,
    ActionType.SKIP,
    Verdict.ANSWER,
    Verdict.REVERT,
)


def sanitize_agent_text(agent_text: str, width: int = 300) -> str:
    """Return `agent_text` as one masked line, truncated to `width`, with mentions, links and markup disabled."""
    return sanitize_line(agent_text, width).translate(_MARKUP_SUBSTITUTES).replace("://", "：//")


def validate_urls(settings: NotifySettings) -> None:
    """Raise InputError if Apprise does not support one of `settings.urls`."""
    for number, url in enumerate(settings.urls, 1):
        if not _create_apprise().add(url.get_secret_value()):
            raise InputError(f"notify.urls: entry {number} is not a URL that Apprise supports.")


def _get_target_urls(settings: NotifySettings) -> dict[str, str]:
    """Return the notification URLs, each keyed by a hash that is safe to store."""
    urls = [url.get_secret_value() for url in settings.urls]
    return {hashlib.sha256(url.encode()).hexdigest()[:8]: url for url in urls}


def _send_notification(url: str, title: str, body: str) -> None:
    sender = _create_apprise()
    if not (sender.add(url) and sender.notify(title=mask_text(title), body=mask_text(body), body_format="text")):
        raise DeclinedError(f"The announcement to a {url.partition(':')[0]} address in notify.urls was not delivered.")


def _create_apprise() -> Any:
    try:
        import apprise
    except ImportError:
        raise InputError("notify.urls needs the extra `notify`: pip install 'signoff[notify]'") from None
    logging.getLogger("apprise").disabled = True  # it logs secret URLs and message bodies
    return apprise.Apprise()


def queue_announcement(
    context: DaemonContext, tx: Transaction, state: IssueState, proposal: Proposal, renews_code: bool
) -> None:
    """Queue a notification for each URL that has none pending. `renews_code` also generates a new approval code."""
    now, new_code = (
        context.clock(),
        generate_code() if renews_code and context.rules.needs_code(proposal.content) else None,
    )
    state.sync_state = state.sync_state.record_announcement(now, new_code, proposal.revision)
    queued_targets = {
        message.body["target"]
        for message in tx.outbox.list_pending(state.id)
        if message.kind == MessageKind.ANNOUNCEMENT
    }
    for target in _get_target_urls(context.settings.notify).keys() - queued_targets:
        state.queue_message(tx, MessageKind.ANNOUNCEMENT, {"target": target, "status": proposal.status}, now)


def resend_code(
    context: DaemonContext, tx: Transaction, state: IssueState, proposal: Proposal, refusals: Sequence[Refusal]
) -> None:
    """Send a valid code if an owner's action was refused. A code that is still valid is resent at most hourly."""
    codes, rules = state.sync_state.codes, context.rules
    refused_actions = (
        refusal.action
        for refusal in refusals
        if refusal.action.action_type in AUTHORIZING_ACTIONS or refusal.code is ReplyCode.UNCLEAR
    )
    if not rules.needs_code(proposal.content) or not any(rules.is_owner(action.actor) for action in refused_actions):
        return
    is_code_invalid = codes.current is None or codes.revision != proposal.revision
    if is_code_invalid or codes.can_resend(context.clock()):
        queue_announcement(context, tx, state, proposal, renews_code=is_code_invalid)


def invalidate_disclosed_codes(tx: Transaction, extracted: ExtractedActions) -> ExtractedActions:
    """Record other issues' codes disclosed on this issue, and invalidate its own code if disclosed elsewhere."""
    codes = extracted.sync_state.codes
    for code in sorted(extracted.disclosed_codes - {codes.current})[:_MAX_DISCLOSED_CODES]:
        tx.metadata.set(f"shown_code:{code}", True)
    if codes.current and tx.metadata.get(f"shown_code:{codes.current}"):
        return replace(extracted, sync_state=extracted.sync_state.invalidate_code({codes.current}))
    return extracted


def send_announcement(context: DaemonContext, message: OutboxMessage) -> None:
    """Send a queued notification. Its text is built at send time, so that it contains the current code."""
    if (url := _get_target_urls(context.settings.notify).get(message.body["target"])) is None:
        return  # the URL was removed from the settings
    with context.ledger.read() as tx:
        record = tx.issues.get(message.issue_id)
        assert record.proposal_id is not None
        proposal, step = tx.proposals.get(record.proposal_id), tx.steps.get(record.id)
    if record.identifier is None:
        raise DeclinedError(f"Cannot send the announcement: issue {record.id} has not been created yet.")
    if proposal.status not in (message.body["status"], *WAITING_STATUSES):
        return  # the proposal was decided after the message was queued
    codes = IssueState.from_record(record).sync_state.codes
    lines = [f"{record.identifier}, revision {proposal.revision}, is {proposal.status}.", f"{record.url}"]
    if record.role != IssueRole.PROPOSAL:
        lines[0] = f"{record.identifier} is a step for you to do by hand."
    if codes.current and codes.revision == proposal.revision:  # first, because an SMS is truncated at 160 characters
        keyword = "revert" if proposal.was_applied else "done" if proposal.status is Status.APPROVED else "approve"
        instruction = (
            f"{codes.current} and your answer" if proposal.policy.takes_answer else f"{keyword} {codes.current}"
        )
        lines.insert(0, f"Comment: {instruction}")
    if codes.is_locked(context.clock()):
        lines.append("Too many wrong codes were tried in your name, so none counts for up to a day.")
    # Agent text comes last and on one line, so that it cannot imitate the link or the code.
    lines += ["", f"The agent's words: “{sanitize_agent_text(step.text if step else proposal.content.what)}”"]
    _send_notification(url, f"signoff: {record.identifier} needs your verdict", "\n".join(lines))
