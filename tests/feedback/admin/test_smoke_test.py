"""The live smoke test of `signoff doctor --live`."""

import json
import signal
import subprocess
import time

import pytest

from feedback.admin.smoke_test import SMOKE_TEST_PROPOSAL, OperatorConsole, run_smoke_test
from feedback.tracker.linear.probes import PROBE_ISSUE_TITLE
from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow


def find_issue_by_title(harness, title):
    return next((issue for issue in harness.linear.issues() if title in issue.title), None)


def approve_smoke_test_issue(harness, role):
    """Add the Approved label and a comment as `role`, once the smoke test issue mentions the owner."""
    issue = find_issue_by_title(harness, SMOKE_TEST_PROPOSAL["what"])
    if role and issue and len(issue.comments) == 1 and "Approved" not in issue.label_names:
        getattr(harness, role).label(issue, "Approved")
        getattr(harness, role).comment(issue, "/approve")


def run_with_operator(harness, role="owner", quiet_seconds=190, on_sleep=lambda: None, push_received=None):
    harness.configure(linear={"quiet_seconds": quiet_seconds})

    def advance_time(seconds):
        on_sleep()
        harness.advance_clock(
            max(seconds, 65)
            if find_issue_by_title(harness, PROBE_ISSUE_TITLE) and not harness.linear.mentions(harness.owner)
            else seconds
        )
        approve_smoke_test_issue(harness, role)

    operator = OperatorConsole(print, lambda question: push_received, harness.now, advance_time)
    return {
        finding.check: finding
        for finding in run_smoke_test(harness.settings, harness.daemon.context.workspace, 9, operator)
    }


def list_checks_at_level(findings, level):
    return [check for check, finding in findings.items() if finding.level == level]


@pytest.mark.parametrize(
    ("role", "quiet_seconds", "expected_failures"),
    [
        ("owner", 190, []),
        ("non_owner", 190, ["tap", "comment"]),
        ("owner", 0, ["tap"]),
        (None, 190, ["tap", "comment"]),
    ],
)
def test_only_attributable_owner_actions_pass(harness, role, quiet_seconds, expected_failures):
    findings = run_with_operator(harness, role, quiet_seconds)
    assert list_checks_at_level(findings, "failed") == expected_failures
    assert {"filing", "mention", "tamper", "clean-up"} <= set(list_checks_at_level(findings, "ok"))
    assert [issue.archived for issue in harness.linear.issues()] == [True, True]


def test_unattempted_checks_are_reported_as_not_observed(harness):
    findings = run_with_operator(harness, role=None)
    unknown_checks = list_checks_at_level(findings, "unknown")
    assert unknown_checks == ["opening", "typed", "synced", "early", "parent", "push, assign", "push, ask"]
    assert all(findings[check].detail.startswith("Not observed") for check in unknown_checks)


QUIRKS_AND_FINDINGS = [
    (
        {"close_parents": "closer"},
        {
            "early": "left no history",
            "comment bump": "did not move",
            "label stamp": "did not move",
            "history lag": "first read",
            "merging": "shared one",
            "add, remove": "cancelled out",
            "parent": "whoever closed",
            "comment size": "250,000 characters was stored whole",
            "card text": "Linear",
            "fence": "byte for byte",
            "opening": "unchanged",
            "typed": "'/approve'",
            "push, ask": "a push notification arrived",
        },
    ),
    (
        {"gap_seconds": 0, "merge_seconds": 0, "comment_bumps_issue": True, "use_bumps_label": True},
        {
            "early": "left history",
            "comment bump": "comment moved",
            "label stamp": "label moved",
            "merging": "an entry each, with the team's groupIssueHistory off",
            "add, remove": "as both",
        },
    ),
    (
        {"add_then_remove": "delete", "history_lag": 1.5, "comment_limit": 70_000, "close_parents": "automation"},
        {
            "add, remove": "left no history entry",
            "history lag": "about 2 s",
            "comment size": "65,000 characters was stored whole. One of 100,000",
            "parent": "an automation",
        },
    ),
]


@pytest.mark.parametrize(("quirks", "expected"), QUIRKS_AND_FINDINGS)
def test_findings_describe_the_workspace_behaviour(harness, quirks, expected):
    for name, value in quirks.items():
        setattr(harness.linear.quirks, name, value)

    def move_early():
        if (probe := find_issue_by_title(harness, PROBE_ISSUE_TITLE)).updated_at == probe.created_at:
            harness.owner.move(probe, "Backlog")

    findings = run_with_operator(harness, on_sleep=move_early, push_received=True)
    assert list_checks_at_level(findings, "failed") == []
    # With history lag, the comment decides before the label's author is known.
    assert list_checks_at_level(findings, "warning") == ["tap"] * ("history_lag" in quirks)
    for check, expected_detail in expected.items():
        assert findings[check].level == "observed", findings[check]
        assert expected_detail in findings[check].detail, findings[check]
    assert all(issue.archived for issue in harness.linear.issues())


def test_modified_description_and_small_comment_limit_are_warnings(harness):
    harness.linear.quirks.comment_limit = 10_000
    pending_replacements = ["Tag it"]

    def edit_description_once():
        if pending_replacements:
            issue = find_issue_by_title(harness, SMOKE_TEST_PROPOSAL["what"])
            harness.owner.edit(issue, description=issue.description.replace("Label it", pending_replacements.pop()))

    findings = run_with_operator(harness, on_sleep=edit_description_once)
    assert list_checks_at_level(findings, "warning") == ["opening", "comment size"]
    assert "+ Tag it" in findings["opening"].detail


def test_refused_issue_creation_fails_with_the_trackers_reason(harness):
    harness.linear.quirks.issue_cap = 0
    findings = run_with_operator(harness)
    assert list(findings) == ["filing", "clean-up"]
    assert findings["filing"].level == "failed"
    assert "allows no more issues" in findings["filing"].detail


def test_real_issues_and_ledger_are_not_touched(harness):
    real_issue = harness.file_issue()
    harness.owner.label(real_issue, "Approved")
    proposal_before = harness.show(real_issue)
    harness.linear.requests.clear()
    assert (
        list_checks_at_level(
            run_with_operator(harness, on_sleep=lambda: harness.owner.set_priority(real_issue, 1)), "failed"
        )
        == []
    )
    assert proposal_before["issue"]["id"] not in json.dumps([request.variables for request in harness.linear.requests])
    polls = [request.variables for request in harness.linear.requests if request.operation == "Poll"]
    assert all("updatedAt" in poll["issues"] and "updatedAt" in poll["comments"] for poll in polls)
    assert harness.show(real_issue)["events"] == proposal_before["events"]


def test_running_daemon_ignores_the_smoke_test_issue(harness):
    real_issue = harness.file_issue()
    harness.owner.label(real_issue, "Approved")
    harness.poll()  # poll first: in this test, unlike production, both daemons share a log
    assert list_checks_at_level(run_with_operator(harness, on_sleep=harness.poll), "failed") == []
    harness.poll(2)
    with harness.ledger.read() as tx:
        assert tx.proposals.count_by_status() == {"approved": 1}


@pytest.mark.parametrize("is_terminated", [False, True])
def test_command_archives_its_issues_even_when_terminated(harness, is_terminated):
    (harness.directory / "signoff.toml").chmod(0o600)
    harness.linear.quirks.gap_seconds = 0
    command = [*SIGNOFF, "doctor", "--live", "--json", "--wait", "30"]
    with subprocess.Popen(command, env=harness.build_environment(), stdout=subprocess.PIPE, text=True) as doctor:
        while doctor.poll() is None and not find_issue_by_title(harness, PROBE_ISSUE_TITLE):
            time.sleep(0.05)
        if is_terminated:
            doctor.send_signal(signal.SIGTERM)
        else:
            approve_smoke_test_issue(harness, "owner")
        levels = {finding["check"]: finding["level"] for finding in map(json.loads, doctor.stdout)}
    assert (doctor.returncode != 0) == is_terminated
    assert levels.get("tap") == (None if is_terminated else "ok")
    assert [issue.archived for issue in harness.linear.issues()] == [True, True]
