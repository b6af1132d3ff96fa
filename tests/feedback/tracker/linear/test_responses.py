import logging
import traceback
from datetime import datetime

import httpx
import pytest

from feedback.settings import LinearSettings
from feedback.tracker.linear.adapter import LinearTracker
from feedback.tracker.linear.mapping import format_timestamp
from feedback.tracker.protocol import (
    CredentialError,
    DeclinedError,
    IssueCapError,
    IssueUpdate,
    RateLimitedError,
    TrackerError,
    UnavailableError,
)

URL = "https://linear.test"
API_KEY = "lin_api_hunter2"
ISSUE_RESPONSE = {"data": {"issue": {"id": "1", "identifier": "ENG-1"}}}


@pytest.fixture
def sleep_durations():
    return []


@pytest.fixture
def linear(sleep_durations):
    with LinearTracker(LinearSettings(url=URL, api_key=API_KEY), sleep=sleep_durations.append) as linear:
        yield linear


@pytest.fixture
def route(respx_mock):
    return respx_mock.post(f"{URL}/graphql")


def build_error_response(status, error_type, data=None, headers=None):
    errors = [{"message": f"no, {API_KEY}", "extensions": {"type": error_type}}]
    return httpx.Response(status, json={"errors": errors, "data": data}, headers=headers)


def build_quota_headers(name, remaining, limit):
    prefix = f"X-RateLimit-{name}"
    return {f"{prefix}-Remaining": str(remaining), f"{prefix}-Limit": str(limit), f"{prefix}-Reset": "9" * 13}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (build_error_response(401, "authentication error"), CredentialError),
        (build_error_response(400, "ratelimited"), RateLimitedError),
        (httpx.Response(429, text="slow down"), RateLimitedError),
        (build_error_response(200, "usage limit exceeded"), IssueCapError),
        (build_error_response(200, "invalid input"), DeclinedError),
        (build_error_response(200, "forbidden", {"issueArchive": {"success": True}}), DeclinedError),
        (httpx.Response(200, json={"data": {"issueArchive": {"success": False}}}), DeclinedError),
        (build_error_response(200, "lock timeout"), UnavailableError),
        (httpx.Response(502, text="<html>"), UnavailableError),
        (httpx.Response(200, json=[]), UnavailableError),
        (httpx.Response(200, json={"errors": [3]}), UnavailableError),
        (httpx.Response(200, json={"data": {"issueArchive": None}}), UnavailableError),
        (httpx.Response(307, headers={"Location": f"{URL}/elsewhere"}), UnavailableError),
        (httpx.ReadTimeout(API_KEY), UnavailableError),
    ],
)
def test_failed_write_is_classified_and_not_retried(linear, route, caplog, response, expected):
    caplog.set_level(logging.DEBUG)
    route.side_effect = [response]
    with pytest.raises(TrackerError) as raised:
        linear.update_issue("1", IssueUpdate(archive=True))
    assert type(raised.value) is expected
    assert route.call_count == 1
    assert API_KEY not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_reads_are_retried_and_updates_are_not(linear, route, sleep_durations):
    route.respond(503)
    with pytest.raises(UnavailableError):
        linear.find_issue("ENG-1")
    assert route.call_count == 3
    assert 0 < sum(sleep_durations) < 2
    with pytest.raises(UnavailableError):
        linear.update_issue("1", IssueUpdate(title="t"))
    assert route.call_count == 4
    assert route.calls.last.request.headers["Authorization"] == API_KEY


def test_repeated_page_cursor_is_an_error(linear, route):
    page = {"nodes": [], "pageInfo": {"hasNextPage": True, "endCursor": "same"}}
    route.respond(json={"data": {"workflowStates": page}})
    with pytest.raises(UnavailableError, match="do not advance"):
        linear.list_states("team")


def test_batch_size_is_halved_after_a_complexity_error(linear, route):
    too_complex = httpx.Response(400, json={"errors": [{"message": "Query too complex"}]})
    page = {"nodes": [], "pageInfo": {"hasNextPage": False, "endCursor": None}}
    route.side_effect = [
        too_complex,
        *(httpx.Response(200, json={"data": {"issues": page}}) for _ in range(2)),
    ]
    assert [ids for ids, _ in linear.read_snapshots(list("abcd"))] == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 0),
        (build_quota_headers("Requests", 2000, 2500), 0),
        (build_quota_headers("Requests", 10, 2500), 1.44),
        (build_quota_headers("Complexity", 100, 3_600_000) | {"X-Complexity": "5000"}, 5),
        (build_quota_headers("Requests", "nan", "many"), 0),
    ],
)
def test_low_quota_pauses_for_its_refill_time(linear, route, headers, seconds):
    route.respond(json=ISSUE_RESPONSE, headers=headers)
    linear.find_issue("ENG-1")
    assert linear.compute_pause_seconds() == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("headers", "seconds"), [({"Retry-After": "7"}, 7), (build_quota_headers("Requests", 0, 100), 36)]
)
def test_rate_limit_reports_its_delay(linear, route, headers, seconds):
    route.side_effect = [build_error_response(400, "ratelimited", headers=headers)]
    with pytest.raises(RateLimitedError) as raised:
        linear.find_issue("ENG-1")
    assert raised.value.wait_seconds == seconds


def test_every_millisecond_round_trips():
    timestamps = [f"2027-01-04T11:02:41.{millisecond:03}Z" for millisecond in range(1000)]
    assert [format_timestamp(datetime.fromisoformat(timestamp).timestamp()) for timestamp in timestamps] == timestamps
