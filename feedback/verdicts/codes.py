"""Approval codes: a second factor sent outside the tracker, so that the owner's tracker credential is insufficient."""

import re
import secrets
from dataclasses import dataclass

from proposals.model.enums import ReplyCode
from proposals.times import DAY, HOUR

MAX_GUESSES_PER_DAY = 5
# A code is four letter-digit pairs, which no natural word matches. The alphabets omit easily confused characters.
_LETTERS, _DIGITS = "ACDEFGHJKMNPQRTUVWXY", "234679"
CODE_PATTERN = re.compile(r"(?:[A-Za-z][0-9]){4}")
_PAIR = f"(?:[{_LETTERS}][{_DIGITS}])"
_OVERLAPPING_CODES = re.compile(rf"(?=({_PAIR}{{4}}))", re.IGNORECASE)
# Also matches inside a word, because the owner may omit a space. Hex hashes, which can contain the pattern by chance,
# are matched separately so that they are not masked.
_CODE_OR_HASH = re.compile(rf"(?P<hash>\b[0-9a-f]{{12,}}+\b)|{_PAIR}{{4,}}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ApprovalCodes:
    """The approval code state of one issue. Timestamps use the local clock."""

    current: str | None = None
    revision: int = 0
    announced_at: float = 0
    wrong_guesses: tuple[float, ...] = ()

    def is_locked(self, now: float) -> bool:
        """Return whether `MAX_GUESSES_PER_DAY` wrong codes were submitted in the last 24 hours."""
        return sum(now - guessed_at < DAY for guessed_at in self.wrong_guesses) >= MAX_GUESSES_PER_DAY

    def extract_code(self, text: str) -> str | None:
        """Return the code that is the first or last word of `text`. Other words are ignored, to limit guessing."""
        words = text.split()
        candidates = [
            word for token in (*words[:1], *words[-1:]) if CODE_PATTERN.fullmatch(word := token.rstrip(":,.!"))
        ]
        return next(
            (word for word in candidates if word.upper() == self.current), candidates[0] if candidates else None
        )

    def check_code(self, submitted_code: str | None, revision: int, now: float) -> ReplyCode | None:
        """Return the error for `submitted_code`, or None if it is valid for `revision`."""
        if submitted_code is None:
            return ReplyCode.CODE_NEEDED
        if self.is_locked(now):
            return ReplyCode.CODE_LOCKED
        if self.current and self.revision == revision and secrets.compare_digest(submitted_code.upper(), self.current):
            return None
        return ReplyCode.CODE_WRONG

    def can_resend(self, now: float) -> bool:
        """Return whether an hour has passed since the code was last sent."""
        return now - self.announced_at >= HOUR


def generate_code() -> str:
    return "".join(secrets.choice(_LETTERS) + secrets.choice(_DIGITS) for _ in range(4))


def find_codes(text: str) -> set[str]:
    """Return every substring of `text` that has the format of a code, in upper case."""
    return {match.upper() for match in _OVERLAPPING_CODES.findall(text)}


def mask_codes(text: str) -> str:
    """Mask the approval codes of any issue in `text`, so that notes cannot leak them to the agent."""
    return _CODE_OR_HASH.sub(lambda match: match["hash"] or "[code]", text)
