"""The weekly report issue."""

import pytest

from proposals.ledger.issues import IssueRole
from proposals.times import WEEK
from tests.feedback.reports.ledgers import History, store_histories


def format_identifier(harness, number):
    return f"{harness.linear.team_key}-{number}"


def find_issue_record(harness, number):
    with harness.ledger.read() as tx:
        return tx.issues.find_by_reference(format_identifier(harness, number))


def test_weekly_report_is_disabled_by_default(harness):
    harness.poll(2)
    assert find_issue_record(harness, 1) is None


def test_one_comment_a_week_is_posted_on_one_issue_with_agent_text_quoted(harness):
    week_ago = harness.now() - WEEK
    store_histories(
        harness.ledger,
        [
            History(1, week_ago, "![x](http://a.example) @Owner")
            .file_issue(week_ago)
            .record_rejection(week_ago)
            .add_sighting(week_ago)
        ],
    )
    harness.configure(reports={"weekly": True})
    harness.poll(2)
    harness.configure()  # simulates a restart
    harness.poll(2)
    [summary] = harness.get_daemon_comments(format_identifier(harness, 1))
    assert "Accept rate: 0% (0 of 1" in summary
    assert "> ⟦!⟧" in summary
    assert "⟦@⟧Owner" in summary
    harness.owner.archive(format_identifier(harness, 1))
    harness.advance_clock(WEEK)
    harness.poll(3)
    assert "Accept rate: no data" in harness.get_daemon_comments(format_identifier(harness, 1))[1]
    assert len(harness.get_daemon_comments(format_identifier(harness, 1))) == 2
    assert find_issue_record(harness, 1).role == IssueRole.SUMMARY
    assert find_issue_record(harness, 2) is None


@pytest.mark.parametrize("is_readable", [True, False])
def test_deleted_report_issue_is_recreated(harness, monkeypatch, is_readable):
    harness.configure(reports={"weekly": True})
    harness.poll(2)
    harness.owner.trash(format_identifier(harness, 1))
    if not is_readable:
        read_snapshots, deleted_id = harness.tracker.read_snapshots, find_issue_record(harness, 1).id
        monkeypatch.setattr(
            harness.tracker,
            "read_snapshots",
            lambda ids: (
                (read_at, [snapshot for snapshot in snapshots if snapshot.issue.id != deleted_id])
                for read_at, snapshots in read_snapshots(ids)
            ),
        )
    harness.advance_clock(WEEK)
    for _ in range(9):
        harness.poll()
        harness.advance_clock(0 if is_readable else 45)
    assert [len(harness.get_daemon_comments(format_identifier(harness, number))) for number in (1, 2)] == [1, 1]
