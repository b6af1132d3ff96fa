"""Validation of a preflight handler's untrusted output."""

import json
from dataclasses import asdict

import pytest
from hypothesis import given, strategies as st

from proposals.model.preflight import MAX_METRICS, FileSize, Metric, Preflight
from proposals.model.preflight_report import MAX_REASON_LENGTH, parse_report

KEYS = st.sampled_from(
    ["status", "reason", "base_commit", "metrics", "files", "diff", "before", "after", "path", "bytes_before", "\0"]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()) | st.just("failed"),
    lambda children: st.lists(children) | st.dictionaries(KEYS, children),
    max_leaves=10,
)


def parse_result(**report):
    return parse_report(json.dumps(report), "d1").result


@pytest.mark.parametrize("output", ["", "ok", "[1]", "{", "{}", "[" * 100_000], ids=lambda output: output[:5])
def test_output_without_a_report_passes(output):
    assert parse_report(output, "d1").result.status == "passed"


@pytest.mark.parametrize("status", ["error", False, ["passed"]], ids=str)
def test_unknown_status_leaves_the_content_unchecked(status):
    assert parse_result(status=status).status == "pending"


@pytest.mark.parametrize("number", ["NaN", "1e999", "9" * 5000], ids=lambda number: number[:5])
def test_invalid_metric_does_not_hide_a_failure(number):
    result = parse_report(f'{{"status": "failed", "metrics": {{"cost": {number}}}}}', "d1").result
    assert result.status == "failed"
    assert result.metrics == ()


def test_failed_report_does_not_replace_the_diff():
    assert parse_report('{"status": "failed", "diff": "x"}', "d1").diff is None


def test_valid_entries_are_kept_beside_invalid_ones():
    metrics = {"score": 3, "cost": {"before": 2, "after": 1, "lower_is_better": True}, "flag": True, "text": "1"}
    files = [{"path": "a", "bytes_before": 1, "bytes_after": 2}, {"path": "b", "bytes_before": -1, "bytes_after": 2}]
    result = parse_result(metrics=metrics, files=files, base_commit="`@owner`")
    assert result.metrics == (Metric("score", None, 3), Metric("cost", 2, 1, lower_is_better=True))
    assert result.files == (FileSize("a", 1, 2),)
    assert result.base_commit is None


def test_report_is_bounded():
    result = parse_result(reason="word " * 100_000, metrics={f"m{number}": 1 for number in range(100)})
    assert len(result.reason) == MAX_REASON_LENGTH
    assert len(result.metrics) == MAX_METRICS


def test_secret_is_masked_in_every_field():
    token = "ghp_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0hJ2lM4"
    files = [{"path": token, "bytes_before": 1, "bytes_after": 2}]
    assert token not in str(parse_result(reason=token, base_commit=token, metrics={token: 1}, files=files))


@given(st.dictionaries(KEYS, JSON_VALUES))
def test_any_report_gives_a_storable_record(report):
    result = parse_result(**report)
    stored = json.dumps(asdict(result), allow_nan=False, ensure_ascii=False).encode()
    assert b"\\u0000" not in stored
    assert Preflight.from_json(json.loads(stored)) == result
