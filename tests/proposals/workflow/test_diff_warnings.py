"""The `warnings` of `submit`, `check` and `revise`, and the `diff` argument of `revise`."""

import pytest

from proposals import Agent
from proposals.errors import InputError

DIFF = "--- a/prompt.md\n+++ b/prompt.md\n@@ -1,2 +1,2 @@\n Be brief.\n-Guess.\n+Ask.\n"
MISCOUNTED_DIFF = DIFF.replace("-1,2 +1,2", "-1,5 +1,5")


@pytest.fixture(params=["submit", "check", "revise"])
def get_warnings(request, harness):
    """A function that sends a payload with one of the three operations, and returns the reply's `warnings`."""

    def send_payload(payload):
        if request.param == "revise":
            return harness.operations.revise(harness.submit()["id"], {"payload": payload})["warnings"]
        [reply] = getattr(harness.operations, request.param)([("test", {"what": "Ask", "payload": payload})])
        return reply["warnings"]

    return send_payload


@pytest.mark.parametrize("payload", [None, "Prose", {"retries": 2}, {"diff": DIFF}])
def test_valid_or_absent_diff_has_no_warnings(get_warnings, payload):
    assert get_warnings(payload) == []


@pytest.mark.parametrize("payload", [MISCOUNTED_DIFF, {"diff": MISCOUNTED_DIFF}], ids=["string", "object"])
def test_wrong_hunk_count_is_reported_as_repairable(get_warnings, payload):
    [warning] = get_warnings(payload)
    assert warning.startswith("Line 3 of the diff: wrong hunk count")
    assert warning.endswith("Preflight may repair this.")


def test_surrounding_prose_is_reported_as_unrepairable(get_warnings):
    [warning] = get_warnings({"diff": f"Here is the change:\n{DIFF}"})
    assert warning.startswith("Line 1 of the diff: the text is outside any hunk")
    assert warning.endswith("Preflight cannot repair this.")


def test_warning_names_the_later_error_that_prevents_repair(harness):
    [warning] = harness.submit(payload={"diff": f"{DIFF.replace('-1,2 +1,2 @@', '')}That is all.\n"})["warnings"]
    assert "Preflight cannot repair this. Line 7 of the diff" in warning


def test_diff_argument_of_a_call_is_not_parsed(harness):
    assert harness.submit(kind="call", tool="patch", payload={"diff": MISCOUNTED_DIFF})["warnings"] == []


def test_python_reply_has_warnings_from_the_daemon(signoff_owner):
    with Agent() as agent:
        [warning] = agent.propose("Ask", payload={"diff": MISCOUNTED_DIFF}).warnings
    assert "wrong hunk count" in warning


def test_revise_with_diff_keeps_the_payload_keys_of_a_pending_revision(harness):
    issue = harness.file_issue(payload={"diff": MISCOUNTED_DIFF, "ticket": 1})
    harness.operations.revise(issue, {"payload": {"diff": MISCOUNTED_DIFF, "ticket": 2}})
    harness.operations.revise(issue, {}, DIFF)
    harness.poll()
    assert harness.show(issue)["payload"] == {"diff": DIFF, "ticket": 2}


@pytest.mark.parametrize("payload", [None, MISCOUNTED_DIFF])
def test_revise_with_diff_replaces_an_absent_or_string_diff(harness, payload):
    proposal_id = harness.submit(payload=payload)["id"]
    harness.operations.revise(proposal_id, {}, DIFF)
    assert harness.show(proposal_id)["payload"] == {"diff": DIFF}


def test_revise_with_diff_refuses_to_discard_another_payload(harness):
    with pytest.raises(InputError, match="'payload' is not a JSON object"):
        harness.operations.revise(harness.submit(payload=["keep"])["id"], {}, DIFF)
