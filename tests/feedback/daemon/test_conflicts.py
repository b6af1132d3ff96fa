"""Open proposals that change the same lines name each other."""

from dataclasses import replace

import pytest

from feedback.daemon.conflicts import extract_conflict_keys, find_conflicts
from feedback.daemon.issues import IssueState
from feedback.rendering.issue_text import render_proposal_issue
from feedback.tracker.protocol import IssueUpdate
from proposals.times import HOUR

pytestmark = pytest.mark.slow

CREATION = "--- /dev/null\n+++ b/config\n@@ -0,0 +1 @@\n+x\n"
DELETION = "--- a/config\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"
RENAME = "diff --git a/config b/other\nrename from config\nrename to other\n"
COPY = "diff --git a/config b/other\ncopy from config\ncopy to other\n"


def build_diff(*lines, start=1, path="config"):
    old_count, new_count = (sum(line[0] in signs for line in lines) for signs in (" -", " +"))
    return "\n".join([f"--- a/{path}", f"+++ b/{path}", f"@@ -{start},{old_count} +{start},{new_count} @@", *lines, ""])


EDIT = build_diff(" a", "-b", "+B", " c")


def file_edit(harness, value, **fields):
    return harness.file_issue(
        f"Set b to {value}", payload={"diff": build_diff(" a", "-b", f"+{value}", " c")}, **fields
    )


def get_conflict_line(harness, issue):
    return next((line for line in harness.linear.issue(issue).description.split("\n") if "same lines" in line), "")


def count_writes(harness):
    return sum(request.is_write for request in harness.linear.requests)


@pytest.mark.parametrize(
    ("first", "second", "is_conflict"),
    [
        pytest.param(EDIT, build_diff("-b", "+X", start=2), True, id="same line number"),
        pytest.param(EDIT, build_diff(" a", "-b", " c", start=9), True, id="same neighbours"),
        pytest.param(EDIT, build_diff(" x", "-b", " y", start=9), False, id="same text elsewhere"),
        pytest.param(build_diff("-b", "+X"), build_diff("-b", "+Y", start=9), False, id="no context"),
        pytest.param(EDIT, build_diff(" a", " b", "-c", "+C"), False, id="adjacent line"),
        pytest.param(EDIT, build_diff(" a", "-b", "+B", " c", path="other"), False, id="other path"),
        pytest.param(build_diff(" a", "+x"), build_diff(" a", "+y"), False, id="insertions"),
        pytest.param(CREATION, CREATION, True, id="two creations"),
        pytest.param(DELETION, EDIT, True, id="deletion and edit"),
        pytest.param(RENAME, EDIT, True, id="rename and edit"),
        pytest.param(COPY, EDIT, False, id="copy and edit"),
        pytest.param(COPY, RENAME, True, id="same target"),
        pytest.param("@@\n-b\n", EDIT, False, id="syntax error"),
    ],
)
def test_conflict_detection(first, second, is_conflict):
    conflicts = find_conflicts({"first": extract_conflict_keys(first), "second": extract_conflict_keys(second)})
    assert conflicts == ({"first": ["second"], "second": ["first"]} if is_conflict else {})


def test_conflict_lists_are_bounded():
    conflicts = find_conflicts(dict.fromkeys(map(str, range(2000)), extract_conflict_keys(EDIT)))
    assert len(conflicts) == 2000
    assert {len(others) for others in conflicts.values()} == {11}


def test_each_issue_names_the_other_without_a_comment(harness):
    first, second = file_edit(harness, 1), file_edit(harness, 2)
    harness.poll()
    assert second in get_conflict_line(harness, first)
    assert first in get_conflict_line(harness, second)
    assert len(harness.get_daemon_comments(first)) == 1


def test_conflict_is_shown_with_the_review_request_after_the_quiet_period(harness):
    harness.configure(linear={"quiet_seconds": 190})
    first, second = file_edit(harness, 1, age=0), file_edit(harness, 2, age=5)
    harness.poll(2)
    assert "UpdateIssue" not in {request.operation for request in harness.linear.requests}
    harness.advance_clock(200)
    harness.poll()
    assert second in get_conflict_line(harness, first)


def test_revision_updates_the_conflicts_of_both_issues(harness):
    first = file_edit(harness, 1)
    second = harness.file_issue("Change another file", payload={"diff": build_diff("-b", "+B", path="other")})
    harness.operations.revise(second, {"payload": {"diff": EDIT}})
    harness.poll()
    assert second in get_conflict_line(harness, first)
    assert first in get_conflict_line(harness, second)


def test_verdict_costs_two_writes_and_the_sweep_removes_the_ended_conflict(harness):
    first, second = file_edit(harness, 1), file_edit(harness, 2)
    harness.poll(3)
    write_count = count_writes(harness)
    harness.owner.comment(first, "reject")
    harness.poll(3)
    assert count_writes(harness) - write_count == 2
    harness.advance_clock(HOUR)
    harness.poll()
    assert get_conflict_line(harness, second) == ""


def test_idle_poll_after_a_restart_is_one_request(harness):
    file_edit(harness, 1)
    file_edit(harness, 2)
    harness.poll(3)
    harness.configure()
    request_count = len(harness.linear.requests)
    harness.poll()
    assert len(harness.linear.requests) - request_count == 1


def convert_to_earlier_release(harness, issue):
    """Remove the preflight record and the header, which an earlier release did not write."""
    with harness.ledger.write() as tx:
        state = IssueState.from_record(tx.issues.find_by_reference(issue))
        proposal = replace(tx.proposals.get(state.record.proposal_id), preflight=None, is_preflight_requested=False)
        metadata = {key: value for key, value in state.sync_state.metadata.items() if key != "conflicts"}
        written = harness.tracker.update_issue(state.id, IssueUpdate(*render_proposal_issue(proposal, metadata)))
        state.sync_state = replace(state.sync_state, metadata=metadata).reset_baseline(written, "")
        state.save(tx)
        tx.proposals.save([proposal])


def test_issues_of_an_earlier_release_are_rewritten_only_for_a_new_conflict(harness):
    old_issues = file_edit(harness, 1), file_edit(harness, 2)
    harness.poll(2)
    for issue in old_issues:
        convert_to_earlier_release(harness, issue)
    harness.configure()
    write_count = count_writes(harness)
    harness.advance_clock(HOUR)
    harness.poll(2)
    assert count_writes(harness) == write_count
    new_issue = file_edit(harness, 3)
    harness.poll()
    assert new_issue in get_conflict_line(harness, old_issues[0])
