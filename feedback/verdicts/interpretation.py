"""Interpret an action for the proposal's kind and status. For example, free text on a question is its answer."""

import re
from collections.abc import Sequence
from dataclasses import replace

from feedback.verdicts.actions import ASSESSMENTS, ActionChannel, ActionType, UserAction
from feedback.verdicts.codes import mask_codes
from feedback.verdicts.comments import QUESTION_MARK, is_postponement, is_thanks
from feedback.verdicts.evaluation_state import Evaluation
from feedback.verdicts.phrases import Phrase, contains_phrase, match_phrase, strip_phrases
from proposals.model.enums import CauseCode, ReplyCode, Verdict
from proposals.model.fingerprint import normalise_text
from proposals.model.proposal import REJECTED_STATUSES, UNDECIDED_STATUSES, WAITING_STATUSES, Proposal, Status

_SENTENCE = re.compile(r"[\w-]+ \w")  # "Reject duplicates, keep the rest" is an answer
_CHOICE = re.compile(r"(?P<named>option:? ?|number |#)?\(?(?P<choice>.+?)\)?(?:,? (?:please|pls|thanks))?")


def interpret_action(action: UserAction, evaluation: Evaluation) -> UserAction:
    """Return `action` adjusted for the proposal's kind and status, which determine the valid verdicts."""
    proposal, rules, action_type = evaluation.proposal, evaluation.context.rules, action.action_type
    is_question = proposal.policy.takes_answer
    if is_question and (
        proposal.status in UNDECIDED_STATUSES or proposal.execution.is_pending or proposal.execution.failure
    ):
        if rules.is_owner(action.actor):
            action = _interpret_as_answer(
                action if rules.needs_code(proposal.content) else replace(action, code=None), evaluation
            )
    elif (
        action_type is Verdict.REVERT
        and proposal.status in REJECTED_STATUSES
        and action.body.lower().startswith("undo")
    ):
        action = replace(action, action_type=Verdict.REOPEN, text="")  # nothing was applied, so it means the rejection
    elif (
        action_type is Verdict.ANSWER
        or (action.is_inexact and not _accepts_inexact_verdict(action, proposal))
        or (action_type is ActionType.SKIP and not evaluation.context.has_open_steps)
        or (action_type is ActionType.HUMAN and is_question)
        or (action.is_blocked_only and not proposal.execution.failure)
        or (action_type in ASSESSMENTS and not proposal.was_applied)
    ):
        action = action.to_note()
    if action.action_type in ASSESSMENTS and is_question:
        action = action.to_note()
    is_rejection = action.action_type is Verdict.REJECT
    if (
        action.action_type is Verdict.DEFER
        and proposal.policy.blocks_agent
        and action.days
        and match_phrase(action.body, Phrase.REJECT)
    ):
        # The agent cannot wait for the end of a temporary rejection.
        action = replace(action, action_type=Verdict.REJECT, text=action.body)
    is_deferral = (action.action_type is Verdict.DEFER and (action.text or action.days or action.is_inexact)) or (
        is_rejection and is_postponement(action.text)
    )
    if is_deferral and proposal.policy.has_caller and proposal.is_open:
        action = replace(action, action_type=Verdict.DEFER, text=action.body)  # the caller gets the whole comment
    if action.action_type is Verdict.DEEPEN and proposal.is_reserved:
        # No handler revises this content. A rejection passes the owner's text to the model, which can submit a new
        # request.
        action = replace(action, action_type=Verdict.REJECT)
    # An answer is forwarded verbatim, without its own code. Any other code in it is invalidated because it was
    # disclosed.
    is_masked = rules.codes_enabled and action.action_type is not Verdict.ANSWER
    return replace(action, text=mask_codes(action.text)) if is_masked else action


def _accepts_inexact_verdict(action: UserAction, proposal: Proposal) -> bool:
    """Return whether the inexact verdict in `action` is meaningful in the proposal's status. Otherwise it is a note."""
    if proposal.execution.is_reverting and action.action_type is not Verdict.HURT:
        return proposal.status is Status.BLOCKED and action.action_type is Verdict.REJECT and not action.text
    if proposal.status is Status.DEEPENING and action.text:
        return False  # "No, use a flag" is guidance
    match action.action_type:
        case Verdict.DEFER:  # after a rejection or a deferral, "not now" is its reason
            is_decidable = proposal.is_open and not proposal.execution.is_claimed
            return is_decidable and (proposal.status is not Status.DEFERRED or action.days is not None)
        case Verdict.REOPEN:
            return proposal.status not in WAITING_STATUSES and (
                proposal.is_manually_applied or not proposal.was_applied
            )
    return True


def _interpret_as_answer(action: UserAction, evaluation: Evaluation) -> UserAction:
    """Convert a comment action to an answer, unless it is a verdict, a counter-question or thanks.

    Free text after an unclaimed answer is a note on it, and only the `answer:` prefix replaces that answer. The same
    applies after its withdrawal, until the owner has been notified.
    """
    proposal, sync_state = evaluation.proposal, evaluation.sync_state
    options, action_type = proposal.content.options, action.action_type
    follows_answer = proposal.execution.has_pending_answer or (
        proposal.review_cause is not None
        and proposal.review_cause.code is CauseCode.OBJECTION
        and sync_state.is_review_request_pending(proposal)
    )
    if action.channel is not ActionChannel.COMMENT or action_type is ActionType.ASIDE or not action.body:
        return action
    text = _strip_code(action.text if action_type is Verdict.ANSWER else action.verbatim, action.code)
    option_text = text if action_type is Verdict.ANSWER else _strip_code(action.body, action.code)
    # Options take precedence over verdict keywords, because "Reject" can be one of the options.
    if (chosen_option := _match_option(option_text, options, sync_state.option_labels)) or (
        action_type is Verdict.ANSWER and text
    ):
        return replace(action, action_type=Verdict.ANSWER, text=chosen_option or text)
    if _is_verdict(action, proposal):
        return action
    if _is_counter_question_or_delay(option_text):
        return action.to_note()
    if follows_answer and not options:
        return action if is_thanks(option_text) else action.to_note()
    if action_type is ActionType.AGREE and proposal.status is Status.ANSWERED and not match_phrase(text, Phrase.YES):
        # It is unclear whether this is a new answer.
        return action if is_thanks(option_text) else replace(action, action_type=ActionType.NOTE)
    return replace(
        action,
        action_type=Verdict.ANSWER,
        text=text,
        authorization_error=action.authorization_error or (ReplyCode.NOT_AN_OPTION if options else None),
    )


def _is_counter_question_or_delay(text: str) -> bool:
    """Return whether `text` asks a question, asks for time, is an automatic reply, or is only a hesitation."""
    if contains_phrase(text, Phrase.AUTOMATIC_REPLY):
        return True
    words = strip_phrases(text, Phrase.HESITATION).lstrip(" ,.…")
    return bool(not words or QUESTION_MARK.search(text) or match_phrase(words, Phrase.COUNTER_QUESTION, Phrase.DELAY))


def _is_verdict(action: UserAction, proposal: Proposal) -> bool:
    """Return whether the comment is a verdict on the question, and not an answer that starts with a verdict keyword."""
    if action.is_inexact:
        return False  # "No, use staging" and "not yet" are answers
    if action.action_type in (Verdict.REJECT, Verdict.DEEPEN):
        asks_agent = action.action_type is Verdict.DEEPEN and QUESTION_MARK.search(action.body)
        return bool(proposal.content.options or asks_agent or not (action.text and _SENTENCE.match(action.body)))
    return action.action_type in (Verdict.DEFER, Verdict.REOPEN) or (
        action.action_type in (Verdict.DONE, ActionType.RETRY) and proposal.execution.failure is not None
    )


def _strip_code(text: str, code: str | None) -> str:
    """Remove the approval `code` from the start or the end of `text`."""
    if code is None:
        return text
    return re.sub(rf"^{code}\b[:,]?\s*|[\s,]+{code}[.!]?$", "", text, count=1, flags=re.IGNORECASE)


def _match_option(text: str, options: Sequence[str], option_labels: Sequence[str]) -> str | None:
    """Return the one option that `text` identifies, or None if it matches none or several.

    With the options 2, 3 and 5 labelled A, B and C, "2" is unambiguous, but "option 2" could mean 2 or 3.
    """
    if text in options and text not in option_labels:
        return text
    if QUESTION_MARK.search(text) or not (choice_match := _CHOICE.fullmatch(normalised_text := normalise_text(text))):
        return None
    choice = choice_match["choice"]
    matching_options = {
        option
        for position, (label, option) in enumerate(zip(option_labels, options, strict=False), 1)
        if normalise_text(option) in (normalised_text, choice)
        or re.fullmatch(rf"{label.lower()}[.):]? {re.escape(normalise_text(option))}", normalised_text)
        or choice == label.lower()
        or (choice_match["named"] and choice == str(position))
    }
    return matching_options.pop() if len(matching_options) == 1 else None
