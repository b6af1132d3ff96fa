import hashlib
import unicodedata

import pytest
from hypothesis import given, seed, strategies as st

from proposals.model.fingerprint import compute_fingerprint, normalise_text


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Add a cache", "  add\ta\n CACHE!! "),
        ("Add a cache", "Ａｄｄ\u3000ａ ca\u200bche…"),
        ("Straße café", "STRASSE cafe\u0301 !"),
        ("添加缓存", "添加缓存。"),
        ("कैश जोड़ें", "कैश जोड़ें।"),
        ("أضف", "أضف؟"),
        ("Use C++", "use c++."),
    ],
)
def test_equivalent_texts_have_the_same_fingerprint(first, second):
    assert compute_fingerprint(first) == compute_fingerprint(second)


@pytest.mark.parametrize(
    "pair",
    ["C++|C", "x²|x2", "50%|50", "rm .|rm ..", "cd ../..|cd ../", "a to b|b to a", "1.5|15", "?|!", "да|нет"],
)
def test_different_texts_have_different_fingerprints(pair):
    first, second = pair.split("|")
    assert compute_fingerprint(first) != compute_fingerprint(second)


@pytest.mark.parametrize("text", ["", " \n", "\u200b \u3164\ufe0f", "\ue000", "\0"])
def test_invisible_text_normalises_to_the_empty_string(text):
    assert normalise_text(text) == ""


def test_stored_fingerprints_stay_valid():
    assert compute_fingerprint("Add a cache.") == hashlib.sha256(b"add a cache").hexdigest()[:32]


@seed(1)
@given(st.text(), st.sampled_from(["NFC", "NFD"]))
def test_fingerprint_ignores_unicode_form_and_padding(text, form):
    assert compute_fingerprint(f" \u200b{unicodedata.normalize(form, text)}\n") == compute_fingerprint(text)


def test_long_run_of_combining_marks_is_split_by_a_grapheme_joiner():
    assert normalise_text("1" + "\u0301" * 31) == "1" + "\u0301" * 30 + "\u034f\u0301"
