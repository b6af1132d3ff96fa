"""Builds commit messages in which a forge or a CI service finds no reference, mention or directive."""

import re
from typing import Any

_NON_BREAKING_HYPHEN = "\u2011"
_REFERENCE_RULES = (
    (re.compile(r"\S*(?:://|\bwww\.|/(?:issues|pulls?|merge_requests|work_items)/[0-9])\S*", re.IGNORECASE), "(link)"),
    (re.compile(r"[#!]+(?=[0-9])"), " no. "),  # issues and merge requests
    # GitLab's epics. Its $5, %5 and ~5 only render as links, and are usually prices, percentages and estimates.
    (re.compile(r"&(?=[0-9])"), "& "),
    (re.compile(r"(?<=g[hl])-(?=[0-9])", re.IGNORECASE), _NON_BREAKING_HYPHEN),
    (re.compile(r"(?<=signoff)-|(?<=skip)-(?=checks)", re.IGNORECASE), _NON_BREAKING_HYPHEN),  # trailer keys
    (re.compile(r"@"), "(at)"),
    (re.compile(r"\["), "("),  # [skip ci]
    (re.compile(r"\]"), ")"),
    (re.compile(r"\*{3,}"), "*"),  # ***NO_CI***
)
# Linear and Jira act on a key such as ENG-42: in capitals anywhere, and in any case after a closing keyword.
_TRACKER_KEY = re.compile(r"(\b[A-Z][A-Z0-9_]*|(?i:\b(?:clos|fix|resolv|complet|implement)\w*:? \w+))-(?=[0-9])")


def build_commit_message(job: dict[str, Any], title: str, reverted_commit: str | None) -> str:
    """Return the subject and the trailers. The agent's `title` is only in the subject, where git reads no trailer."""
    receipt = job["receipt"]
    trailers = {
        "Proposal": job["proposal"]["id"],
        "Action": job["kind"],
        "Reverts": reverted_commit,
        "Issue": (receipt.get("issue") or {}).get("identifier"),
        "By": f"{receipt['name']} ({receipt['by']})",
        **{key.title(): receipt[key] for key in ("at", "means", "revision", "digest")},
    }
    subject = _TRACKER_KEY.sub(rf"\1{_NON_BREAKING_HYPHEN}", _neutralise_references(title))
    lines = [f"{'Revert' if reverted_commit else 'Apply'}: {subject}", ""]
    lines += [f"Signoff-{key}: {_neutralise_references(str(value))}" for key, value in trailers.items() if value]
    return "".join(f"{line}\n" for line in lines)


def _neutralise_references(text: str) -> str:
    for pattern, replacement in _REFERENCE_RULES:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())
