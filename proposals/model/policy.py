"""Settings for promotion, verdicts, gates and requests, and the rules that add human steps that an agent omitted."""

import re
from dataclasses import replace

from pydantic import BaseModel, ConfigDict, Field, field_validator

from proposals.model.content import Content
from proposals.model.kinds import KIND_POLICIES

_MARKUP_DELETIONS = str.maketrans("", "", '`*"“”')


class SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)


class PromotionPolicy(SettingsSection):
    min_sightings: int = Field(default=3, ge=1)
    min_age_days: float = Field(default=0, ge=0)
    max_open: int = Field(default=10, ge=0)
    max_per_day: int = Field(default=5, ge=0)
    excluded_categories: list[str] = []


class VerdictPolicy(SettingsSection):
    hold_seconds: float = Field(default=30, ge=0)
    max_deepen: int = Field(default=2, ge=0)
    approval_days: float = Field(default=14, gt=0)
    defer_days: int = Field(default=30, ge=1, le=3650)
    approve_state: str | None = None


class GateRule(SettingsSection):
    pattern: str  # a regular expression, matched case-insensitively against what, why and how
    step: str = Field(min_length=1, max_length=300)

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"is not a valid regular expression ({error})") from None
        return pattern

    def matches_text(self, text: str) -> bool:
        return re.search(self.pattern, text, re.IGNORECASE) is not None


# The default patterns are deliberately narrow: a verb, up to four words other than prepositions, and an object.
_INTERVENING_WORDS = r"(?:\s(?!(?:for|to|of|in|on|by|from|with|when|and)\s)[\w'’./-]{1,40}){0,4}?\s"
_NOT_COMPOUND_NOUN = (
    r"\b(?![\s-](?:usage|count|budget|limit|cost|window|scan|detect|redact|check|valid|mask|filter|log))"
)
_SECRET = (
    r"(?:\w{0,40}_(?:key|token|secret|password)|secret|credential|password|certificate"
    r"|(?:api|access|auth|oauth|bot|bearer|ssh|signing|private|deploy|service[\s-]account)[\s-](?:key|token))s?"
)
DEFAULT_RULES = {
    "secret": GateRule(
        pattern=rf"\b(?:(?:provision(?:ing)?|rotat(?:e|ing)|reissue){_INTERVENING_WORDS}(?:{_SECRET}|tokens?)"
        rf"|(?:creat(?:e|ing)|generat(?:e|ing)|obtain|renew|(?:needs?|requires?|add)\sa\snew){_INTERVENING_WORDS}{_SECRET}){_NOT_COMPOUND_NOUN}",
        step="Provision or rotate the secret that this needs",
    ),
    "console": GateRule(
        pattern=rf"\b(?:(?:log|sign)(?:g?ing)?\s?(?:into|in\sto|on\sto|onto){_INTERVENING_WORDS}"
        r"(?:console|dashboard|portal|admin\spanel)|console\s(?:login|sign-in))\b",
        step="Log into the console, and do what this needs there",
    ),
    "access": GateRule(
        pattern=rf"\bgrant(?:ing)?{_INTERVENING_WORDS}(?:access|permissions?|privileges?|role){_NOT_COMPOUND_NOUN}",
        step="Grant the access that this needs",
    ),
}


class GatePolicy(SettingsSection):
    rules: dict[str, GateRule] = DEFAULT_RULES

    def apply_rules(self, content: Content) -> Content:
        """Return `content` with a human step added for each rule that matches its text but none of its steps."""
        if KIND_POLICIES[content.kind].takes_answer:
            return content
        text = _strip_markup(f"{content.what}\n\n{content.why}\n\n{content.how}")
        missing_steps = [
            f"{rule.step} (added by the rule '{name}')"
            for name, rule in self.rules.items()
            if rule.matches_text(text)
            and not any(rule.matches_text(_strip_markup(step)) for step in content.human_steps)
        ]
        return content.merge_gates(replace(content, human_steps=tuple(missing_steps))) if missing_steps else content


def get_rule_added_steps(content: Content) -> tuple[str, ...]:
    """Return the human steps of `content` that a gate rule added."""
    return tuple(step for step in content.human_steps if re.search(r"\(added by the rule '.*'\)$", step))


def _strip_markup(text: str) -> str:
    """Remove Markdown emphasis, backticks and double quotes from `text`, and collapse spaces and tabs."""
    return re.sub(r"[ \t]{2,}|\t", " ", text.translate(_MARKUP_DELETIONS))


class RequestPolicy(SettingsSection):
    max_open: int = Field(default=20, ge=0)
    max_queued: int = Field(default=500, ge=1)
    expire_days: float = Field(default=7, gt=0, le=366)
