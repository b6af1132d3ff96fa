"""The `--diff` option of `submit`, `check` and `revise`."""

import codecs

import pytest

from proposals.model.fields import MAX_CONTENT_BYTES

pytestmark = pytest.mark.slow

DIFF = "--- a/prompt.md\n+++ b/prompt.md\n@@ -1,2 +1,2 @@\n Be brief.\n-Guess.\n+Ask.\n"
CRLF_DIFF = DIFF.replace(".\n", ".\r\n")


def get_stored_payload(harness):
    [proposal] = harness.operations.list_proposals()
    return proposal["payload"]


@pytest.mark.parametrize(
    ("data", "expected_diff"),
    [(DIFF.encode(), DIFF), (CRLF_DIFF.encode(), CRLF_DIFF), (codecs.BOM_UTF8 + DIFF.encode(), DIFF)],
    ids=["lf", "crlf", "bom"],
)
def test_submit_keeps_line_endings_and_other_payload_keys(harness, data, expected_diff):
    (harness.directory / "change.diff").write_bytes(data)
    harness.run_cli("submit", "--what", "Ask", "--payload", '{"ticket": 7}', "--diff", "change.diff")
    assert get_stored_payload(harness) == {"ticket": 7, "diff": expected_diff}


def test_diff_from_standard_input_is_combined_with_a_json_file(harness):
    (harness.directory / "idea.json").write_text('{"what": "Ask"}')
    harness.run_cli("submit", "idea.json", "--diff", "-", stdin=CRLF_DIFF)
    assert get_stored_payload(harness) == {"diff": CRLF_DIFF}


def test_diff_file_is_combined_with_json_from_standard_input(harness):
    (harness.directory / "change.diff").write_text(DIFF)
    harness.run_cli("submit", "--diff", "change.diff", stdin='{"what": "Ask"}')
    assert get_stored_payload(harness) == {"diff": DIFF}


def test_revise_keeps_the_other_keys_of_the_stored_payload(harness):
    proposal_id = harness.submit(payload={"ticket": 7, "diff": CRLF_DIFF})["id"]
    harness.run_cli("revise", proposal_id, "--diff", "-", stdin=DIFF)
    assert get_stored_payload(harness) == {"ticket": 7, "diff": DIFF}


@pytest.mark.parametrize("command", ["submit", "check", "revise"])
def test_text_output_shows_a_syntax_error(harness, command):
    arguments = [harness.submit()["id"]] if command == "revise" else ["--what", "Ask"]
    result = harness.run_cli(command, *arguments, "--diff", "-", stdin=DIFF.replace("-1,2", "-1,9"))
    assert result.returncode == 0
    assert "\n  warning: Line 3 of the diff: wrong hunk count" in result.stdout


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        (None, "'change.diff': No such file"),
        (b" \n", "change.diff: the diff is empty"),
        (b"+" * (MAX_CONTENT_BYTES + 1), "change.diff: the diff is larger than 256 KiB"),
        (DIFF.replace("Ask", "Café").encode("latin-1"), "change.diff, line 6: the diff is not valid UTF-8"),
        (DIFF.encode("utf-16"), "change.diff, line 1: the diff is not valid UTF-8"),
    ],
    ids=["missing", "empty", "oversized", "latin-1", "utf-16"],
)
def test_unusable_file_is_refused(harness, data, expected_error):
    if data is not None:
        (harness.directory / "change.diff").write_bytes(data)
    result = harness.run_cli("submit", "--what", "Ask", "--diff", "change.diff")
    assert result.returncode == 2
    assert expected_error in result.stderr


@pytest.mark.parametrize("arguments", ["submit -", "submit", "check /dev/stdin", "revise p-1 -"])
def test_standard_input_cannot_supply_both_the_diff_and_the_fields(harness, arguments):
    result = harness.run_cli(*arguments.split(), "--diff", "-", stdin=DIFF)
    assert result.returncode == 2
    assert "either --diff or the other fields" in result.stderr


@pytest.mark.parametrize(
    ("submissions", "expected_error"),
    [('{"what": "a"}\n{"what": "b"}', "exactly one proposal"), ('{"what": "a", "payload": [1]}', "not a JSON object")],
)
def test_diff_needs_one_proposal_with_an_object_payload(harness, submissions, expected_error):
    (harness.directory / "change.diff").write_text(DIFF)
    result = harness.run_cli("submit", "-", "--diff", "change.diff", stdin=submissions)
    assert result.returncode == 2
    assert expected_error in result.stderr
