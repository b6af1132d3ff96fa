"""Property-based tests of comment parsing and of the masking of approval codes."""

import re

import pytest
from hypothesis import given, strategies as st

from feedback.verdicts.codes import find_codes, mask_codes
from feedback.verdicts.comments import MAX_DEFER_DAYS, parse_comment
from tests.inputs import MARKUP, generate_text, limit_examples

pytestmark = pytest.mark.slow

CODE = "K7M2Q9X4"
COMMANDS = ["approve", "Approved", "lgtm", "reject", "defer", "duplicate", "deepen", "retry", "human:", "done"]
SURROUNDING_TEXT = generate_text([*MARKUP, *COMMANDS, " 14", " ENG-12", " thanks", "👍", "&#0;", "&#xD800;", "\0"], 6)
DECORATION = generate_text(
    [*' \n.,!*_`[]()<>\\/#-:"', "**", "](", "]: ", "![", "<!--", "-->", " thanks", "👍", "[]("], 4
)
OBJECTIONS = st.sampled_from(["not", "if tests pass", "?", "👎", "but", "tomorrow", "不"])


@limit_examples(300)
@given(SURROUNDING_TEXT, st.sampled_from(COMMANDS), SURROUNDING_TEXT, st.text(max_size=5))
def test_any_comment_parses_to_a_storable_result(prefix, command, suffix, noise):
    for body in (prefix + command + suffix + noise, command + suffix, noise):
        parsed = parse_comment(body)
        assert b"\0" not in parsed.text.encode()
        assert parsed.days is None or 1 <= parsed.days <= MAX_DEFER_DAYS
        assert (parsed.identifier is not None) == (parsed.action_type == "duplicate")


@limit_examples(400)
@given(DECORATION, DECORATION, OBJECTIONS, DECORATION)
def test_markup_never_hides_an_objection(first, second, objection, third):
    assert parse_comment(f"{first}approve{second} {objection}{third}").action_type != "approve"
    assert parse_comment(f"{first}{objection}{second} approve{third}").action_type != "approve"


@given(
    st.sampled_from(
        ['[approve](http://approve "{}")', "[approve](approve '{}')", "approve [](<> ({}))", "approve[]({})"]
    ),
    OBJECTIONS,
)
def test_link_syntax_never_hides_an_objection(link_template, objection):
    assert parse_comment(link_template.format(objection)).action_type != "approve"


@limit_examples(300)
@given(SURROUNDING_TEXT, SURROUNDING_TEXT)
def test_approval_contains_only_the_command_and_thanks(prefix, suffix):
    for body in (f"{prefix}approve{suffix}", f"approve{suffix}"):
        if parse_comment(body).action_type == "approve":
            assert re.fullmatch(r"/?approve(?:[\s.,!👍😀-]|thanks)*", parse_comment(body).body)


@limit_examples(300)
@given(
    SURROUNDING_TEXT, SURROUNDING_TEXT, st.sampled_from([CODE, CODE.lower(), f"**{CODE}**", "K7M2*Q9X4*", f"`{CODE}`"])
)
def test_approval_code_is_masked_in_text_for_the_agent(prefix, suffix, code):
    for body in (prefix + code + suffix, f"approve{code}", f"reject {code}{suffix}", f"{code}{code}"):
        masked_text = mask_codes(parse_comment(body).text)
        assert CODE not in masked_text.upper()
        assert not find_codes(masked_text)
    assert CODE in find_codes(f"{prefix}a2{CODE}{suffix}")


def test_commit_hash_is_not_masked_as_an_approval_code():
    assert mask_codes("See 01a2c3d4e6ff0b58.") == "See 01a2c3d4e6ff0b58."
