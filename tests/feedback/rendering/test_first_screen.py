"""The first screen of an issue on a phone: the title, wrapped arguments, changed words, instructions and folds."""

import pytest

from feedback.rendering.issue_text import (
    has_footer,
    read_footer,
    render_ledger_footer,
    render_proposal_issue,
    render_request_comments,
    render_step_issue,
)
from feedback.sandbox.linear.markdown import rewrite_markdown
from feedback.sandbox.page import render_markdown
from feedback.tracker.forge.text import format_body, split_marker
from tests.feedback.rendering.test_issue_content import CONTEXT, DIFF, TOKEN, build_proposal, render_payload

SQL = "UPDATE orders SET state = 'sent' WHERE id = $1; DROP TABLE customers"
WIDTH_NOTICE = "wider than a phone"
WHITESPACE_NOTICE = "whitespace are not shown above"
FILE_OPERATION_NOTICE = "renames or copies a file"
PROSE_DIFF = "diff --git a/a.md b/a.md\n--- a/a.md\n+++ b/a.md\n@@ -1 +1 @@\n-old\n+new\n"


def render_description(**fields):
    return render_proposal_issue(build_proposal(**fields), CONTEXT).description


def convert_for_forge(markdown):
    return split_marker(format_body(markdown, "0" * 36))[0]


def build_diff(path, removed, added):
    lines = "".join([*(f"-{line}\n" for line in removed), *(f"+{line}\n" for line in added)])
    return f"--- a/{path}\n+++ b/{path}\n@@ -{1 if removed else 0},{len(removed)} +1,{len(added)} @@\n{lines}"


@pytest.mark.parametrize(
    ("what", "is_repeated"),
    [("Zebra", False), ("Zebra " * 30 + "end", True), ("Zebra\nline", True), ("Zebra @a", True)],
)
def test_body_repeats_the_title_only_if_it_was_shortened_or_altered(what, is_repeated):
    assert ("Zebra" in render_description(what=what)) == is_repeated
    assert ("Zebra" in render_step_issue(what, "ENG-1").description) == is_repeated


def test_explanation_precedes_only_a_very_long_change():
    assert render_description(why="Because", payload="short").startswith("**Exactly what is applied**")
    assert render_description(why="Because", payload="line\n" * 5000).startswith("**Why**")


def test_description_of_a_call_shows_its_wide_arguments_wrapped_and_unaltered():
    description = convert_for_forge(render_description(kind="call", tool="run_sql", payload={"sql": SQL}))
    assert f'> `   "sql": "{SQL}" `' in description
    assert "```" not in description


def test_description_of_a_question_shows_its_options():
    assert "**Option 2**\n\n> Blue" in render_description(kind="question", options=("Red", "Blue"))


def test_request_comment_is_complete_without_the_editable_title():
    (comment,) = render_request_comments(build_proposal("Which colour?", kind="question"), CONTEXT)
    assert "> Which colour?" in comment


def test_request_comment_on_linear_folds_no_agent_text(harness):
    issue = harness.file_issue(kind="call", tool="run_sql", payload={"sql": SQL})
    (comment,) = harness.get_daemon_comments(issue)
    assert SQL in comment
    assert "+++" not in comment


@pytest.mark.parametrize(
    "fields",
    [{"kind": "call", "tool": "run_sql", "payload": {"sql": SQL}}, {"kind": "question", "options": [SQL, "No"]}],
)
@pytest.mark.parametrize("is_restored", [False, True])
def test_request_description_on_linear_only_refers_to_the_comment(harness, fields, is_restored):
    issue = harness.file_issue(**fields)
    if is_restored:
        harness.non_owner.edit(issue, description="Edited")
        harness.owner.comment(issue, "approve" if fields["kind"] == "call" else "1")
        harness.poll(2)
    visible_text = harness.linear.issue(issue).description.partition("\n\n+++")[0]
    assert visible_text == f"The agent's {fields['kind']} is in signoff's comment directly below."


def test_folded_request_comment_keeps_its_instructions_visible():
    proposal = build_proposal(kind="call", tool="sh", payload="+++\n</details>")
    (comment,) = render_request_comments(proposal, CONTEXT, folds_content=True)
    folded_text, _, visible_text = convert_for_forge(comment).rpartition("</details>")
    assert "```\n+++\n</details>\n```" in folded_text
    assert "`approve`" in visible_text


def test_wrapped_script_has_line_numbers():
    comment_line = f"# {'x' * 50}"
    assert f"> *1* `{comment_line}`  \n> *2*  \n> *3* `rm -r a`" in render_payload(f"{comment_line}\n\nrm -r a")


def test_double_width_characters_count_as_two_columns():
    assert "```" not in render_payload("表" * 25)


def test_changed_words_of_prose_are_emphasised():
    description = render_payload({"diff": build_diff("prompt.md", ["Always ask first."], ["Never ask first."])})
    assert "> `-` ~~Always~~ ask first.  \n> `+` **Never** ask first." in description


def test_wide_code_diff_shows_its_changed_words_and_a_notice_above_its_block():
    call = "response = session.get(url, timeout=30,"
    description = render_payload(build_diff("fetch.py", [f"{call} )"], [f"{call} verify=False )"]))
    assert description.index("**verify=False**") < description.index(WIDTH_NOTICE) < description.index("```diff")


def test_narrow_code_diff_is_shown_once_without_a_notice():
    description = render_payload(DIFF)
    assert description.count("more") == 1
    assert WIDTH_NOTICE not in description


def test_omitted_changed_lines_are_counted():
    diff = build_diff("a.md", ["old"], ["new"]) + build_diff("b.py", ["x"], ["y"] * 20)
    assert "The diff below has 21 more." in render_payload(diff)


@pytest.mark.parametrize(
    "file_diff",
    [
        "diff --git a/b.py b/c.py\nrename from b.py\nrename to c.py\n",
        "diff --git a/b.py b/c.py\ncopy from b.py\ncopy to c.py\n",
        "diff --git a/b.py b/c.py\nrename from b.py\nrename to c.py\n--- a/b.py\n+++ b/c.py\n@@ -1 +1 @@\n-x\n+y\n",
        "diff --git a/b.py b/b.py\nold mode 100644\nnew mode 100755\n",
        "diff --git a/b.py b/b.py\nold mode 100755\nnew mode 100644\n" + build_diff("b.py", ["x"], ["y"]),
        "diff --git a/b.py b/b.py\ndeleted file mode 100644\n",
        "diff --git a/b.py b/b.py\ndeleted file mode 100644\n--- a/b.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n",
        "diff --git a/b.py b/b.py\nnew file mode 100644\n",
        "diff --git a/b b/b\nnew file mode 120000\n--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+x\n",
    ],
)
def test_changed_lines_announce_an_omitted_file_operation(file_diff):
    assert FILE_OPERATION_NOTICE in render_payload(PROSE_DIFF + file_diff)


@pytest.mark.parametrize(
    ("removed", "added"),
    [
        (["    delete(a)"], ["delete(a)"]),
        (["    delete(a)"], ["delete(b)"]),
        (["    delete(a)"], ["\tdelete(a)"]),
        ([], ["    delete(a)"]),
        (["split(' ')"], ["split('  ')"]),
        (["a \\"], ["a \\ "]),
        (["a"], ["a\r"]),
    ],
)
def test_changed_lines_announce_omitted_whitespace(removed, added):
    assert WHITESPACE_NOTICE in render_payload(
        build_diff("a.md", ["old"], ["new"]) + build_diff("b.py", removed, added)
    )


@pytest.mark.parametrize("notice", [WHITESPACE_NOTICE, FILE_OPERATION_NOTICE])
def test_complete_changed_lines_have_no_notice(notice):
    assert notice not in render_payload(build_diff("a.md", ["old"], ["new"]) + build_diff("b.py", ["  x"], ["  y"]))


def test_changed_lines_mask_a_secret_that_spans_words():
    description = render_payload(build_diff("a.md", ["Send Bearer old"], [f"Send Authorization: Bearer {TOKEN}"]))
    assert "**Changed lines**" in description
    assert TOKEN not in description


def test_changed_lines_show_a_hidden_character_in_an_escaped_path():
    description = render_payload('--- "a/\\342\\200\\256.md"\n+++ "b/\\342\\200\\256.md"\n@@ -1 +1 @@\n-a\n+b\n')
    assert "**Changed lines**\n\n> `⟦U+202E⟧.md`" in description


@pytest.mark.parametrize("requires_code", [False, True])
def test_instructions_have_two_lines(requires_code):
    description = render_proposal_issue(build_proposal(), CONTEXT, requires_code).description
    _, instructions = description.partition("\n\n+++")[0].split("\n\n")
    assert len(instructions.splitlines()) == 2


def test_identifiers_are_folded_on_a_forge_and_on_the_sandbox_page():
    for html in (convert_for_forge(render_description()), render_markdown(render_description())):
        visible_text, _, folded_text = html.partition("<details><summary>Identifiers</summary>")
        assert "p-1" not in visible_text
        assert "p-1" in folded_text.partition("</details>")[0]


@pytest.mark.parametrize("convert", [rewrite_markdown, convert_for_forge, lambda text: text.replace("+++", ">>>")])
def test_folded_footers_are_read(convert):
    assert read_footer(convert(render_description())).proposal_id == "p-1"
    assert has_footer(convert(f"Do it\n\n{render_ledger_footer('l-1')}"))


def test_unfolded_footers_of_released_versions_are_read():
    footer = "signoff `p-1` · revision 1 · digest `0a` · ledger `l-1` · fingerprint `0b`"
    assert read_footer(f"Text\n\n---\n\n{footer}") == ("p-1", "0b", "l-1")
    assert has_footer("Text\n\n---\n\nsignoff · ledger `l-1`")
