"""Finds tokens by their format. No pattern matches whitespace or a shell metacharacter inside a token.

Each pattern consumes all the text that it examined, and a predicate then decides. That keeps the time linear.
"""

import base64
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from proposals.masking.lexicon import count_random_characters
from proposals.masking.span import Span


class _Format(NamedTuple):
    kind: str
    markers: str  # space-separated; the pattern is compiled only for a text that contains one, in any case
    pattern: str  # the secret is the group `secret`, or else the whole match
    is_secret: Callable[[str], bool] = bool


def _is_random(token: str) -> bool:
    return len(token) >= 12 and 2 * count_random_characters(token) >= len(token)


def _has_random_body(token: str) -> bool:
    """Distinguish a token with a weak prefix from a resource name, which may end in a short hash."""
    if token.islower():
        return any(len(segment) >= 16 and _is_random(segment) for segment in re.split("[-_]", token))
    return count_random_characters(token) >= 12


def _is_aws_key_id(token: str) -> bool:
    """Distinguish a key id from an upper-case name, such as ASIAREGIONALSALES2026."""
    body = token[4:]
    if token.startswith("AKIA") or len(re.findall("[0-9]+", body)) >= 3:
        return True
    if not re.fullmatch("[A-Z2-7]++", body):
        return False
    return bool(re.search("[2-7][A-Z]", body)) or 4 * sum(map(body.count, "AEIOU")) <= len(body)


def _is_basic_credentials(token: str) -> bool:
    try:
        credentials = base64.b64decode(token + "==").decode()
    except ValueError:
        return False
    return ":" in credentials and credentials.strip().isprintable()


_TOKEN = r"[A-Za-z0-9][\w.~+/-]*(?<!\.)=*"
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
_FORMATS = (
    _Format(
        "AWS key",
        "akia asia abia acca a3t",
        r"(?<![A-Z])(?:A3T[A-Z0-9]|ABIA|ACCA|AKIA|ASIA)[0-9A-Z]{16}[A-Za-z0-9]*",
        _is_aws_key_id,
    ),
    _Format("AWS key", "secret", r"""(?i:secret_?access_?key)["']? ?[=:] ?["']?(?P<secret>[\w/+]{40,})""", _is_random),
    _Format("Azure key", "accountkey=", r"AccountKey=(?P<secret>[A-Za-z0-9+/]{86}==)"),
    _Format("Azure key", "sig=", r"[?&]sig=(?P<secret>[\w%+/=]{40,})", _is_random),
    _Format("GitHub token", "github_pat_ ghp_ gho_ ghu_ ghs_ ghr_", r"github_pat_\w{22,}|gh[pousr]_[A-Za-z0-9]{20,}"),
    _Format(
        "GitLab token", "glpat- gldt- glft- glsoat- glrt-", r"gl(?:pat|dt|ft|soat|rt)-[\w-]{20,}", _has_random_body
    ),
    _Format("Mailchimp key", "-us", r"(?<![0-9a-z])[0-9a-f]{32}-us[0-9]{1,2}\b"),
    _Format("PyPI token", "pypi-", r"pypi-AgE[\w-]{70,}"),
    _Format("SendGrid key", "sg.", r"SG\.[\w-]{22}\.[\w-]{43,}"),
    _Format("Linear key", "lin_", r"lin_(?:api|oauth|wh)_[A-Za-z0-9]{20,}"),
    _Format("Slack token", "xox xapp-", r"(?:xox[abeoprs]|xapp)-[0-9][A-Za-z0-9-]{9,}"),
    _Format("Slack webhook", "hooks.slack", r"hooks\.slack\.com/services/T\w+/B\w+/(?P<secret>\w+)", _is_random),
    _Format("Discord webhook", "api/webhooks/", r"api/webhooks/[0-9]{10,25}/(?P<secret>[\w-]{40,})", _is_random),
    _Format("Anthropic key", "sk-ant-", r"sk-ant-[\w-]{20,}", _has_random_body),
    _Format("OpenAI key", "sk-", rf"{_WORD_START}sk-[\w-]{{20,}}", _has_random_body),
    _Format("Stripe key", "k_live_ k_test_", r"[rs]k_(?:live|test)_[A-Za-z0-9]{16,}", _has_random_body),
    _Format("webhook secret", "whsec_", r"whsec_[A-Za-z0-9+/]{24,}=*"),
    _Format("Google key", "aiza ya29. gocspx-", r"AIza[\w-]{35,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}"),
    _Format("Hugging Face token", "hf_", r"hf_[A-Za-z0-9]{34,}", _has_random_body),
    _Format("npm token", "npm_", r"npm_[A-Za-z0-9]{36,}", _has_random_body),
    _Format("Vault token", "hvs.", r"hvs\.[\w-]{24,}", _has_random_body),
    _Format("private key", "age-secret-key-", r"AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    _Format("Telegram token", ":aa", r"[0-9]{8,10}:AA[\w-]{33,}"),
    _Format("JWT", "eyj", r"eyJ[\w-]{8,}(?:\.[\w-]+){,4}", lambda token: token.count(".") >= 2),
    _Format("bearer token", "bearer", rf"(?i:bearer) +(?P<secret>{_TOKEN})", _is_random),
    _Format("basic credentials", "basic", r"(?i:basic) +(?P<secret>[A-Za-z0-9+/]{4,}=*)", _is_basic_credentials),
    _Format(
        "session cookie",
        "cookie",
        r"(?i:sess(?:ion)?(?:_?id)?|\bsid)=(?P<secret>[\w.~%+/-]++=*)",
        _is_random,
    ),
)
_FORMATS_BY_MARKER = [(marker, form) for form in _FORMATS for marker in form.markers.split()]


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def find_formatted_secrets(text: str) -> Iterator[Span]:
    lowered = text.lower()
    for form in dict.fromkeys([form for marker, form in _FORMATS_BY_MARKER if marker in lowered]):
        pattern = _compile_pattern(form.pattern)
        group = "secret" if "secret" in pattern.groupindex else 0
        for match in pattern.finditer(text):
            if form.is_secret(match[group]):
                yield Span(*match.span(group), form.kind)
