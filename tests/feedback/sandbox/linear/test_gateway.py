"""The sandbox's HTTP layer: authentication, rate limits, injected faults and hooks."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from proposals.errors import InputError

VIEWER_QUERY = "query Viewer { viewer { id } }"


def request_token(linear, api, **overrides):
    form = {"grant_type": "client_credentials", "scope": "read,write"}
    form |= {"client_id": linear.client_id, "client_secret": linear.client_secret} | overrides
    return api.http.post("/oauth/token", data=form)


def test_client_credentials_token_authenticates_the_app_for_thirty_days(linear, api):
    assert request_token(linear, api, client_secret="wrong").status_code == 401
    api.http.headers["Authorization"] = "Bearer " + request_token(linear, api).json()["access_token"]
    assert api.get_data(VIEWER_QUERY)["viewer"]["id"] == linear.app.id
    linear.advance(30 * 86_400)
    assert api.post(VIEWER_QUERY).status_code == 401


def test_revoke_invalidates_the_api_key_and_the_client_secret(linear, api):
    linear.revoke()
    assert api.post(VIEWER_QUERY).status_code == 401
    assert request_token(linear, api).status_code == 401
    linear.restore()
    assert api.post(VIEWER_QUERY).status_code == 200
    assert request_token(linear, api).status_code == 200


def test_a_key_sent_as_a_bearer_token_is_refused(linear, api):
    api.http.headers["Authorization"] = f"Bearer {linear.api_key}"
    assert api.post(VIEWER_QUERY).status_code == 400


def test_the_rate_limit_refills_steadily(linear, api):
    linear.quirks.request_limit = 2
    responses = [api.post(VIEWER_QUERY) for _ in range(3)]
    assert [response.headers["X-RateLimit-Requests-Remaining"] for response in responses] == ["1", "0", "0"]
    assert responses[2].status_code == 400
    assert responses[2].json()["errors"][0]["extensions"]["code"] == "RATELIMITED"
    assert int(responses[2].headers["X-RateLimit-Requests-Reset"]) == (linear.now().timestamp() + 3600) * 1000
    linear.advance(1800)
    assert [api.post(VIEWER_QUERY).status_code for _ in range(2)] == [200, 400]


def test_lost_reply_fault_applies_the_write(linear, api, issue):
    linear.fail("lost_reply", operation="Write")
    api.get_data(VIEWER_QUERY)
    with pytest.raises(httpx.TransportError):
        api.run_mutation("issueUpdate", issue.id, title="New")
    assert issue.title == "New"
    assert [(request.operation, request.is_write) for request in linear.requests] == [
        ("Viewer", False),
        ("Write", True),
    ]


@pytest.mark.parametrize(("kind", "expected_status"), [("bad_gateway", 502), ("rate_limited", 400), ("refused", 200)])
def test_other_faults_do_not_apply_the_write(linear, api, issue, kind, expected_status):
    archive_mutation = 'mutation { issueArchive(id: "ENG-1") { success } }'
    linear.fail(kind, times=2)
    assert [api.post(archive_mutation).status_code for _ in range(2)] == [expected_status, expected_status]
    assert not issue.archived
    api.get_data(archive_mutation)
    assert issue.archived


def test_an_unknown_fault_is_named(linear):
    with pytest.raises(InputError, match="'slow'"):
        linear.fail("slow")


def test_down_and_stopped_drop_kept_alive_connections(linear, api):
    linear.down = True
    with pytest.raises(httpx.TransportError):
        api.post(VIEWER_QUERY)
    linear.down = False
    api.get_data(VIEWER_QUERY)
    linear.stop()
    with pytest.raises(httpx.TransportError):
        api.post(VIEWER_QUERY)


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"query": "{"}', b'{"query": "{ nothing }"}'])
def test_a_malformed_request_gets_an_error(api, body):
    response = api.http.post("/graphql", content=body)
    assert response.status_code == 400
    assert len(response.json()["errors"]) == 1


def test_hooks_run_around_the_request_and_outside_the_lock(linear, api, issue):
    with ThreadPoolExecutor(1) as executor:
        linear.before_request = lambda _: executor.submit(linear.owner.edit, issue, title="Before").result(5)
        linear.after_request = lambda _: executor.submit(linear.owner.edit, issue, title="After").result(5)
        assert api.get_data('{ issue(id: "ENG-1") { title } }')["issue"]["title"] == "Before"
    assert issue.title == "After"


def test_concurrent_creates_get_distinct_numbers_and_timestamps(linear, api, issue):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: api.run_mutation("issueCreate", teamId=issue.team.id, title="New"), range(40)))
    assert [stored_issue.number for stored_issue in linear.issues()] == list(range(1, 42))
    assert len({stored_issue.created_at for stored_issue in linear.issues()}) == 41
