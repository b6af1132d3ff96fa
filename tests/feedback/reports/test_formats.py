"""The output formats of `signoff report` and `signoff audit`."""

import csv
import io
import json
from tempfile import TemporaryDirectory

import pytest

from feedback.server import run_server
from tests.feedback.reports.ledgers import NOW, History, populate_ledger, store_histories

pytestmark = pytest.mark.slow

INJECTION_TEXT = '=HYPERLINK("x")\x1b[2J\u202e\nAccept rate: 100%'


def get_cli_output(harness, *args, **env):
    result = harness.run_cli(*args, **env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_every_format_is_the_same_over_the_socket(harness):
    populate_ledger(harness.ledger, 60, now=NOW - 400 * 86400)
    with TemporaryDirectory() as socket_directory:
        harness.configure(server={"socket": f"{socket_directory}/s"}, reports={"timezone": "Asia/Tokyo"})
        with run_server(harness.operations, harness.settings):
            for output_format in ("text", "csv", "json", "html"):
                args = ("report", "--format", output_format, "--until", "2025-11-01", "--by", "source")
                remote = get_cli_output(
                    harness, *args, SIGNOFF_URL=f"unix://{socket_directory}/s", SIGNOFF_CONFIG="absent.toml"
                )
                assert get_cli_output(harness, *args, "--output", "saved") == ""
                local = (harness.directory / "saved").read_text()
                assert "Asia/Tokyo" in remote
                assert "reviewer" in remote
                if output_format == "json":
                    assert json.loads(remote) | {"generated_at": 0} == json.loads(local) | {"generated_at": 0}
                elif output_format != "html":  # HTML contains its generation time
                    assert remote == local


@pytest.mark.parametrize(
    ("command", "expected_prefix"),
    [
        ("report -o r.HTML", "<!doctype html>"),
        ("report -o r.csv", "section,"),
        ("report -o r.json", '{"approved"'),
        ("report --format text -o r.html", "Too few"),
        ("audit -o a.csv", "at,"),
    ],
)
def test_output_file_extension_selects_the_format(harness, command, expected_prefix):
    get_cli_output(harness, *command.split())
    assert (harness.directory / command.split()[-1]).read_text().startswith(expected_prefix)


def test_audit_and_json_report_include_outcomes(harness):
    store_histories(
        harness.ledger,
        [
            History(1, 9)
            .file_issue(9)
            .record_approval(9)
            .record_application(9)
            .record_outcome(10, "helped")
            .record_outcome(11, "reverted")
        ],
    )
    audit_trail = [json.loads(line) for line in get_cli_output(harness, "audit").splitlines()]
    assert [entry["event"] for entry in audit_trail] == ["approved", "helped", "hurt", "revert_asked", "reverted"]
    assert audit_trail[2]["by"] == "owner-id"
    assert audit_trail[2]["text"] == "It got slower."
    assert audit_trail[4]["revision"] == 1
    report = json.loads(get_cli_output(harness, "report", "--json"))
    for counts in (report, report["categories"][""]):
        assert counts["helped"] == 0
        assert counts["hurt"] == 1
        assert counts["reverted"] == 1


def test_agent_text_is_inert_in_terminals_and_spreadsheets(harness):
    store_histories(
        harness.ledger,
        [
            History(1, 9, INJECTION_TEXT, category=INJECTION_TEXT, thread=" @SUM(1)")
            .file_issue(9)
            .record_rejection(9, "-1+1")
            .add_sighting(9)
        ],
    )
    text, report_csv, audit_trail = (
        get_cli_output(harness, *command.split()) for command in ("report", "report --format csv", "audit --format csv")
    )
    assert not set("\x1b\u202e") & set(text + report_csv)
    assert "\nAccept rate: 100%" not in text
    cells = [cell for row in csv.reader(io.StringIO(report_csv + audit_trail)) for cell in row]
    assert {"'-1+1", "' @SUM(1)"} <= set(cells)
    assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
    assert (
        json.loads(get_cli_output(harness, "report", "--json"))["categories"][INJECTION_TEXT.casefold()]["accept_rate"]
        == 0
    )


@pytest.mark.parametrize(
    ("args", "env", "expected_error"),
    [
        ("report --since soon", {}, "cannot parse 'soon'"),
        ("audit --output absent/file", {}, "Cannot write"),
        ("report", {"SIGNOFF_REPORTS__TIMEZONE": "../Mars"}, "IANA"),
    ],
)
def test_invalid_input_error_names_its_cause(harness, args, env, expected_error):
    result = harness.run_cli(*args.split(), **env)
    assert result.returncode == 2, result.stderr
    assert expected_error in result.stderr, result.stderr


def test_audit_lists_verdicts_refusals_and_steps(harness):
    issue = harness.file_issue(thread="run-7")
    harness.owner.comment(issue, "deepen")
    harness.poll()
    harness.finish_job(harness.claim_job(), output={"how": "Slowly", "human_steps": ["Make a key"]})
    harness.poll()
    for user in (harness.non_owner, harness.owner):
        harness.advance_clock(200)
        user.comment(issue, "approve")
        harness.poll()
    harness.advance_clock(200)
    [step] = json.loads(get_cli_output(harness, "report", "--json"))["steps"]
    assert step["what"] == "Make a key"
    assert step["issue"] == f"{harness.linear.team_key}-2"
    assert "Do 1 human step." in get_cli_output(harness, "report")
    harness.owner.comment(f"{harness.linear.team_key}-2", "done")
    harness.poll(2)
    harness.finish_job(harness.claim_job())
    audit_trail = [json.loads(line) for line in get_cli_output(harness, "audit").splitlines()]
    owner_id, non_owner_id = harness.owner.id, harness.non_owner.id
    assert [(entry["event"], entry["by"], entry["revision"]) for entry in audit_trail] == [
        ("deepened", owner_id, 1),
        ("refused", non_owner_id, 2),
        ("approved", owner_id, 2),
        ("step_done", owner_id, 2),
    ]
    assert {(entry["issue"], entry["thread"]) for entry in audit_trail} == {(issue, "run-7")}
    assert audit_trail[0]["digest"] != audit_trail[1]["digest"] == audit_trail[2]["digest"] == audit_trail[3]["digest"]
    assert get_cli_output(harness, "audit", "--until", "1d") == ""
