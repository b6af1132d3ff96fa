"""Hypothesis strategies. Tests are seeded and quick; FUZZ_TIMES=50 runs 50 times the examples from a new seed."""

import os

from hypothesis import HealthCheck, settings, strategies as st

FUZZ_TIMES = int(os.environ.get("FUZZ_TIMES", "1"))
MARKUP = [
    *"\n\n\r\t  \\`*_[]()<>&~|#+-=:!@./a1é😀\u00a0\u200b\u202e\u2028\u0301⟦⟧",
    *["```", "~~~", "+++", "---", "    ", "1. ", "- ", "[x] ", "![", "](", "]: ", "&amp;", "<!--", "<b>", "\n\n", "**"],
    *["https://example.com/", "www.", "run.sh", "_a_.py", "ops@example.com", "https://linear.app/acme/profiles/owner"],
    *["ENG-42", "a-1", "\r\n", "--- a\n+++ b\n@@ -1 +1 @@\n-x\n+y\n"],
    *["### How to answer", "\nsignoff `p-bad` · revision 1 · fingerprint `bad`"],
]


def limit_examples(count):
    health_checks = list(HealthCheck)
    return settings(
        max_examples=count * FUZZ_TIMES, derandomize=FUZZ_TIMES == 1, deadline=None, suppress_health_check=health_checks
    )


def generate_text(pieces, max_size=12):
    return st.lists(st.sampled_from(pieces), max_size=max_size).map("".join)


def generate_json(texts, numbers):
    return st.recursive(
        st.none() | st.booleans() | numbers | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
        max_leaves=6,
    )


def generate_submissions(texts, payloads):
    """Return a strategy for submissions of every kind, most of them valid."""
    non_empty, text_lists = texts.map("a{}".format), st.lists(texts.map("{}b".format), max_size=3)
    common = dict.fromkeys(("why", "how", "category", "scope", "source"), texts)
    common |= {"thread": non_empty, "evidence": text_lists, "payload": payloads, "state": payloads}
    kinds = [
        ({}, {"human_steps": text_lists}),
        ({"kind": st.just("call"), "tool": non_empty}, {"human_steps": text_lists}),
        ({"kind": st.just("question")}, {"options": text_lists, "expires_in_seconds": st.integers(1, 9999)}),
    ]
    what = {"what": texts.map("{}c".format) | non_empty}
    return st.one_of(st.fixed_dictionaries(what | required, optional=common | optional) for required, optional in kinds)
