"""No output contains a submitted secret, and intake refuses a secret that cannot be masked."""

import json
import logging

import pytest

from feedback.cli.output import start_logging
from feedback.daemon import notify
from feedback.rendering.issue_text import render_proposal_issue
from proposals.errors import InputError
from proposals.logs import log_event
from proposals.model.content import Content
from proposals.model.proposal import Proposal
from proposals.times import WEEK

pytestmark = pytest.mark.slow

SECRET = "Zk4w" + "Rn8qLp2v"
ASSIGNMENT = f"DB_PASSWORD={SECRET}"
MASKED_ASSIGNMENT = "DB_PASSWORD=⟦password, 12 characters⟧"
AMBIGUOUS_ASSIGNMENT = f'DB_PASSWORD="{SECRET}; wipe-disks"'
PAYLOAD = {
    "password": SECRET,
    "argv": ["mysql", "--password", SECRET],
    "env": [{"name": "DB_PASSWORD", "value": SECRET}],
    "diff": f"--- a/.env\n+++ b/.env\n@@ -1 +1 @@\n-{ASSIGNMENT}old\n+{ASSIGNMENT}\n",
}


def read_tracker_text(harness):
    texts = []
    for issue in harness.linear.issues():
        texts += [issue.title, issue.description, *(comment.body for comment in issue.comments)]
    return "\n".join(texts)


def test_secret_reaches_the_job_but_neither_the_tracker_nor_a_report(harness):
    harness.configure(reports={"weekly": True})
    fields = dict.fromkeys(("why", "how", "category", "scope", "thread"), ASSIGNMENT)
    issue = harness.file_issue(
        f"Set {ASSIGNMENT}",
        **fields,
        evidence=[ASSIGNMENT, "A long line of evidence.\n" * 2000 + ASSIGNMENT],
        human_steps=[f"Export {ASSIGNMENT}"],
        payload=PAYLOAD,
    )
    assert harness.linear.issue(issue).title == f"Set {MASKED_ASSIGNMENT}"
    harness.owner.comment(issue, "deepen say more")
    harness.poll(2)
    harness.advance_clock(200)
    harness.finish_job(harness.claim_job("deepen"), output={"why": f"It needs {ASSIGNMENT}x"})
    harness.poll(2)
    harness.advance_clock(200)
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    harness.advance_clock(WEEK)
    harness.poll(2)

    reports = [harness.run_cli("report", "--format", name).stdout for name in ("text", "json", "csv", "html")]
    assert [MASKED_ASSIGNMENT in report for report in reports] == [True, False, True, True]  # JSON escapes the mask
    assert SECRET not in "".join([*reports, harness.run_cli("audit").stdout, harness.run_cli("list").stdout])

    step = next(candidate for candidate in harness.linear.issues() if candidate.title == f"Export {MASKED_ASSIGNMENT}")
    harness.owner.comment(step.identifier, "done")
    harness.poll(2)
    harness.advance_clock(200)
    harness.poll()
    job = harness.claim_job("approve")
    assert job["proposal"]["payload"] == PAYLOAD
    harness.finish_job(job, output={"summary": f"Exported {AMBIGUOUS_ASSIGNMENT}"})
    harness.poll(2)

    tracker_text = read_tracker_text(harness)
    for expected in ("Changed: why", "part 2 of", "Week of", "The agent reports"):
        assert expected in tracker_text
    assert SECRET not in tracker_text


def test_requests_and_citations_are_masked(harness):
    rejected = harness.file_issue(f"{'Rotate it. ' * 25}app:{SECRET}@tcp(db:3306)/shop", payload=PAYLOAD)
    harness.owner.comment(rejected, "reject")
    harness.poll(2)
    harness.file_issue("Change the connection settings", payload=PAYLOAD)
    harness.file_issue("Connect", kind="call", tool=ASSIGNMENT, payload=PAYLOAD)
    harness.file_issue("Which one?", kind="question", options=[ASSIGNMENT, "Neither"])

    tracker_text = read_tracker_text(harness)
    for expected in ("has the same payload as", "**Tool**", "**Option"):
        assert expected in tracker_text
    assert SECRET not in tracker_text


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("what", {"what": AMBIGUOUS_ASSIGNMENT}),
        ("how", {"how": AMBIGUOUS_ASSIGNMENT}),
        ("evidence", {"evidence": ["Seen twice", AMBIGUOUS_ASSIGNMENT]}),
        ("human_steps", {"human_steps": [AMBIGUOUS_ASSIGNMENT]}),
        ("options", {"kind": "question", "options": [AMBIGUOUS_ASSIGNMENT]}),
        ("tool", {"kind": "call", "tool": AMBIGUOUS_ASSIGNMENT}),
        ("payload", {"payload": {"db": [{"password": f"{SECRET} | wipe-disks"}]}}),
    ],
)
def test_intake_refuses_an_ambiguous_secret(harness, field, fields):
    with pytest.raises(InputError, match=rf"field '{field}' contains a secret .* by reference") as raised:
        harness.submit(**fields)
    assert SECRET not in str(raised.value)


def test_check_and_revise_refuse_an_ambiguous_secret(harness):
    proposal_id = harness.submit()["id"]
    for arguments in (("check", "--what", "Connect"), ("revise", proposal_id)):
        result = harness.run_cli(*arguments, "--how", AMBIGUOUS_ASSIGNMENT)
        assert result.returncode == 2
        assert "field 'how' contains a secret" in result.stderr
        assert SECRET not in result.stdout + result.stderr


def test_stored_ambiguous_value_is_shown_whole():
    content = Content("Connect", payload={"password": "a; wipe-disks"})
    proposal = Proposal("p1", "p1", content.fingerprint, content, 0, 0)
    assert (
        '"password": "a; wipe-disks"'
        in render_proposal_issue(proposal, {"sightings": 1, "first_seen": "2026-01-02"}).description
    )


def test_announcement_is_masked():
    assert notify.sanitize_agent_text(f"Set\n{ASSIGNMENT}") == f"Set {MASKED_ASSIGNMENT}"


def test_log_fields_are_masked_by_name_and_before_escaping(capsys, monkeypatch):
    logger = logging.getLogger("signoff")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    start_logging("json")
    log_event("failed", password=SECRET, error=ValueError(f"db:\n  password: {SECRET}\n"))
    record = json.loads(capsys.readouterr().err)
    assert record["password"] == "⟦password, 12 characters⟧"
    assert record["error"] == "db:\n  password: ⟦password, 12 characters⟧\n"
