"""Parse a comment into an action type and its arguments. Authorization is checked elsewhere.

The first clause of the author's own text is looked up in the phrase table, and the remainder is its reason. Commands
that stop work also match inexact phrases. Commands that start work restrict what may precede and follow them. Any other
comment is a note.
"""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from feedback.verdicts.actions import ActionType
from feedback.verdicts.codes import CODE_PATTERN
from feedback.verdicts.own_text import extract_own_text
from feedback.verdicts.phrases import Phrase, compile_phrase, contains_phrase, match_phrase, strip_phrases
from proposals.model.enums import Verdict

MAX_DEFER_DAYS = 3650

_STARTING_COMMANDS: dict[Phrase, Verdict | ActionType] = {
    Phrase.APPROVE: Verdict.APPROVE,
    Phrase.RETRY: ActionType.RETRY,
    Phrase.REVERT: Verdict.REVERT,
    Phrase.DONE: Verdict.DONE,
    Phrase.SKIP: ActionType.SKIP,
}
_KEYWORDS = {
    Phrase.REJECT: Verdict.REJECT,
    Phrase.ABANDON: Verdict.REJECT,
    Phrase.DEEPEN: Verdict.DEEPEN,
    Phrase.REDIRECT: Verdict.DEEPEN,
    Phrase.DEFER: Verdict.DEFER,
    Phrase.REOPEN: Verdict.REOPEN,
    Phrase.DUPLICATE: Verdict.DUPLICATE,
}
_INEXACT_COMMANDS = {
    Phrase.NO: Verdict.REJECT,
    Phrase.NO_WITH_REASON: Verdict.REJECT,
    Phrase.NOT_NOW: Verdict.DEFER,
    Phrase.UNDO_VERDICT: Verdict.REOPEN,
}
_PREFIXES: dict[str, Verdict | ActionType] = {
    "human": ActionType.HUMAN,
    "note": ActionType.ASIDE,
    "answer": Verdict.ANSWER,
}
_PLEASANTRIES = (Phrase.THANKS, Phrase.AGREEMENT, Phrase.YES, Phrase.OK)
_MAX_LEADING_PHRASES = 4
_SEPARATORS = " \t\n,.!–—-。！"

_EMOJI = (
    r"[👍👌✅✔☑🚀🎉🎊🥳🙏🙌👏💯🔥✨⭐🌟💪🤝🫡🚢🟢🆗❤♥🧡💛💚💙💜💖🫶😀😃😄😁😊🙂☺😍🥰🤩😎🤗🤘🤙]"
    r"[\ufe0f\U0001f3fb-\U0001f3ff]{0,2}|:-?\)"
    r"|:(?:\+1|thumbs_?up|ok_hand|ok|white_check_mark|heavy_check_mark|ballot_box_with_check|rocket|tada"
    r"|confetti_ball|partying_face|pray|raised_hands|clap|100|fire|sparkles|star2?|muscle|handshake|ship"
    r"|shipit|saluting_face|(?:green_|blue_|purple_|yellow_)?heart|heart_eyes|smiley?|grin(?:ning)?|blush"
    r"|slightly_smiling_face|sunglasses|skin-tone-[2-6]):"
)
_EMOJI_PATTERN = re.compile(_EMOJI)
_CLAUSE_END = re.compile(rf"[ \t]*+(?:(?:[.,:;!…]++|-{{1,2}})(?:\s|$)|,(?=[^\W\d])|[–—\n👎❌🚫]|$|(?=\()|{_EMOJI})")
_CLAUSE_SEPARATOR = re.compile(r"[.,:;!]\s|\s-|[–—\n]")
_SENTENCE_END = re.compile(r"(?<!\.)[.:;!](?:\s|$)|\s-|[–—\n]")
_ELLIPSIS = re.compile(r"[.。]\s*+[.。]|…")
QUESTION_MARK = re.compile(r"\?(?!\w)|[？؟❓❔⁉]")

# The arguments of commands.
_PREFIXED = re.compile(r"/?(human|note|answer) ?:\s*+(.+)", re.IGNORECASE | re.DOTALL)
_APPROVAL_ARGUMENTS = re.compile(
    rf"(?: it\b)?(?P<now>,? now\b)?(?:[:,]? ++(?P<code>{CODE_PATTERN.pattern})\b)?(?P<last> now\b)?", re.IGNORECASE
)
_NUMBER_WORDS = {"a": 1, "next": 1, "a couple of": 2} | {
    word: count for count, word in enumerate(("one", "two", "three", "four", "five", "six", "seven"), 1)
}
_DAYS_PER_UNIT = {"d": 1, "w": 7, "f": 14, "m": 30, "q": 90, "y": 365}
_PERIOD = re.compile(
    rf"[:,]? +(?:(?:for|by|until|till|to|in|maybe) )?(?:(?P<count>[0-9]{{1,4}}|(?:{'|'.join(_NUMBER_WORDS)}) ) ?"
    r"(?P<unit>d(?:ays?)?|w(?:(?:ee)?ks?)?|fortnights?|mo(?:nths?)?|quarters?|y(?:(?:ea)?rs?)?)"
    r"|(?P<tomorrow>tomorrow)|(?P<days>[0-9]{1,4}))\b",
    re.IGNORECASE,
)
_CLOCK_TIME = re.compile(r" *\d+(?::\d\d| ?[ap]m\b|-\d\d-\d\d|(?:st|nd|rd|th)\b(?! \w)|\W*$)", re.IGNORECASE)
_ISSUE = r"[a-z][a-z0-9]{0,9}-[0-9]{1,9}|#[0-9]{1,9}"
_ORIGINAL = re.compile(
    rf"(?: of)?:?\s++(?:[#@]?(?P<identifier>{_ISSUE})\b(?: \((?P<target>https?://[^\s)]++)\))?"
    r"|(?P<url>https?://[^\s,)]*[^\s,.)]))",
    re.IGNORECASE | re.ASCII,
)
_ISSUE_URL = re.compile(
    rf"/issue/(?P<identifier>{_ISSUE})\b|/(?P<repository>[^/]+/[^/]+)/issues/(?P<number>[0-9]{{1,9}})\b",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True, slots=True)
class ParsedComment:
    """The action type and the arguments parsed from one comment."""

    action_type: Verdict | ActionType
    text: str = ""
    days: int | None = None
    identifier: str | None = None
    repository: str | None = None  # the "owner/name" in the URL from which `identifier` was taken
    code: str | None = None
    skips_grace_period: bool = False  # the approval skips the grace period
    is_inexact: bool = False  # the verdict was inferred from a common phrase, and not from a leading keyword
    is_blocked_only: bool = False  # a verdict if the proposal is blocked, and otherwise a note
    body: str = field(default="", compare=False)  # all of the author's own text
    verbatim: str = field(default="", compare=False)  # the comment as an answer to a question


def parse_comment(body: str, mention_names: Collection[str] = ()) -> ParsedComment:
    """Parse the Markdown `body`. Quotes, a signature and a leading mention in `mention_names` are ignored."""
    own_text = extract_own_text(body, mention_names)
    text, command_text = own_text.text, own_text.text.removeprefix("/")
    parsed: ParsedComment | None
    if prefixed := _PREFIXED.fullmatch(own_text.verbatim):
        action_type = _PREFIXES[prefixed[1].lower()]
        unquoted = _PREFIXED.fullmatch(text) if action_type is ActionType.ASIDE else None
        parsed = ParsedComment(action_type, (unquoted or prefixed)[2])
    else:
        parsed = (
            _parse_assessment(command_text)
            or _parse_stopping_command(command_text)
            or (None if own_text.may_be_qualified else _parse_starting_command(command_text))
            or ParsedComment(_classify_remark(text, own_text.may_be_qualified), text)
        )
    return replace(parsed, body=text, verbatim=own_text.verbatim)


def is_verdict_attempt(text: str) -> bool:
    """Return whether `text` is only a malformed verdict, such as "reject?", and is therefore not a reason."""
    is_short = len(text.split()) <= 3
    return is_short and contains_phrase(text, Phrase.VERDICT_WORD) and not contains_phrase(text, Phrase.QUALIFIER)


def is_retraction(text: str) -> bool:
    """Return whether `text` may retract a verdict. "Reopen if it recurs" is conditional, so it does not."""
    is_conditional = contains_phrase(text, Phrase.CONDITION, Phrase.TIME, Phrase.TIME_UNIT)
    return contains_phrase(text, Phrase.RETRACTION) and not (is_conditional and contains_phrase(text, Phrase.REOPEN))


def is_postponement(text: str) -> bool:
    """Return whether the first clause of `text` defers, as "not yet" does."""
    parsed = _parse_stopping_command(text)
    return parsed is not None and parsed.action_type is Verdict.DEFER


def is_thanks(text: str) -> bool:
    return _contains_only(strip_phrases(text, Phrase.OK, limit=1), Phrase.THANKS)


def _classify_remark(text: str, may_be_qualified: bool) -> ActionType:
    """Return whether a comment without a command is a malformed approval, plain agreement or a note."""
    words = re.sub(r"^(?!>|```)(?:\[x\]|[\W\d_])*+", "", unicodedata.normalize("NFKC", text[:200]))
    words = strip_phrases(words, Phrase.YES, Phrase.OK, separators=_SEPARATORS).lstrip(_SEPARATORS)
    if match_phrase(re.sub(r"[\W_]", " ", words) if words[:1].isalpha() else "", Phrase.APPROVE, Phrase.RETRY):
        return ActionType.UNCLEAR
    is_agreement = text.strip(_SEPARATORS) and _contains_only(text, *_PLEASANTRIES) and not may_be_qualified
    return ActionType.AGREE if is_agreement else ActionType.NOTE


# Commands that start work.


def _parse_starting_command(text: str) -> ParsedComment | None:
    """Parse a command that may follow only "yes" or "ok" and, unless it is an approval, "please"."""
    command_text = strip_phrases(text, Phrase.YES, Phrase.OK, separators=" ,", limit=2)
    if command_text != text:
        command_text = command_text.removeprefix(".").lstrip(" \n,!:–—-")
    request_text = strip_phrases(command_text, Phrase.PLEASE, limit=1)
    is_request = request_text != command_text
    if (
        match := match_phrase(request_text.removeprefix(",") if is_request else command_text, *_STARTING_COMMANDS)
    ) is None:
        return None
    phrase, remainder = match
    if phrase is not Phrase.APPROVE:
        remainder = _strip_filler(remainder)
    elif is_request:
        return None  # "Please approve" is addressed to someone else
    arguments = _APPROVAL_ARGUMENTS.match(remainder)
    assert arguments is not None
    parsed, is_approval = (
        ParsedComment(_STARTING_COMMANDS[phrase], code=arguments["code"]),
        phrase in (Phrase.APPROVE, Phrase.RETRY),
    )
    if is_approval or parsed.code:
        remainder = remainder[arguments.end() :]
    first_line, _, later_lines = remainder.partition("\n")
    if is_approval:
        is_plain = _contains_only(first_line, Phrase.THANKS) and _contains_only(later_lines, *_PLEASANTRIES)
        return replace(parsed, skips_grace_period=bool(arguments["now"] or arguments["last"])) if is_plain else None
    if QUESTION_MARK.search(remainder):
        return None
    if phrase is Phrase.REVERT:
        reason = _parse_reason(remainder, Phrase.BECAUSE)
        is_valid = reason is not None and not (_ELLIPSIS.match(remainder.lstrip()) or _qualifies_revert(reason))
    else:
        remainder = first_line if _contains_only(later_lines, *_PLEASANTRIES) else remainder
        reason = _parse_reason(remainder, Phrase.BECAUSE, Phrase.REMARK_START)
        is_about_proposal = re.match(r" th\w+ (?:idea|card|change)\b", match.remainder, re.IGNORECASE)
        is_valid = reason is not None and not is_about_proposal and _is_step_report(phrase, reason, remainder)
    return replace(parsed, text=reason or "") if is_valid else None


def _qualifies_revert(reason: str) -> bool:
    """Return whether `reason` opens with a condition, a time or a retraction, or a later clause postpones it."""
    first_clause, *later_clauses = _CLAUSE_SEPARATOR.split(reason.lstrip("( "))
    opening = strip_phrases(first_clause, Phrase.PLEASE, Phrase.THANKS)
    if match_phrase(opening, Phrase.CONDITION):
        return True
    opening = strip_phrases(opening, Phrase.ADVERB)
    time_text = strip_phrases(opening, Phrase.TIME_PREFIX)
    has_time_prefix = time_text != opening
    # "This release crashes" and "the morning job fails" are reasons: their time word is part of a noun phrase.
    is_noun_phrase = opening.lower().split()[:1] in (["the"], ["this"], ["a"], ["an"], ["one"], ["two"])
    time_match = match_phrase(time_text.lstrip(" 0123456789"), Phrase.TIME, Phrase.TIME_UNIT)
    if time_match and time_match.phrase is Phrase.TIME_UNIT and not (has_time_prefix or time_text[:1].isdigit()):
        time_match = None
    postponements = (Phrase.HOLD, Phrase.LATER_CONDITION)
    return bool(
        match_phrase(opening, Phrase.CONDITION, Phrase.HOLD, Phrase.NOT_A_REASON)
        or (match_phrase(opening, Phrase.NEGATION) and _contains_only(opening, Phrase.NEGATION, Phrase.FILLER))
        or (time_match and not (is_noun_phrase and time_match.remainder.strip(_SEPARATORS)))
        or _CLOCK_TIME.match(time_text)
        or any(
            match_phrase(clause, *postponements)
            or match_phrase(strip_phrases(clause, Phrase.INTERJECTION, Phrase.PLEASE, limit=1), *postponements)
            for clause in later_clauses
        )
    )


def _is_step_report(phrase: Phrase, reason: str, remainder: str) -> bool:
    """Return whether `reason` is one unqualified sentence that reports the work, or says why it is unnecessary."""
    if _contains_only(remainder, *_PLEASANTRIES):
        return True
    report = Phrase.WORK_REPORT if phrase is Phrase.DONE else Phrase.SKIP_REASON
    other_words = compile_phrase(report).sub("_", reason) if phrase is Phrase.SKIP else reason
    return contains_phrase(reason, report) and not (
        contains_phrase(other_words, Phrase.QUALIFIER)
        or _ELLIPSIS.search(remainder)
        or re.search(r"\n|[.!;] +\w", reason)
    )


# Commands that stop work.


def _parse_stopping_command(text: str) -> ParsedComment | None:
    """Parse a keyword or an inexact phrase, which may follow interjections, or else a later request to reopen."""
    command_text, is_inexact, requests_reopening = text, False, _has_reopen_clause(text)
    if requests_reopening and contains_phrase(text, Phrase.MISTAKE) and not match_phrase(text, Phrase.REOPEN):
        return ParsedComment(Verdict.REOPEN, is_inexact=True)  # "Rejected the wrong one, please reopen"
    for _ in range(_MAX_LEADING_PHRASES):
        if match := match_phrase(command_text, *_KEYWORDS, *_INEXACT_COMMANDS):
            if parsed := _parse_arguments(match.phrase, match.remainder, command_text.strip()):
                # Only the verdicts that get a reply may follow an interjection.
                if is_inexact and parsed.action_type in (Verdict.DEEPEN, Verdict.DUPLICATE):
                    return None
                return replace(parsed, is_inexact=True) if is_inexact else parsed
            break
        if (leading := match_phrase(command_text, Phrase.PLEASE, Phrase.INTERJECTION, *_PLEASANTRIES)) is None:
            break
        is_inexact |= leading.phrase is not Phrase.PLEASE
        command_text = leading.remainder.lstrip(_SEPARATORS)
        next_match = match_phrase(command_text, Phrase.NO, Phrase.NO_WITH_REASON, Phrase.NOT_NOW)
        if leading.phrase in (Phrase.AGREEMENT, Phrase.YES) and next_match:
            break  # "Yes, no need" and "Go ahead, later" agree, unlike "Good idea, but not now"
    return ParsedComment(Verdict.REOPEN, is_inexact=True) if requests_reopening else None


def _has_reopen_clause(text: str) -> bool:
    """Return whether a clause of `text` only asks to reopen, and `text` states no condition or time."""
    if not contains_phrase(text, Phrase.REOPEN) or contains_phrase(text, Phrase.CONDITION, Phrase.TIME):
        return False
    clauses = (strip_phrases(clause, Phrase.PLEASE, Phrase.INTERJECTION) for clause in _CLAUSE_SEPARATOR.split(text))
    matches = (match_phrase(clause, Phrase.REOPEN) for clause in clauses)
    return any(match and _contains_only(match.remainder, Phrase.FILLER, Phrase.THANKS) for match in matches)


def _parse_arguments(phrase: Phrase, remainder: str, text: str) -> ParsedComment | None:
    """Parse the `remainder` of `text` after `phrase`. Return None if the phrase is part of a question or a sentence."""
    verdict = (_KEYWORDS | _INEXACT_COMMANDS)[phrase]
    parsed = ParsedComment(verdict, is_inexact=phrase in _INEXACT_COMMANDS)
    if verdict is Verdict.DEEPEN:  # guidance may be a question, but "deepen?" is not a verdict
        if QUESTION_MARK.match(remainder.lstrip(" .!")):
            return None
    elif _is_question(remainder):
        return None
    elif verdict is Verdict.DUPLICATE:
        return _parse_duplicate(remainder)
    elif verdict is Verdict.DEFER:
        return _parse_deferral(parsed, _strip_filler(remainder))
    elif phrase is Phrase.REJECT:
        if text.lower().startswith("rejected") and match_phrase(remainder, Phrase.PLURAL_NOUN):
            return None  # an adjective
        period = _PERIOD.match(period_text := _strip_filler(remainder))
        is_temporary = period and period["unit"] and period_text.lower().startswith(" for ")
        if is_temporary and (deferral := _parse_deferral(ParsedComment(Verdict.DEFER), period_text)):
            return deferral
    elif phrase is not Phrase.ABANDON:
        return _parse_clause(parsed, phrase, remainder, text)
    reason = _extract_reason(remainder)
    return replace(parsed, text=reason, is_blocked_only=bool(reason) and phrase in (Phrase.ABANDON, Phrase.REDIRECT))


def _parse_clause(parsed: ParsedComment, phrase: Phrase, remainder: str, text: str) -> ParsedComment | None:
    """Complete `parsed`, an inexact rejection or a reopening, whose `phrase` must be a whole clause of `text`."""
    if parsed.action_type is Verdict.REOPEN:
        reason = _parse_reason(remainder, Phrase.BECAUSE, Phrase.REMARK_START)
        if reason and parsed.is_inexact:  # "Changed my mind, reject" does not ask to reopen
            command = _parse_stopping_command(reason[:200])
            if command and command.action_type in (Verdict.REJECT, Verdict.DEFER):
                return replace(command, is_inexact=True)
            if contains_phrase(reason, Phrase.NO, Phrase.NO_WITH_REASON, Phrase.MADE_WORSE):
                return None
        return None if reason is None else replace(parsed, text="" if parsed.is_inexact else reason)
    if match_phrase(remainder, Phrase.NOT_NOW):  # "no not yet"
        remainder = f",{remainder}"
    if (reason := _parse_reason(strip_phrases(remainder, Phrase.THANKS, limit=1), Phrase.BECAUSE)) is None:
        return None
    # The remainder can show that "no" answers an earlier comment, as in "No, go ahead" and "No, not now".
    opening = strip_phrases(reason, Phrase.INTERJECTION, separators=_SEPARATORS).lstrip(_SEPARATORS)
    if not match_phrase(opening, Phrase.NO) and (command := _parse_stopping_command(reason[:200])):
        if command.action_type is Verdict.DEFER:
            return replace(command, text=reason, is_inexact=True)
        if command.action_type in (Verdict.DEEPEN, Verdict.DUPLICATE):
            return command
        if not command.is_inexact:
            return replace(command, is_inexact=True)
    first_clause = _CLAUSE_SEPARATOR.split(reason)[0]
    is_agreement = reason and (
        _contains_only(reason, *_PLEASANTRIES)
        or match_phrase(opening, Phrase.APPROVE, Phrase.NO_OBJECTION, Phrase.RETRY)
        or any(clause and _contains_only(clause, Phrase.APPROVE) for clause in _CLAUSE_SEPARATOR.split(reason))
    )
    if is_agreement or match_phrase(first_clause, Phrase.HOLD, Phrase.DELAY) or is_retraction(reason):
        return None
    return replace(parsed, text=text if phrase is Phrase.NO_WITH_REASON else reason)


def _parse_deferral(parsed: ParsedComment, remainder: str) -> ParsedComment | None:
    """Complete `parsed` with the optional period and reason in `remainder`."""
    days, period = None, _PERIOD.match(remainder)
    if period and not (parsed.is_inexact and period["days"]):  # in "not now, 3 tests fail", 3 is not a period
        count = (period["count"] or period["days"] or "1").strip().lower()
        days = (_NUMBER_WORDS.get(count) or int(count)) * _DAYS_PER_UNIT[(period["unit"] or "d")[0].lower()]
        reason = _parse_reason(remainder[period.end() :], Phrase.BECAUSE, Phrase.REMARK_START)
        if reason is not None and 1 <= days <= MAX_DEFER_DAYS:
            return replace(parsed, text=reason, days=days)
        if not parsed.is_inexact:
            return None
    reason = _parse_reason(strip_phrases(remainder, Phrase.FOR_NOW), Phrase.BECAUSE, Phrase.REMARK_START)
    if reason is None:
        return None
    repeated = match_phrase(reason, Phrase.NOT_NOW, Phrase.DEFER)  # "not now, ask again in a week"
    deferral = repeated and _PERIOD.match(repeated.remainder) and _parse_deferral(parsed, repeated.remainder[:200])
    return replace(parsed, text=reason, days=deferral.days if deferral else None)


def _parse_duplicate(remainder: str) -> ParsedComment | None:
    """Parse the text after `duplicate`, which must identify exactly one issue by its identifier or URL."""
    if (original := _ORIGINAL.match(remainder)) is None:
        return None
    url = _ISSUE_URL.search(original["url"] or original["target"] or "")
    names = (original["identifier"], url and (url["identifier"] or f"#{url['number']}"))
    identifiers = {name.upper() for name in names if name}
    reason = _parse_reason(remainder[original.end() :], Phrase.BECAUSE, Phrase.REMARK_START)
    if len(identifiers) != 1 or reason is None:  # a link's text and target can name different issues
        return None
    return ParsedComment(Verdict.DUPLICATE, reason, identifier=identifiers.pop(), repository=url and url["repository"])


def _parse_assessment(text: str) -> ParsedComment | None:
    """Parse `helped` or `hurt`, which may follow a subject. Return None if the comment is neither."""
    predicate = strip_phrases(text, Phrase.YES, Phrase.NO, Phrase.THANKS, limit=1)
    predicate = strip_phrases(predicate, Phrase.SUBJECT, separators=" ,").lstrip(" ,")
    match = match_phrase(predicate, Phrase.HELPED, Phrase.HURT, Phrase.MADE_WORSE)
    if (
        match is None
        or _is_question(match.remainder)
        or match_phrase(match.remainder, Phrase.NOTHING, Phrase.SPLITS_WORK)
    ):
        return None
    if match.phrase is not Phrase.HELPED:
        is_keyword = match.phrase is Phrase.HURT and predicate == text
        return ParsedComment(
            Verdict.HURT, _extract_reason(match.remainder) if is_keyword else text, is_inexact=not is_keyword
        )
    # `helped` ends a suppression, so it is parsed strictly.
    remark = _parse_reason(match.remainder, Phrase.BECAUSE, Phrase.REMARK_START)
    if remark is None or match_phrase(remark, Phrase.NOTHING, Phrase.NO) or contains_phrase(remark, Phrase.DENIES_HELP):
        return None
    return ParsedComment(Verdict.HELPED, remark)


# Clauses and reasons.


def _parse_reason(remainder: str, *openers: Phrase) -> str | None:
    """Return the reason in `remainder`, or None if it continues the command's clause, as in "Defer to the ops team".

    A reason follows the end of the clause, or starts with one of `openers`.
    """
    if not match_phrase(remainder, *openers):
        remainder = _strip_filler(remainder)
    is_separate = _CLAUSE_END.match(remainder) or match_phrase(remainder, *openers)
    is_empty = _contains_only(remainder.partition("\n")[0], Phrase.THANKS)
    return _extract_reason(remainder) if is_separate or is_empty else None


def _extract_reason(remainder: str) -> str:
    """Return `remainder` without leading punctuation, or a first line that has only filler words and thanks."""
    first_line, _, later_lines = remainder.partition("\n")
    if _contains_only(first_line, Phrase.FILLER, Phrase.THANKS):
        first_line = ""
    elif clause_end := _CLAUSE_END.match(first_line):
        first_line = first_line[clause_end.end() :]
    return f"{first_line.lstrip(':')}\n{later_lines.removeprefix('--\n')}".strip()


def _strip_filler(remainder: str) -> str:
    """Remove leading words such as "this" and "please", unless they start a reason such as "it broke"."""
    for _ in range(_MAX_LEADING_PHRASES):
        if match_phrase(remainder, Phrase.BECAUSE) or (filler := match_phrase(remainder, Phrase.FILLER)) is None:
            break
        remainder = filler.remainder
    polite_text = strip_phrases(remainder, Phrase.PLEASE, separators=" ,", limit=1)
    return polite_text if _contains_only(polite_text, Phrase.THANKS) else remainder


def _is_question(remainder: str) -> bool:
    """Return whether the sentence that `remainder` completes is a question."""
    return bool(QUESTION_MARK.search(_SENTENCE_END.split(remainder, maxsplit=1)[0]))


def _contains_only(text: str, *phrases: Phrase) -> bool:
    """Return whether `text` has only `phrases`, approving emoji and punctuation other than an ellipsis."""
    other_text = strip_phrases(_EMOJI_PATTERN.sub(" ", text), *phrases, separators=_SEPARATORS)
    return not other_text.strip(_SEPARATORS) and not _ELLIPSIS.search(text)
