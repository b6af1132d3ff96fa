"""The commands with which an agent corrects its proposals: `revise`, `withdraw` and `rejections`."""

import pytest

from tests.feedback.cli.test_commands import parse_json_lines

pytestmark = pytest.mark.slow


def test_repeat_reports_ignored_fields_and_revise_applies_them(harness):
    issue = harness.file_issue("Retry fetches", payload={"retries": 0})
    proposal_id = harness.show(issue)["id"]
    output = harness.run_cli("submit", "--what", "Retry fetches", "--payload", '{"retries": 3}', "--thread", "b").stdout
    assert f"not taken: payload. To change that, use `signoff revise {proposal_id} --payload ...`" in output
    assert "not taken: thread. To change that, withdraw" in output
    [reply] = parse_json_lines(harness.run_cli("revise", issue, "-", "--json", stdin='{"payload": {"retries": 3}}'))
    assert reply["id"] == proposal_id
    assert reply["changed"] == ["payload"]
    assert "changed why" in harness.run_cli("revise", proposal_id, "--why", "Fetches fail").stdout
    multiple_objects_result = harness.run_cli("revise", proposal_id, stdin='{"why": "a"} {"why": "b"}')
    assert multiple_objects_result.returncode == 2
    assert "one JSON object" in multiple_objects_result.stderr
    harness.poll()
    assert [harness.show(proposal_id)[name] for name in ("payload", "why")] == [{"retries": 3}, "Fetches fail"]


def test_withdraw_accepts_an_id_or_a_thread(harness):
    issue, unfiled_id = harness.file_issue(), harness.submit("Trim the logs", thread="run")["id"]
    assert harness.run_cli("withdraw", issue, "ENG-99").returncode == 2
    assert harness.get_status(issue) == "awaiting"
    [withdrawn] = parse_json_lines(harness.run_cli("withdraw", issue, "--reason", "It is stale", "--json"))
    assert withdrawn["status"] == "lapsed"
    assert withdrawn["issue"]["identifier"] == issue
    assert harness.run_cli("withdraw", "--thread", "run").stdout == f"{unfiled_id}  withdrawn\n"
    harness.poll()
    assert "It is stale" in harness.get_daemon_comments(issue)[-1]


def test_rejections_json_output_is_not_truncated(harness):
    harness.configure(promotion={"max_open": 25, "max_per_day": 25}, matching={"lookalikes": False})
    proposal_ids = [harness.submit(f"Idea {n}: {'at length ' * 30}", promote=True)["id"] for n in range(25)]
    harness.poll(3)
    harness.advance_clock(200)
    for proposal_id in proposal_ids:
        harness.owner.comment(harness.show(proposal_id)["issue"]["identifier"], "reject")
    harness.poll(3)
    assert len(parse_json_lines(harness.run_cli("rejections", "--json"))) == 25
    assert "left out" in harness.run_cli("rejections").stdout
