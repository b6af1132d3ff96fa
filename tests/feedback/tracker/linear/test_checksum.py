import pytest

from feedback.tracker.linear.mapping import compute_checksum


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("- a\n  - b\n> - [x] c", "* a\n  * b\n> * [X] c"),
        ("a [b] c_d 2 * 3", r"a \[b\] c\_d 2 \* 3"),
        ("run ship.sh, ask a@x.io", "run [ship.sh](<http://ship.sh>), ask [a@x.io](<mailto:a@x.io>)"),
        ("https://x.io/a_b", r"[https://x.io/a\_b](<https://x.io/a_b>)"),
        ("[docs](https://x.io)", "[docs](<https://x.io>)"),
        ("```\nget https://x.io\n```", "```\nget [https://x.io](<https://x.io>)\n```"),
        ("# a\nb  \n\n\n\n> c\n>\n> d\n", "# a\n\nb\n\n> c\n> d"),
    ],
)
def test_markdown_normalization_keeps_the_checksum(sent, stored):
    assert compute_checksum("t", sent) == compute_checksum("t", stored)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("keep 3", "keep 30"),
        ("a\nb", "b\na"),
        ("[docs](<https://x.io>)", "[docs](<https://y.io>)"),
        ("[x.io](<http://x.io>)", "[x.io](<http://y.io>)"),
        ("```\n- a\n```", "```\n+ a\n```"),
        ("> ```\n> - a\n> ```", "> ```\n> * a\n> ```"),
        ("```\nrm \\*\n```", "```\nrm *\n```"),
        ("```\n  a\n```", "```\na\n```"),
        (r"`rm \*`", "`rm *`"),
        (r"\~\~not\~\~", "~~not~~"),
        (r"\+++ more", "+++ more"),
        (r"\[a\](b)", "[a](b)"),
        ("* [ ] a", "* [x] a"),
        ("> a", "a"),
    ],
)
def test_edit_changes_the_checksum(before, after):
    assert compute_checksum("t", before) != compute_checksum("t", after)


def test_title_changes_the_checksum():
    assert len({compute_checksum("a", "b"), compute_checksum("A", "b"), compute_checksum("", "a\nb")}) == 3
