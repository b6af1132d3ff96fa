"""Rendering of payloads, diffs, secrets and options, and issue bodies in several parts."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from feedback.rendering.issue_text import (
    read_footer,
    render_continuation_comments,
    render_held_summary,
    render_proposal_issue,
    render_request_comments,
    render_step_issue,
)
from feedback.rendering.quoting import format_quote, truncate_text
from feedback.rendering.revision_diff import describe_changes
from feedback.sandbox.linear.markdown import rewrite_markdown
from feedback.tracker.linear.mapping import compute_checksum
from proposals.model.content import Content, get_option_labels
from proposals.model.fields import MAX_CONTENT_BYTES
from proposals.model.proposal import Proposal
from proposals.model.submission import check_displayable

CONTEXT = {"sightings": 3, "first_seen": "2026-01-02"}
DIFF = "diff --git a/run.py b/run.py\n--- a/run.py\n+++ b/run.py\n@@ -1,2 +1,3 @@\n keep\n-old\n+new\n+more\n"
TOKEN = "q7Zk2Lw9Xv4Tb8Nc1Rd5Hs3M"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
SECRETS = (
    f"curl -H 'Authorization: Bearer {TOKEN}'\ngit push https://bot:{TOKEN}@example.com/x\n"
    f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n{KEY_LINE}\n-----END PRIVATE KEY-----"
)


def build_proposal(what="Do it", **fields):
    content = Content(what, **fields)
    return Proposal("p-1", "p-1", content.fingerprint, content, 0, 0, revision=2)


def render_parts(**fields):
    proposal = build_proposal(**fields)
    return [render_proposal_issue(proposal, CONTEXT).description, *render_continuation_comments(proposal, CONTEXT)]


def render_payload(payload):
    (description,) = render_parts(payload=payload)
    return description


def extract_code_blocks(text, language):
    return "".join(
        token.content for token in MarkdownIt().parse(text) if token.info == language and token.tag == "code"
    )


def extract_file_list(text):
    spans = (span for token in MarkdownIt().parse(text) for span in token.children or ())
    return "".join(f"{span.content}\n" for span in spans if span.tag == "code" and re.match(r"\+\d+ -", span.content))


def build_long_diff(size):
    line = "+    let rows = vec![self.db.fetch(ids[{0}]), cfg.get(UTF-8)]; // see setup.sh, https://example.com/{0}\n"
    lines = [line.format(f"{number:05}") for number in range(size // len(line.format("00000")) - 1)]
    return f"--- /dev/null\n+++ b/src/db.rs\n@@ -0,0 +1,{len(lines)} @@\n" + "".join(lines)


def test_nested_multiline_text_is_shown_under_its_path():
    description = render_payload({"files": [{"path": "a", "body": "one\ntwo"}], "a.b": {"c": "three\nfour"}})
    assert '"body": <text 1>' in extract_code_blocks(description, "json")
    assert "> \\<text 1> at files\\[0].body:\n\n```\none\ntwo\n```" in description
    assert '> \\<text 2> at \\["a.b"].c:\n\n```\nthree\nfour\n```' in description


def test_distinct_payloads_render_differently():
    text, long_key = "x\ny", "k" * 50
    payloads = [1, "1", {}, "{}", text, [text], {"0": text}, {"a": {"b": text}}, {"a.b": text}, {"a": "<text 1>"}]
    payloads += [{f"{long_key}1": text}, {f"{long_key}2": text}, "x\r\ny", "x\r\ny\nz", "x\r\ny\r\nz", "x⟦CR⟧\ny\nz"]
    payloads += [DIFF, DIFF.replace("\n", "\r\n"), DIFF.replace("old\n", "old\r\n")]
    wide_text = "w" * 50
    payloads += [{"diff": DIFF}, wide_text, f" {wide_text} ", f"{wide_text}\n", f"{wide_text}\n\n", f"`{wide_text}`"]
    renderings = {
        re.sub("```json|digest `.*", lambda match: match[0][:3], render_payload(payload)) for payload in payloads
    }
    assert len(renderings) == len(payloads)


@pytest.mark.parametrize(
    ("diff", "expected_file_list"),
    [
        (DIFF, "+2 -1 changed: run.py\n"),
        (DIFF.replace("\n", "\r\n"), "+2 -1 changed: run.py\n"),
        ("--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- a/fake\n+++ b/fake\n", "+1 -1 changed: x\n"),
        (f"{DIFF}--- a/x\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "+2 -1 changed: run.py\n+0 -1 deleted: x\n"),
        ("diff --git a/x b/y\nrename from x\nrename to y\n", "+0 -0 renamed: x → y\n"),
        (DIFF.replace("a/run.py b/run.py", "a/README b/README"), ""),
        ("diff --git a/x b/x\nold mode 100644\nnew mode 100755\n", "+0 -0 mode 100644 to 100755: x\n"),
        ("diff --git i/x w/x\nnew file mode 100755\n", "+0 -0 new, executable: x\n"),
        ('diff --git "a/\\303\\251\\n+1" "b/\\303\\251\\n+1"\nnew file mode 100644\n', '+0 -0 new: "é\\n+1"\n'),
        (DIFF + "+uncounted\n", ""),
        (DIFF.replace("+1,3", "+1,9"), ""),
    ],
)
def test_file_list_of_a_diff_is_correct_or_absent(diff, expected_file_list):
    description = render_payload({"patch": diff})
    assert extract_file_list(description) == expected_file_list
    assert extract_code_blocks(description, "diff") == diff.replace("\r", "") + "\n"
    assert ("files are not listed" in description) == (not expected_file_list)


def test_a_malformed_diff_is_shown_with_its_error():
    assert "> Line 9 of the diff: the text is outside any hunk" in render_payload(DIFF + "rm -rf build\n")


def test_patch_commit_message_is_not_shown_as_changed_lines():
    message = f"From {'a' * 40} Mon Sep 17 00:00:00 2001\nSubject: Tune\n\n- first item\n+ second item\n---\n"
    description = render_payload(f"{message}{DIFF}-- \n2.50.0\n")
    assert extract_code_blocks(description, "diff") == DIFF + "\n"
    assert "which is not applied:\n\n> *1* `From aaa" in description
    assert "> *4* `- first item`" in description


@pytest.mark.parametrize("last_line", ["+++ x\n", "+x"])
def test_no_note_claims_crlf_for_a_line_that_is_committed_with_lf(last_line):
    description = render_payload(f"--- /dev/null\r\n+++ b/f\r\n@@ -0,0 +1,2 @@\r\n+a\r\n{last_line}")
    assert "CR LF" not in description
    assert f"+a⟦CR⟧\n{last_line}" in description


def test_crlf_diff_is_shown_without_carriage_return_placeholders():
    description = render_payload(re.sub("(keep|old|new|more)\n", "\\1\r\n", DIFF))
    assert extract_code_blocks(description, "diff") == DIFF + "\n"
    assert "all end in CR LF" in description


def test_the_largest_diff_is_shown_whole_in_parts():
    diff = build_long_diff(MAX_CONTENT_BYTES - 100)
    fields = {"payload": {"diff": diff}, "human_steps": ("Take a backup",)}
    check_displayable(Content("Do it", **fields), "test")
    first_part, *other_parts = parts = render_parts(**fields)
    assert "".join(extract_code_blocks(part, "diff") for part in parts) == diff + "\n"
    for number, part in enumerate(parts, 1):
        assert part.startswith(f"**Revision 2, part {number} of {len(parts)}**")
        assert len(rewrite_markdown(part.replace("```", "")).encode()) < 32_768  # even if Linear links inside code
        assert compute_checksum("", rewrite_markdown(part)) == compute_checksum("", part)
    assert all(
        phrase in first_part for phrase in (f"{len(other_parts)} more parts follow", "Take a backup", "Label it")
    )
    assert read_footer(rewrite_markdown(first_part)).proposal_id == "p-1"


def test_a_long_call_ends_with_how_to_answer():
    parts = render_request_comments(
        build_proposal(kind="call", tool="write", payload={"text": "word " * 20_000}), CONTEXT
    )
    assert ["`approve now`" in part for part in parts] == [False] * (len(parts) - 1) + [True]
    assert "".join(parts).count("word") == 20_000


def test_markdown_rewriting_of_a_large_issue_is_not_an_edit(harness):
    payload = {"files": [{"name": "setup.sh", "diff": build_long_diff(90_000)}]}
    identifier = harness.file_issue(
        "Fix ENG-42", why="See ENG-42, vec![1] and ![a](http://x.test) in run.sh", payload=payload
    )
    assert "[run.sh](<http://run.sh>)" in harness.linear.issue(identifier).description
    harness.owner.label(identifier, "Approved")
    harness.poll(2)
    assert harness.claim_job()["proposal"]["payload"] == payload


def test_secrets_are_masked_in_all_rendered_text():
    one_line = f'aws_secret_access_key = "{KEY_LINE}"'
    payload = {"a": [SECRETS, one_line], "X-Api-Key": TOKEN, f"Bearer {TOKEN}": "x\ny"}
    proposal = build_proposal(SECRETS, why=SECRETS, evidence=(SECRETS,), payload=payload)
    held_entry = {"sightings": 3, "content": {"what": f"{'a' * 370} https://bot:{TOKEN}@example.com"}}
    held_entry["rejection"] = {"identifier": "ENG-1", "status": "rejected", "what": SECRETS, "reason": SECRETS}
    texts = [
        *render_proposal_issue(proposal, CONTEXT),
        *render_request_comments(build_proposal(kind="call", tool="sh", payload=payload), CONTEXT),
        *render_step_issue(SECRETS, "ENG-1"),
        *render_held_summary([held_entry], "2026-01-01"),
        describe_changes(Content("Do it", payload="x"), proposal.content),
    ]
    assert [text for text in texts if TOKEN[:8] in text or KEY_LINE[:8] in text] == []
    assert "Bearer ⟦bearer token, 24 characters⟧" in texts[1]


def test_job_carries_the_secrets_that_the_issue_masks(harness):
    identifier = harness.file_issue(payload={"script": SECRETS})
    assert not re.search(f"{TOKEN}|{KEY_LINE}", harness.linear.issue(identifier).description)
    harness.owner.label(identifier, "Approved")
    harness.poll(2)
    assert harness.claim_job()["proposal"]["payload"] == {"script": SECRETS}


def test_an_agent_cannot_imitate_a_mask():
    mask = "⟦bearer token, 24 characters⟧"
    assert mask not in render_payload({"a": mask, "b": f"{mask}\nx", "c": json.dumps(mask, ensure_ascii=False)})


def test_truncation_exposes_no_part_of_a_secret():
    text = f"Push to https://bot:{TOKEN}@example.com now"
    assert not any(TOKEN[:2] in format_quote(truncate_text(text, width)) for width in range(1, len(text)))


def test_a_revision_highlights_the_words_that_changed():
    old_content = Content("Cache", why="a b c d e f g for 60 seconds", payload={"ttl": 60})
    changes = describe_changes(
        old_content, Content("Cache", why="a b c d e f g for *300* seconds", payload={"ttl": 300})
    )
    assert "> why: … e f g for ~~60~~ **\\*300\\*** seconds" in changes
    assert '> payload: "ttl": ~~60~~ **300**' in changes


@pytest.mark.parametrize(
    ("options", "expected_labels"),
    [(["red", "b"], "12"), (["2", "3", "5"], "ABC"), (["Two nodes", "all"], "AB"), (["b", "a", "7"], "BCD")],
)
def test_no_label_is_a_word_of_another_option(options, expected_labels):
    assert get_option_labels(options) == list(expected_labels)
    (comment,) = render_request_comments(build_proposal(kind="question", options=tuple(options)), CONTEXT)
    assert re.findall(r"\*\*Option (\w+)", comment) == list(expected_labels)
    assert f"option's {'number' if expected_labels.isdigit() else 'letter'}" in comment


def test_a_hundred_options_have_a_hundred_labels():
    assert len(set(get_option_labels([f"{number} GB" for number in range(100)])) - {"GB", "NO"}) == 100


@pytest.mark.parametrize("ledger_name", [None, "l-0a1b"])
def test_the_footer_names_the_ledger(ledger_name):
    proposal = build_proposal()
    footer = read_footer(
        rewrite_markdown(render_proposal_issue(proposal, CONTEXT | {"ledger": ledger_name}).description)
    )
    assert footer == ("p-1", proposal.content.fingerprint, ledger_name)


def test_step_and_question_request_a_code_when_codes_are_required():
    question = build_proposal(kind="question")
    for requires_code in (False, True):
        assert (
            "the code that was sent" in render_step_issue("Back up", "ENG-1", requires_code).description
        ) == requires_code
        assert ("before your answer" in render_request_comments(question, CONTEXT, requires_code)[0]) == requires_code
