"""The GitHub dialect against mocked responses: caching, rate limits, app tokens and attribution."""

import json
import time
import traceback
import uuid
from dataclasses import replace
from email.utils import formatdate
from itertools import pairwise

import httpx
import jwt
import pytest

from feedback.settings import GitHubSettings
from feedback.tracker.forge import api, mapping, pacing, responses, text
from feedback.tracker.protocol import (
    CredentialError,
    DeclinedError,
    IssueDraft,
    Priority,
    RateLimitedError,
    TrackerError,
    UnavailableError,
    Workflow,
    WriteDeferredError,
)
from feedback.tracker.workspace import Workspace
from feedback.verdicts.comments import parse_comment
from proposals.times import HOUR, format_iso_time

API_URL, REPO = "https://github.test/api/v3", "/repos/you/approvals"
ISO_TIME, EPOCH_SECONDS = "2026-01-01T00:00:00Z", 1_767_225_600
SIGNOFF, OWNER = {"id": 1, "login": "signoff"}, {"id": 2, "login": "owner"}
DRAFT = IssueDraft(str(uuid.uuid4()), Workflow("you/approvals", {}), "Title", "Body", next(iter(Priority)))
ISSUE = {"number": 1, "html_url": "", "title": "Title", "body": f"<!-- signoff {DRAFT.id} -->", "state": "open"}
ISSUE |= {
    "user": SIGNOFF,
    "labels": [],
    "comments": 0,
    "created_at": ISO_TIME,
    "updated_at": ISO_TIME,
    "closed_at": None,
}

pytestmark = [pytest.mark.slow, pytest.mark.respx(base_url=API_URL, assert_all_called=False)]


@pytest.fixture(autouse=True)
def routes(respx_mock):
    tokens = (httpx.Response(201, json={"token": f"installation-token-{n}"}) for n in range(9))
    respx_mock.post("/app/installations/5/access_tokens", name="create_token").mock(side_effect=tokens)
    respx_mock.get(f"{REPO}/installation", name="installation").respond(json={"id": 5})
    respx_mock.get("/app").respond(json={"slug": "signoff"})
    respx_mock.get(path__regex="/user").respond(json=SIGNOFF)
    respx_mock.get(f"{REPO}/labels", name="labels").respond(json=[])
    respx_mock.get(f"{REPO}/issues", name="list").respond(json=[])
    respx_mock.post(f"{REPO}/issues", name="create").respond(201, json=ISSUE)
    return respx_mock


def poll_issues(forge):
    return forge.poll([], EPOCH_SECONDS - 1, None, [])


def get_bearer_token(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def build_etag_handler(items):
    def handle_request(request):
        tag = f'W/"{hash(json.dumps(items))}"'
        is_unchanged = request.headers.get("if-none-match") == tag
        return httpx.Response(304) if is_unchanged else httpx.Response(200, json=items, headers={"etag": tag})

    return handle_request


def test_idle_poll_is_two_conditional_requests(open_github, routes):
    forge, issues = open_github(), [ISSUE]
    routes["labels"].side_effect, routes["list"].side_effect = build_etag_handler([]), build_etag_handler(issues)
    first, _ = poll_issues(forge), poll_issues(forge)
    routes.reset()
    assert poll_issues(forge) == first
    assert len(first.issues) == 1
    assert [call.response.status_code for call in routes.calls] == [304, 304]
    issues[0] = ISSUE | {"comments": 1, "updated_at": "2026-01-01T00:00:01Z"}
    assert [stamp.at for stamp in poll_issues(forge).issues] == [EPOCH_SECONDS + 1]


def test_since_parameter_precedes_the_next_second(open_github, routes):
    poll_issues(open_github())
    assert routes["list"].calls.last.request.url.params["since"] < ISO_TIME


def test_full_page_is_not_cached_and_link_url_is_not_followed(open_github, routes):
    page, headers = [ISSUE | {"user": OWNER}] * 100, {"etag": '"a"'}
    linked_headers = headers | {"link": '<https://elsewhere.test/?page=2>; rel="next"'}
    pages = [(page, headers), (page, linked_headers), ([ISSUE], {})]
    routes["list"].side_effect = [
        httpx.Response(200, json=items, headers=page_headers) for items, page_headers in pages
    ]
    forge = open_github()
    assert [len(poll_issues(forge).issues) for _ in range(2)] == [0, 1]
    assert not any("if-none-match" in call.request.headers for call in routes.calls)


def test_poll_excludes_pull_requests(open_github, routes):
    routes["list"].respond(json=[ISSUE | {"pull_request": {}}])
    assert poll_issues(open_github()).issues == []


@pytest.mark.parametrize(
    ("status", "headers", "body", "wait_seconds"),
    [
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(EPOCH_SECONDS + 900)}, {}, 900),
        (429, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(EPOCH_SECONDS + 900)}, {}, 900),
        (403, {"x-ratelimit-remaining": "4000", "retry-after": "30"}, {}, 30),
    ],
)
def test_rate_limit_reports_its_delay_and_the_write_can_be_retried(
    open_github, routes, status, headers, body, wait_seconds
):
    limited_response = httpx.Response(
        status, json=body, headers=headers | {"date": formatdate(EPOCH_SECONDS, usegmt=True)}
    )
    routes["create"].side_effect = [limited_response, httpx.Response(201, json=ISSUE)]
    forge = open_github()
    with pytest.raises(RateLimitedError) as raised:
        forge.create_issue(DRAFT)
    assert raised.value.wait_seconds == wait_seconds
    assert forge.create_issue(DRAFT).identifier == "#1"


@pytest.mark.parametrize(
    ("status", "errors", "cause"),
    [
        (403, None, "No"),
        (422, [{"field": "assignees", "code": "invalid"}], "assignees invalid"),
        (422, ["long"], "long"),
    ],
)
def test_declined_write_reports_its_cause(open_github, routes, status, errors, cause):
    routes["create"].respond(status, json={"message": "No", "errors": errors})
    with pytest.raises(DeclinedError, match=cause):
        open_github().create_issue(DRAFT)


def test_installation_token_is_scoped_to_the_repository_and_renewed_before_expiry(
    open_github, app_credentials, app_key, routes, monkeypatch
):
    forge, start, token_numbers = open_github(**app_credentials), time.time(), []
    for minutes in (0, 50, 56):
        monkeypatch.setattr(api.time, "time", lambda minutes=minutes: start + 60 * minutes)
        poll_issues(forge)
        token_numbers.append(get_bearer_token(routes.calls.last.request)[-1])
    token_request = routes["create_token"].calls[0].request
    claims = jwt.decode(get_bearer_token(token_request), jwt.Key.load(app_key.public_key(), "RS256"), issuer="7")
    assert claims["iat"] < start < claims["exp"] < start + 600
    assert token_numbers == ["0", "0", "1"]
    assert json.loads(token_request.content) == {"repositories": ["approvals"]}


def test_revoked_token_is_renewed_once(open_github, app_credentials, routes):
    routes["create"].side_effect = [httpx.Response(401), httpx.Response(201, json=ISSUE)]
    forge = open_github(**app_credentials)
    assert forge.create_issue(DRAFT)
    assert [get_bearer_token(call.request)[-1] for call in routes["create"].calls] == ["0", "1"]
    routes["labels"].respond(401)
    with pytest.raises(CredentialError):
        poll_issues(forge)
    assert routes["labels"].call_count == 2


def test_app_jwt_uses_the_server_clock(open_github, app_credentials, routes):
    def validate_jwt_times(request):
        claims = jwt.decode(get_bearer_token(request), options={"verify_signature": False})
        status = 200 if claims["iat"] < EPOCH_SECONDS < claims["exp"] else 401
        return httpx.Response(
            status, json={"id": 5, "slug": "s"}, headers={"date": formatdate(EPOCH_SECONDS, usegmt=True)}
        )

    routes["installation"].side_effect = validate_jwt_times
    routes.get("/app").mock(side_effect=validate_jwt_times)
    assert poll_issues(open_github(**app_credentials)).viewer_id == "1"


@pytest.mark.parametrize(("route", "status"), [("installation", 404), ("create_token", 403)])
def test_uninstalled_app_is_not_reported_as_a_deleted_issue(open_github, app_credentials, routes, route, status):
    open_github().create_issue(DRAFT)
    routes[route].side_effect = lambda _: httpx.Response(status)
    with pytest.raises(CredentialError, match="not installed on you/approvals"):
        list(open_github(**app_credentials).read_snapshots([DRAFT.id]))


def test_create_is_retried_immediately_after_a_failed_token_request(open_github, app_credentials, routes):
    routes["installation"].side_effect = [httpx.ReadTimeout("slow"), httpx.Response(200, json={"id": 5})]
    forge = open_github(**app_credentials)
    with pytest.raises(UnavailableError):
        forge.create_issue(DRAFT)
    assert forge.create_issue(DRAFT).identifier == "#1"
    assert routes["create"].call_count == 1


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://github.test/", API_URL),
        (f"{API_URL}/", API_URL),
        ("https://github.com", "https://api.github.com"),
        ("https://example.ghe.com", "https://api.example.ghe.com"),
    ],
)
def test_api_url_is_derived_from_the_url_setting(url, expected):
    assert GitHubSettings(url=url).api_url == expected


@pytest.mark.parametrize("status", [None, 200, 301, 401, 403, 404, 422, 500])
@pytest.mark.parametrize(("app", "route"), [(False, "labels"), (True, "labels"), (True, "create_token")])
def test_errors_and_logs_contain_no_credential(open_github, app_credentials, routes, caplog, app, route, status):
    credentials = []

    def echo_credential(request):
        credentials.append(get_bearer_token(request))
        if status is None:
            raise httpx.ReadError(credentials[-1])
        return httpx.Response(status, json={"message": credentials[-1], "errors": credentials[-1:]})

    caplog.set_level("DEBUG")
    routes[route].side_effect = echo_credential
    with pytest.raises(TrackerError) as raised:
        poll_issues(open_github(**app_credentials if app else {}))
    output = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert credentials
    assert [secret for secret in credentials if secret[-16:] in output or secret[:16] in output] == []


def test_invalid_private_key_error_omits_the_key(open_github, app_credentials):
    with pytest.raises(
        CredentialError, match=r"^github.private_key is not the text of an RSA private key in PEM form.$"
    ):
        poll_issues(open_github(**app_credentials | {"private_key": app_credentials["private_key"][:300]}))


@pytest.mark.parametrize(
    ("visibility", "role", "permissions", "expected_risks"),
    [
        ("private", "read", {}, []),
        ("internal", "read", {}, ["you/approvals is not private"]),
        ("private", "write", {"push": True}, ["owner can write to you/approvals"]),
        ("private", "triage", {"triage": True}, ["owner can write to you/approvals"]),
        ("private", "labeller", {}, ["owner can write to you/approvals"]),
    ],
)
def test_access_risks_depend_on_visibility_and_role(open_github, routes, visibility, role, permissions, expected_risks):
    repository = {"id": 3, "private": True, "visibility": visibility, "has_issues": True, "archived": False}
    routes.get(REPO).respond(json=repository)
    routes.get(f"{REPO}/collaborators").respond(
        json=[OWNER | {"role_name": role, "permissions": {"push": False} | permissions}]
    )
    assert open_github().find_access_risks(Workspace("GitHub 3", "", "", ("1",), (), ())) == expected_risks


@pytest.mark.parametrize(
    ("author_fields", "actor_id", "is_bot"),
    [
        ({"actor": OWNER}, "2", False),
        ({"actor": SIGNOFF, "user": OWNER}, "2", False),
        ({"actor": OWNER, "user": None}, None, False),
        ({"actor": None}, None, False),
        ({"actor": OWNER, "performed_via_github_app": {}}, "2", True),
        ({"actor": OWNER | {"type": "Bot"}}, "2", True),
    ],
)
def test_timeline_entry_is_attributed_to_its_actor(author_fields, actor_id, is_bot):
    items = [{"event": "labeled", "label": {"name": "Approved"}}, {"event": "commented", "body": "approve"}]
    timeline = [
        responses.TimelineEntry.model_validate({"id": 1, "created_at": ISO_TIME} | item | author_fields)
        for item in items
    ]
    (change,), (comment,) = (
        mapping.extract_history_entries(timeline, {"approved": "9"}),
        mapping.extract_comments(timeline, ()),
    )
    assert change.actor.id == actor_id
    assert change.actor.bot is is_bot
    assert change.added_labels == {"9"}
    assert comment.actor == change.actor


class FakeClock:
    def __init__(self):
        self.now = float(EPOCH_SECONDS)

    def advance_time(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    fake = FakeClock()
    monkeypatch.setattr(time, "time", lambda: fake.now)
    return fake


def create_issue(forge):
    return forge.create_issue(replace(DRAFT, id=str(uuid.uuid4())))


def test_writes_are_a_second_apart_and_yield_to_the_next_poll(open_github, routes, clock):
    write_times = []
    routes["create"].side_effect = lambda _: write_times.append(clock.now) or httpx.Response(201, json=ISSUE)
    forge = open_github(clock.advance_time)
    for _ in range(2):
        poll_issues(forge)
        started_at = clock.now
        with pytest.raises(WriteDeferredError):
            for _ in range(100):
                create_issue(forge)
        assert clock.now - started_at == pacing.MAX_SLEEP_SECONDS_PER_POLL
    assert {later - earlier for earlier, later in pairwise(write_times)} == {1}


def test_hourly_limit_survives_a_restart_and_reserves_writes_for_comments(open_github, routes, clock):
    comments = routes.post(f"{REPO}/issues/1/comments").respond(201, json={"id": 1})
    routes.get(f"{REPO}/issues/1").respond(json=ISSUE)
    forge = open_github()
    with pytest.raises(WriteDeferredError):
        for _ in range(600):
            create_issue(forge)
            clock.advance_time(1)
    forge = open_github()
    routes["list"].respond(json=[ISSUE])
    poll_issues(forge)
    with pytest.raises(WriteDeferredError) as raised:
        for _ in range(600):
            forge.create_comment(str(uuid.uuid4()), poll_issues(forge).issues[0].issue_id, "Text")
            clock.advance_time(1)
    assert routes["create"].call_count == 400
    assert comments.call_count == 100
    assert raised.value.wait_seconds == HOUR - 500
    clock.advance_time(HOUR)
    assert create_issue(forge).identifier == "#1"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, {}),
        (403, {"message": "You are over a secondary rate limit"}),
        (422, {"message": "Validation Failed", "errors": [{"message": "was submitted too quickly"}]}),
    ],
)
def test_writes_back_off_exponentially_while_reads_continue(open_github, routes, clock, status, body):
    delays = []
    for is_limited in (True, True, True, False, True):
        forge = open_github()
        if not is_limited:
            routes["create"].respond(201, json=ISSUE)
            create_issue(forge)
            continue
        routes["create"].respond(status, json=body)
        for _ in range(2):  # the second attempt sends nothing
            with pytest.raises(WriteDeferredError) as raised:
                create_issue(forge)
        assert poll_issues(forge).viewer_id == "1"
        assert forge.compute_pause_seconds() == forge.traits.interval_seconds
        delays.append(raised.value.wait_seconds)
        clock.advance_time(delays[-1])
    assert delays == [60, 120, 240, 60]
    assert routes["create"].call_count == 5


def test_reads_back_off_exponentially_without_retry_after(open_github, routes):
    forge, delays = open_github(), []
    routes["labels"].side_effect = [httpx.Response(status, json=[]) for status in (429, 429, 429, 200, 429)]
    for _ in range(5):
        try:
            poll_issues(forge)
        except RateLimitedError as error:
            delays.append(error.wait_seconds)
    assert delays == [60, 120, 240, 60]


@pytest.mark.parametrize(("seconds_apart", "offers_cursor"), [(1, False), (0.02, False), (0, True)])
def test_long_issue_list_is_read_without_a_deep_page(open_github, routes, seconds_apart, offers_cursor):
    issues = [
        ISSUE
        | {"number": number, "body": f"<!-- signoff {uuid.uuid4()} -->"}
        | {"updated_at": format_iso_time(EPOCH_SECONDS + int(number * seconds_apart)).replace("+00:00", "Z")}
        for number in range(1, 651)
    ]

    def list_page(request):
        parameters = request.url.params
        page = int(parameters["page"])
        if page > 3 and "after" not in parameters:
            return httpx.Response(422, json={"message": "Use cursor-based pagination"})
        assert parameters["sort"] == "updated"
        assert parameters["direction"] == "asc"
        remaining = [issue for issue in issues if issue["updated_at"] > parameters["since"]][(page - 1) * 100 :]
        link = f'<{API_URL}/repositories/3/issues?page={page + 1}{"&after=abc" * offers_cursor}>; rel="next"'
        return httpx.Response(200, json=remaining[:100], headers={"link": link} if remaining[100:] else {})

    routes["list"].side_effect = list_page
    assert len(poll_issues(open_github()).issues) == 650


def test_empty_timeline_page_with_a_next_link_is_not_the_end(open_github, routes):
    forge = open_github()
    forge.create_issue(DRAFT)
    label = {"id": 5, "event": "labeled", "label": {"name": "Rejected"}, "actor": OWNER, "created_at": ISO_TIME}
    routes.get(f"{REPO}/issues/1").respond(json=ISSUE)
    routes.get(f"{REPO}/issues/1/timeline").side_effect = [
        httpx.Response(200, json=[], headers={"link": f'<{API_URL}?page=2>; rel="next"'}),
        httpx.Response(200, json=[None, label]),
    ]
    ((_, (snapshot,)),) = forge.read_snapshots([DRAFT.id])
    assert [change.added_names for change in snapshot.changes] == [{"rejected"}]


@pytest.mark.parametrize("status", [301, 404, 410])
def test_transferred_or_deleted_issue_is_missing_unless_the_repository_is_too(open_github, routes, status):
    forge = open_github()
    forge.create_issue(DRAFT)
    response = httpx.Response(status, headers={"location": f"{API_URL}/repos/you/other/issues/9"})
    routes.get(path__regex=f"{REPO}/issues/1").mock(return_value=response)
    repository = routes.get(REPO).respond(json={"id": 3, "private": True, "has_issues": True, "archived": False})
    assert list(forge.read_snapshots([DRAFT.id])) == [([DRAFT.id], [])]
    repository.mock(return_value=response)
    with pytest.raises(UnavailableError):
        list(forge.read_snapshots([DRAFT.id]))


def test_api_version_is_sent_and_downgraded_for_an_older_server(open_github, routes):
    unsupported = httpx.Response(400, json={"message": "Unsupported 'X-GitHub-Api-Version' header"})
    routes["labels"].side_effect = [unsupported, httpx.Response(200, json=[])]
    poll_issues(open_github())
    versions = [call.request.headers["x-github-api-version"] for call in routes.calls]
    assert versions == ["2026-03-10"] * 3 + ["2022-11-28"]


@pytest.mark.parametrize(("seconds", "edited"), [(1, False), (2, True)])
def test_comment_timestamps_one_second_apart_are_not_an_edit(open_github, routes, seconds, edited):
    forge = open_github()
    forge.create_issue(DRAFT)
    comment = {
        "id": 5,
        "event": "commented",
        "user": OWNER,
        "created_at": ISO_TIME,
        "updated_at": format_iso_time(EPOCH_SECONDS + seconds),
    }
    routes.get(f"{REPO}/issues/1").respond(json=ISSUE)
    routes.get(f"{REPO}/issues/1/timeline").respond(json=[comment])
    ((_, (snapshot,)),) = forge.read_snapshots([DRAFT.id])
    assert [comment.edited for comment in snapshot.comments] == [edited]


@pytest.mark.parametrize("mention", ["@my-app", "@my-app[bot]"])
def test_mention_of_the_app_may_precede_a_verdict(open_github, app_credentials, routes, mention):
    routes.get(path__regex="/user").respond(json={"id": 1, "login": "my-app[bot]"})
    assert (
        parse_comment(f"{mention} approve", poll_issues(open_github(**app_credentials)).viewer_names).action_type
        == "approve"
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r":white\_check\_mark: :+1: :100:", r"：white\_check\_mark: ：+1: ：100:"),
        ("ab:cd:de:01", "ab：cd：de:01"),
        ("Note: at 10:30:00, see std::map", "Note: at 10:30:00, see std::map"),
    ],
)
def test_emoji_codes_are_inert_in_prose_and_exact_in_code(line, expected):
    assert text.format_title(line) == expected
    assert text.format_body(f"> {line}\n```\n{line}\n```", DRAFT.id).startswith(f"> {expected}\n```\n{line}\n```")
