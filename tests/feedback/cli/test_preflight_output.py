"""The preflight result in the output of `work`, `list`, `show` and `submit`."""

import json

import pytest

from feedback.cli.output import format_preflight

FAILED_REPORT = {"status": "failed", "reason": "No such file.\n\x1b[2Jpreflight: passed", "base_commit": "a" * 40}


def configure_preflight_handler(harness, report):
    harness.configure(handlers={"preflight": ["printf", "%s", json.dumps(report)]})


@pytest.mark.parametrize("command", ["work", "list", "show", "submit"])
def test_text_output_quotes_the_cause_of_a_failure_once(harness, command):
    proposal_id = harness.submit("Ask", promote=True)["id"]
    configure_preflight_handler(harness, FAILED_REPORT)
    output = harness.run_cli("work", "--once").stdout
    arguments = {"list": [], "show": [proposal_id], "submit": ["--what", "Ask", "--source", "other"]}
    if command != "work":
        output = harness.run_cli(command, *arguments[command]).stdout
    assert "preflight: failed on aaaaaaaaaaaa\n" in output
    assert "  | No such file.\n" in output
    assert output.count("No such file.") == 1
    assert "\x1b" not in output


def test_work_json_has_the_recorded_result(harness):
    harness.submit(promote=True)
    configure_preflight_handler(harness, FAILED_REPORT)
    assert json.loads(harness.run_cli("work", "--once", "--json").stdout)["preflight"]["status"] == "failed"


@pytest.mark.parametrize(
    ("before", "after", "lower_is_better", "expected_text"),
    [
        (0.7, 0.9, False, "0.7 -> 0.9 (better)"),
        (0.7, 0.9, True, "0.7 -> 0.9 (worse)"),
        (30.0, 24.0, True, "30 -> 24 (better)"),
        (1, 1, False, "1 -> 1 (unchanged)"),
        (None, 0.9, False, "0.9"),
    ],
)
def test_metric_shows_its_direction(before, after, lower_is_better, expected_text):
    metrics = {"score": {"before": before, "after": after, "lower_is_better": lower_is_better}}
    _, line = format_preflight({"status": "passed", "reason": None, "base_commit": None, "metrics": metrics})
    assert line == f"    score: {expected_text}"
