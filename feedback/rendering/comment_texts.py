"""The texts of the comments that signoff posts. None starts with a verdict keyword."""

from collections.abc import Sequence

from feedback.rendering import quoting
from feedback.rendering.diffs import render_code
from feedback.rendering.issue_header import render_reason
from feedback.tracker.protocol import TrackerTraits
from proposals.model.enums import CauseCode, ReplyCode
from proposals.model.proposal import REJECTED_STATUSES, Proposal, Status
from proposals.times import format_iso_date

_COMMENT_HINT = "Please comment with the word instead: `{verdict}`, `reject`, `deepen`, `defer` or `reopen`."
_REOPEN_HINT = "Comment `reopen` to decide again."
_ASSESSMENT_HINT = "Comment `helped`, or `hurt` and why. To have it undone, comment `revert` alone."
_NUMBER_WORDS = {3: "three"}
_REAPPROVE_HINT = "Comment `approve` if you still want it."

# A revert is authorized like an approval, so `{subject}` and `{verdict}` name whichever the proposal accepts.
_APPROVAL_TERMS = {"subject": "That approval", "verdict": "approve"}
_REVERT_TERMS = {"subject": "That", "verdict": "revert"}
_REPLIES = {
    ReplyCode.NON_OWNER: "That did not count: only an owner can decide this, in the ways that the issue lists.",
    ReplyCode.UNPROVEN: "That did not count: {tracker}'s history does not show who did it{early}. " + _COMMENT_HINT,
    ReplyCode.AMBIGUOUS: "That did not count: {tracker}'s history does not show clearly who did it last. "
    + _COMMENT_HINT,
    ReplyCode.CLOSING: "Closing this does not count, since a merged pull request can do that in your name. Please "
    "comment instead: `done` if you did it by hand, or `reject`. signoff closes the issue itself.",
    ReplyCode.CLOSE_IGNORED: "The verdict in your comment stands, so this issue is open again. signoff closes it when "
    "it is finished. Comment `reject` to drop it, or `done` if you approved it and applied it yourself.",
    ReplyCode.JOB_CANCELED: "Your approval stands, but the agent will not run this, since someone may be doing it by "
    "hand. Once it is applied, comment `done` or complete this issue. To have the agent do it, comment `approve`.",
    ReplyCode.LATE_NO: "This is now rejected, so it will not return.",
    ReplyCode.COVERED: f"That did not count: someone else took your label off before it was read. {_COMMENT_HINT}",
    ReplyCode.LABELS_CHANGED: "That did not count: a verdict label was renamed, edited or deleted, so it cannot be "
    f"trusted until it is put back or `signoff setup` is run again. {_COMMENT_HINT}",
    ReplyCode.EDITED_COMMENT: "That did not count: the comment was edited. Please write a new comment.",
    ReplyCode.SYNCED: "That did not count: the thread is synced with another service, so its author cannot be proven. "
    "Please write a new comment in {tracker}, outside that thread.",
    ReplyCode.UNCLEAR: "That is not an approval, so nothing was decided. To approve exactly what the issue shows, "
    "comment `{verdict}` and nothing else. To ask for a change, comment `deepen` and say what to change.",
    ReplyCode.EDITED: "{subject} did not count: the issue was edited, so you may not have seen what would run. "
    "It is being restored. Please read it, and comment `{verdict}` if you still agree.",
    ReplyCode.STALE: "{subject} did not count: it may be older than what the issue now shows (revision "
    "{revision}). Please read it, and comment `{verdict}` if you still agree.",
    ReplyCode.CORRECTED: "That did not count: the agent has revised this since. Please read the new revision, and "
    "decide on that.",
    ReplyCode.TOO_EARLY: "{subject} did not count: the issue changed after it, in the {first}, when {tracker} "
    "keeps no history. Please read the issue, and comment `{verdict}` again.",
    ReplyCode.REPLACED: "That did not count: this idea has been filed again. Please decide on the newer issue.",
    ReplyCode.CODE_NEEDED: "That did not count: this needs the code that was sent to you outside {tracker}. Comment "
    "again with it, such as `{verdict} CODE`, `done CODE`, or the code and then your answer. If this was not you, "
    "something else holds your {tracker} access.",
    ReplyCode.CODE_WRONG: "That did not count: the code is wrong, used up, or for another revision. "
    "Comment again with the newest code that was sent to you.",
    ReplyCode.CODE_LOCKED: "That did not count: too many wrong codes were tried, so none counts for up to a day. "
    "If those were not yours, something else holds your {tracker} access.",
    ReplyCode.NOT_SHOWN: "That did not count: it came before signoff's comments that show what is asked, or one of "
    "them was deleted. Please read the newest, and answer again.",
    ReplyCode.QUESTION: "This is a question, so there is nothing to approve. Please answer it in a comment.",
    ReplyCode.NOT_AN_OPTION: "That is not clearly one of the options, so nothing was sent. Comment with an option's "
    "own words, or its letter or number alone. To send something else, start with `answer:`.",
    ReplyCode.ANSWERED: "Too late: this has been answered, and the answer has gone to the agent.",
    ReplyCode.EXPIRED: "Too late: this request has lapsed, and the agent has been told. It must ask again.",
    ReplyCode.REQUEST: "That did not count: a call or question is no duplicate of anything. Comment `reject` to "
    "refuse it.",
    ReplyCode.CLOSED: f"That did not count: this was rejected. {_REOPEN_HINT}",
    ReplyCode.STEP_TOO_LONG: "That step was not added: you can add 20, each of at most 500 characters.",
    ReplyCode.ORDER: "{subject} did not count: it cannot be shown to be later than another verdict or remark. "
    "Comment `{verdict}` if you still mean it.",
    ReplyCode.ANOTHER_OWNER: f"That did not count: another owner rejected this. {_REOPEN_HINT}",
    ReplyCode.NO_MORE_ROUNDS: "That did not count: this has had all its rounds of revision (`max_deepen`). "
    "You can still approve, reject or defer it.",
    ReplyCode.UNKNOWN_ORIGINAL: "That did not count: no such issue was found. Comment `duplicate` and its identifier.",
    ReplyCode.CIRCULAR: "That did not count: that issue is this idea, its duplicate, or no idea at all. Name another "
    "issue.",
    ReplyCode.NOT_APPROVED: "That did not count: `done` is for approved work that you applied by hand. "
    "Comment `{verdict}` first, or `reject`.",
    ReplyCode.NOT_BLOCKED: "That did not count: `retry` is for blocked work. To approve this, comment `{verdict}`.",
    ReplyCode.MOVED: "Moving this issue decides nothing, so it was moved back. To approve, comment `{verdict}`.",
    ReplyCode.MOVED_CLOSED: f"Moving this issue does not open it again, so it was moved back. {_REOPEN_HINT}",
    ReplyCode.STEP_OPEN: "That did not count: this still waits for a step by hand. Comment `done` or `skip` there, "
    "not here: {steps}.",
    ReplyCode.STEP_REFUSED: "That did not count: only an owner settles a step, and {tracker}'s history may not show "
    "who moved it{early}. An owner can write a new comment: `done`, or `skip` to waive it.",
    ReplyCode.STEP_HINT: "Nothing was decided, and this step is still open. Comment `done` once it is done, or `skip` "
    "if it is not needed. To stop or change the work itself, comment `reject` or `deepen` on the issue that it is "
    "for.",
    ReplyCode.STEP_OBJECTION: "Your comment puts this step in doubt, so it is open again and nothing will run. Comment "
    "`done` to go on. A remark that starts with `note:` stops nothing.",
    ReplyCode.STEP_IDLE: "This step is settled, but nothing runs yet: the issue that it is for waits for your verdict "
    "again.",
    ReplyCode.INEXACT_REJECTION: f"That counts as a rejection, so this will not run or be raised again. {_REOPEN_HINT}",
    ReplyCode.RUNNING: "Too late: the agent has claimed this and is applying it. If that fails, it comes back to you. "
    "If it succeeds, you can then comment `hurt` or `revert`.",
    ReplyCode.APPLIED: f"Too late to stop it: this has been applied. {_ASSESSMENT_HINT}",
    ReplyCode.HURT: "This has been applied, so that counts as `hurt`: the idea will not be raised again, and the "
    "agent sees why. The change is still in place. Comment `revert` to have it undone, or `helped` if you did not "
    "mean it.",
    ReplyCode.REVERT_ASKED: "This counts as `hurt`, and the agent is asked to revert it. Anything more that you write "
    "before it starts stops that, unless it begins with `note:`.",
    ReplyCode.REVERT_WITHDRAWN: "The revert is withdrawn, and the change stays in place. Comment `revert` if you "
    "still want it undone.",
    ReplyCode.REVERTING: "That did not count: this was applied, and you asked for it to be undone. Comment `revert` "
    "to go on with that, `done` if you undid it yourself, or `hurt` or `helped` to leave it in place.",
    ReplyCode.REVERTED: "Nothing was changed: this has been reverted. Comment `helped` if the idea may be raised "
    "again.",
    ReplyCode.IRREVERSIBLE: "That counts as `hurt`, but a call cannot be reverted from here. Please undo it by hand.",
    ReplyCode.BLOCKED: "This is blocked, and already yours to decide: `retry`, `redirect` and guidance, or `abandon`.",
    ReplyCode.LAPSED: f"That did not count: this issue lapsed. {_REOPEN_HINT}",
    ReplyCode.DUPLICATE: f"That did not count: this is marked as a duplicate. {_REOPEN_HINT}",
    ReplyCode.CANCELED: f"Canceling counts as a rejection, so this idea will not be raised again. {_REOPEN_HINT}",
    ReplyCode.APPROVED_REVISION: "You approved revision {revision}, the one now on the issue. If you meant an earlier "
    "one, comment `reopen`{hold}.",
}

# These replace the replies above on a tracker whose issues are only open or closed.
_OPEN_CLOSED_REPLIES = {
    ReplyCode.MOVED: "Closing or reopening this issue decides nothing, so that was undone. To approve, comment "
    "`{verdict}`.",
    ReplyCode.MOVED_CLOSED: f"Reopening this issue does not undo its verdict, so it was closed again. {_REOPEN_HINT}",
    ReplyCode.STEP_REFUSED: "That did not count: only an owner's new comment settles a step. Comment `done`, or `skip` "
    "to waive it.",
}

_REVIEW_REQUESTS = {
    CauseCode.NEW: "the agent proposes a change. Read it, then comment `approve`, or `reject` and why.",
    CauseCode.REPOSTED: "a comment that showed part of this is gone, so it is shown again. Nothing will run until you "
    "decide on it.",
    CauseCode.OBJECTION: "{author} wrote after the approval, so it is withdrawn and nothing will run. "
    f"{_REAPPROVE_HINT} A remark that starts with `note:` stops nothing.",
    CauseCode.COMPLETED: "this was closed before the agent could apply it, so the approval is withdrawn "
    "and nothing will run. What did you mean? If the agent should apply it, comment `approve` and leave the issue "
    "open. If you applied it yourself, comment `done`.",
    CauseCode.AGED: "no worker took up your approval for so long that it is withdrawn, and nothing will run. "
    f"{_REAPPROVE_HINT}",
    CauseCode.EXPOSED: "that did not count, and nothing will run: this repository is public, or someone else can write "
    "to it and so could forge your answer. `signoff status` says which. Mend that, and then answer again.",
    CauseCode.REOPENED: "this is open again, and nothing will run until you decide.",
    CauseCode.WOKE: "you deferred this, and the time is up.",
    CauseCode.REVISED: "revision {revision} is on the issue, and needs a new verdict.",
    CauseCode.EDITED: "the issue was edited, so it has been restored to what would really run. An approval given since "
    "the edit did not count. Please read it again, and comment `approve` if you agree.",
    CauseCode.LABEL_GONE: "the Approved label is gone, so the approval is withdrawn. Please decide again.",
    CauseCode.COMMENT_GONE: "the approving comment was edited or deleted, so the approval is withdrawn. Please decide "
    "again.",
    CauseCode.CONTRADICTED: "something after the approval put it in doubt, so it is withdrawn and nothing will run. "
    f"{_REAPPROVE_HINT}",
    CauseCode.DEEPEN_FAILED: "the agent failed to revise this. The issue is unchanged, and no round was used.",
    CauseCode.DEEPEN_UNCLAIMED: "no agent took up the request for a revision within a day. The issue is unchanged, "
    "and no round was used.",
    CauseCode.PREFLIGHT_PASSED: "the worker reports that this passes its preflight again. Comment `approve`, or "
    "`reject` and why.",
    CauseCode.BLOCKED: "this is stuck, and needs your decision.",
}

_BLOCK_REASONS = {
    CauseCode.STUCK: "the agent says that it cannot go on",
    CauseCode.STEP_CANCELED: "a human step was closed without being done. `retry` asks for it again",
    CauseCode.NEED_FAILED: "something that it needs will not be applied. Reopen that one first, or give this up",
    CauseCode.RESTORED_BACKUP: "the ledger was restored from a backup, so this may already have been applied",
    CauseCode.HANDLER_FAILED: "the handler failed, and may have applied part of the change",
    CauseCode.REVERT_UNCLAIMED: "no worker took up the revert within a day; the agent may have no `revert` handler",
    CauseCode.LEASE_EXPIRED: "the worker went silent, so the change may or may not have been applied",
}

_UNBLOCK = """\
* **Approved** or `retry`: run it again
* **Re-evaluate** or `redirect` and guidance: get a new revision
* **Rejected** or `abandon`: give it up
* `done`: it is applied"""

_UNBLOCK_REVERT = """\
It is the **revert** that is blocked.

* **Approved** or `retry`: try to revert it again
* **Rejected** or `abandon`: leave the change in place
* `done`: you have undone it"""

_UNBLOCK_QUESTION = "Comment `retry` to send your answer again, write another, or comment `reject`."
_ANSWER_AFTER_EDIT = "That answer did not count: the issue was edited. Please read it once restored, and answer again."
_QUESTION_RESTORED = "the issue was edited, so it has been restored. Please read it again, and answer."
_ANSWER_WITHDRAWN = "your answer is withdrawn, and the agent has not had it. Please answer again."

_DEEPEN_HINT = "To ask the agent something now, or have it change this, start with `deepen`."
_VERDICT_KEYWORDS_HELP = """\
* `approve` for yes
* `reject` and why, for no
* `defer 2 weeks`, or a number of days, for later
* `deepen` and your words, to ask the agent now or have it change this
* `duplicate` and the other issue, if you have seen it before"""
_HINTS = {
    Status.AWAITING: "Nothing was decided; your words are a note for the agent. To decide, "
    f"comment:\n\n{_VERDICT_KEYWORDS_HELP}",
    Status.DEFERRED: f"Nothing was decided, and this is still put off. To decide, comment:\n\n{_VERDICT_KEYWORDS_HELP}",
    Status.STALE: "Nothing was decided; your words are a note for the agent. This failed its preflight, so it is out "
    f"of your queue. To decide anyway, comment:\n\n{_VERDICT_KEYWORDS_HELP}",
    Status.BLOCKED: "Nothing was decided, and this is still blocked. Comment `retry`, `abandon`, or `done` if it is "
    f"applied. {_DEEPEN_HINT}",
    Status.DEEPENING: "Nothing was decided. The agent has already taken up this revision, so it gets your note with "
    "its next job. Comment `deepen` to start the revision again with it, or `approve` or `reject` what is shown.",
    Status.RUNNING: _REPLIES[ReplyCode.RUNNING],
    Status.APPLIED: f"Nothing was changed: this has been applied, and is still in place. {_ASSESSMENT_HINT}",
    Status.REVERTED: _REPLIES[ReplyCode.REVERTED],
    Status.ANSWERED: _REPLIES[ReplyCode.ANSWERED],
}
_CALL_ALREADY_RAN = "Too late: the agent has already gone ahead with this call."
_CALL_HINT = f"Nothing was decided, and the agent is still waiting. Comment `approve` or `reject`. {_DEEPEN_HINT}"
_QUESTION_HINT = (
    "Nothing was decided: that does not read as an answer, so the agent is still waiting. Comment your answer, "
    f"or start with `answer:` to send exactly what follows. {_DEEPEN_HINT}"
)

_STALE_NOTICE = "This failed its preflight, so it has left your queue."
_STALE_FOLLOW_UP = (
    "You need not do anything. It returns if a revision or a later check passes, and otherwise lapses in seven days. "
    "Comment `reject` if the idea should not return."
)
_REVISION_UNCHECKED = (
    "That did not count: the agent has revised this since, and the new revision is waiting for its preflight. "
    "You will be asked when it passes."
)
_REVISION_FAILED = (
    "That did not count: the agent has revised this since, and the new revision failed its preflight. "
    "Comment `reopen` to see it anyway, or `deepen` and what to change."
)
_UNDELIVERED = (
    "The agent's handler failed each time that it was told of this outcome, so the agent may not know it. "
    "The outcome stands, and nothing will run. Please check its `suppress` handler."
)
_ANSWER_UNDELIVERED = "the agent failed to take in your answer"

REPAIR_NOTICE = "The worker repaired the diff so that it applies. An earlier approval does not cover the repaired diff."
CLAIM_MARKER_TEXT = "The agent is taking this up."
# Recovery uses this prefix to distinguish an issue that signoff closed as lapsed from a rejection.
LAPSE_NOTICE_PREFIX = "This lapsed"
_LAPSE_REASONS = {
    CauseCode.AUTO_CLOSED: "it was closed for being idle",
    CauseCode.EXPIRED: "it expired",
    CauseCode.STALE: "it failed its preflight, and nothing fixed that within seven days",
    CauseCode.DEFERRED: "you put this attempt off",
    CauseCode.WITHDRAWN: "the agent withdrew it",
    CauseCode.REFUSED: "you rejected the same before",
    CauseCode.RESTORED_BACKUP: "the ledger was restored from a backup that lacks it",
}


def format_reminder(mentions: str, waits_for: str, days: int, other_issues: Sequence[str], budget_full: bool) -> str:
    """Return the reminder for an issue that has waited `days` for `waits_for`, listing up to ten `other_issues`."""
    overflow_text = f" and {len(other_issues) - 10} more" if len(other_issues) > 10 else ""
    other_issues_text = f" Also waiting: {', '.join(other_issues[:10])}{overflow_text}." if other_issues else ""
    budget_text = " Nothing new is filed until you decide on some." if budget_full else ""
    return f"{mentions} this has waited {days} days for {waits_for}.{other_issues_text}{budget_text}"


def format_reassignment(mention: str) -> str:
    """Return the comment that notifies `mention` of a waiting issue after the owners have changed."""
    return f"{mention} the owners have changed, so this now waits for you."


def format_action_reply(code: ReplyCode, traits: TrackerTraits, **details: object) -> str:
    """Return the reply for `code` on any kind of issue, formatted with the tracker's `traits` and `details`."""
    minutes = round(traits.unlogged_seconds / 60)
    unlogged_period = f"first {_NUMBER_WORDS.get(minutes, minutes)} minutes"
    unlogged_clause = f", as happens in an issue's {unlogged_period}" if minutes else ""
    replies = _REPLIES if traits.has_workflow_states else _REPLIES | _OPEN_CLOSED_REPLIES
    return replies[code].format(
        tracker=traits.name, first=unlogged_period, early=unlogged_clause, **_APPROVAL_TERMS | details
    )


def format_proposal_reply(
    code: ReplyCode, traits: TrackerTraits, proposal: Proposal, hold_seconds: float, steps: Sequence[str]
) -> str:
    """Return the reply for `code` on a proposal's issue. `steps` are the identifiers of its open human steps."""
    if code is ReplyCode.HINT:
        return _get_status_hint(proposal)
    if code is ReplyCode.OPTION_TAKEN:
        instructions = "If you meant another, comment with it before the agent takes this up."
        return "\n\n".join(
            ["Your answer is this option:", quoting.format_quote(proposal.execution.answer or ""), instructions]
        )
    if code is ReplyCode.EDITED and proposal.policy.takes_answer:
        return _ANSWER_AFTER_EDIT
    if code is ReplyCode.CORRECTED and proposal.is_revision_withheld:
        return _REVISION_FAILED if proposal.has_failed_preflight else _REVISION_UNCHECKED
    if code is ReplyCode.APPLIED and not proposal.policy.is_reversible:
        return _CALL_ALREADY_RAN
    grace_period = _format_duration(hold_seconds)
    grace_clause = f": it is held for {grace_period} first" if hold_seconds else " before the agent claims it"
    terms = _REVERT_TERMS if proposal.was_applied else _APPROVAL_TERMS
    return format_action_reply(
        code, traits, revision=proposal.revision, hold=grace_clause, steps=", ".join(steps) or "its own issue", **terms
    )


def format_acknowledgement(grace_seconds: float) -> str:
    """Return the comment that confirms an approval whose job cannot start for another `grace_seconds`."""
    if round(grace_seconds) <= 0:
        return "Your approval is recorded, and the agent may start at once. Until it does, `reopen` stops it."
    return f"Your approval is recorded. To stop it, comment `reopen` within {_format_duration(grace_seconds)}."


def _format_duration(seconds: float) -> str:
    """Return `seconds` as text. Minutes are rounded down, so that a grace period is never overstated."""
    count, unit = (round(seconds) // 60, "minute") if seconds >= 120 else (round(seconds), "second")
    return f"{count} {unit}{'s' * (count != 1)}"


def _get_status_hint(proposal: Proposal) -> str:
    """Return the reply to a comment that contains no verdict. It lists the actions that the status allows."""
    status = proposal.status
    if proposal.execution.is_reverting:
        return _REPLIES[ReplyCode.REVERTING]
    if proposal.is_manually_applied and proposal.policy.is_reversible:
        return f"Nothing was changed: this counts as applied by hand. {_REOPEN_HINT}"
    if status is Status.APPLIED and not proposal.policy.is_reversible:
        return _CALL_ALREADY_RAN
    if status is Status.LAPSED and proposal.policy.blocks_agent:
        return _REPLIES[ReplyCode.EXPIRED]
    if status in REJECTED_STATUSES | {Status.LAPSED, Status.DUPLICATE}:
        return f"Nothing was changed: this is closed ({status}). {_REOPEN_HINT}"
    if status in (Status.AWAITING, Status.DEFERRED) and proposal.policy.blocks_agent:
        return _QUESTION_HINT if proposal.policy.takes_answer else _CALL_HINT
    return _HINTS.get(status, _HINTS[Status.AWAITING])


def format_pending_steps(steps: Sequence[str]) -> str:
    """Return the comment that lists the human `steps` that must be completed before the job runs."""
    steps_phrase = (
        "this step, which gets an issue of its own" if len(steps) == 1 else "these steps, each in its own issue"
    )
    summary = f"Nothing runs yet: it now waits for you to do {steps_phrase}."
    stop_hint = "Your approval is recorded. Until then, `reopen` stops it."
    return "\n\n".join([summary, *map(quoting.format_quote, steps), stop_hint])


def _format_output(output: str) -> str:
    """Return a handler's `output` as masked code that is readable on a phone."""
    return "\n\n".join(render_code(quoting.sanitize_output(output)))


def format_notice(proposal: Proposal) -> str:
    """Return the comment for `proposal.notice`, which explains what the issue's state alone does not."""
    assert proposal.notice is not None
    code, detail, policy = proposal.notice.code, proposal.notice.detail, proposal.policy
    if proposal.deferred_until is not None:
        date = format_iso_date(proposal.deferred_until)
        return f"This is deferred, and you will be asked again on {date}. Comment `reopen` to decide sooner."
    if code is CauseCode.PREFLIGHT_FAILED:
        reason_blocks = render_reason(detail)
        summary = f"{_STALE_NOTICE} The worker reports:" if reason_blocks else _STALE_NOTICE
        return "\n\n".join([summary, *reason_blocks, _STALE_FOLLOW_UP])
    result_blocks = [f"The agent reports:\n\n{_format_output(detail)}"] if detail else []
    if code is CauseCode.UNDELIVERED:
        return "\n\n".join([_UNDELIVERED, *result_blocks])
    if proposal.status is Status.REVERTED:
        return "\n\n".join(
            [
                f"This has been reverted.{' The idea will not be raised again.' * proposal.suppresses_resubmission}",
                *result_blocks,
            ]
        )
    if code is CauseCode.RESULT:
        assessment_prompt = "Once you know, comment `helped`, `hurt` and why, or `revert` to have it undone."
        return "\n\n".join(
            [" ".join(["This has been applied.", *result_blocks]), assessment_prompt]
            if policy.is_reversible
            else [" ".join(["The call ran.", *result_blocks])]
        )
    if code is CauseCode.BY_HAND:
        undo_hint = " If that is wrong, comment `reopen`." if policy.is_reversible else ""
        return f"This counts as applied by hand, so the agent will not run it.{undo_hint}"
    follow_up = (
        "The agent has been told."
        if policy.blocks_agent
        else f"The idea may return; `reject` prevents that. {_REOPEN_HINT}"
    )
    if code is CauseCode.DEFERRED:
        follow_up = "The agent has been told, and may ask again. Comment `reject` if it must not."
    if code is CauseCode.WITHDRAWN:
        reason_text = f" Its reason:\n\n{quoting.format_quote(detail)}" if detail else ""
        follow_up = f"That is no rejection; comment `reject` if it should not return.{reason_text}"
    if code is CauseCode.REFUSED and policy.is_idea:
        follow_up = "It will not be raised again."
    if code is CauseCode.RESTORED_BACKUP:
        follow_up = "It cannot be applied. If the agent raises it again, it gets a new issue; `reject` prevents that."
    reason = _LAPSE_REASONS.get(code, "it was closed with no verdict")
    return f"{LAPSE_NOTICE_PREFIX}: {reason}, so nothing will run. {follow_up}"


def format_review_request(proposal: Proposal, mention: str, request_text: str | None = None) -> str:
    """Return the review request that mentions the owner.

    `request_text` is the first part of a call or question, if this comment must show it.
    """
    cause, block = proposal.review_cause, proposal.execution.failure
    assert cause is not None
    is_question = proposal.policy.takes_answer
    message = _REVIEW_REQUESTS[cause.code].format(
        revision=proposal.revision, author=quoting.escape_inline(cause.detail) or "an owner"
    )
    if request_text and cause.code is CauseCode.NEW:
        message = "the agent is waiting for you."
    elif is_question and cause.code in (CauseCode.OBJECTION, CauseCode.CONTRADICTED, CauseCode.COMMENT_GONE):
        message = _ANSWER_WITHDRAWN
    elif is_question and cause.code is CauseCode.EDITED:
        message = _QUESTION_RESTORED
    elif proposal.execution.is_reverting:
        message = _REVIEW_REQUESTS[CauseCode.BLOCKED]
    if cause.code is CauseCode.OBJECTION and proposal.has_interrupted_approval:
        message += " If you apply it yourself, comment `done` afterwards."
    blocks = [f"{mention} {message}"]
    if request_text:
        blocks.append(request_text)
    elif cause.code is CauseCode.REVISED:
        blocks.append(cause.detail)  # rendered by signoff, with the agent's text already escaped
    if proposal.status is Status.BLOCKED and block:
        is_undelivered = is_question and block.code in (CauseCode.HANDLER_FAILED, CauseCode.LEASE_EXPIRED)
        blocks.append(
            f"Blocked (`{block.code}`): {_ANSWER_UNDELIVERED if is_undelivered else _BLOCK_REASONS[block.code]}."
        )
        if block.detail.strip():
            blocks += ["The details:", _format_output(block.detail)]
        blocks.append(
            _UNBLOCK_REVERT if proposal.execution.is_reverting else _UNBLOCK_QUESTION if is_question else _UNBLOCK
        )
    return "\n\n".join(blocks)
