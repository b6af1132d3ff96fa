"""The requests that write display labels on GitHub."""

import json
from dataclasses import replace

import httpx
import pytest

from feedback.tracker.display_labels import DisplayLabel, LabelChanges
from feedback.tracker.protocol import IssueUpdate
from feedback.tracker.workspace import Workspace
from tests.feedback.tracker.forge.test_github_requests import API_URL, DRAFT, ISSUE, REPO, SIGNOFF, poll_issues

LABELS = [{"id": 1, "name": "your turn: verdict"}, {"id": 2, "name": "status: rejected"}]
CHANGES = LabelChanges(added=frozenset("2"), removed=frozenset("1"))
WORKSPACE = Workspace("", "", "", (), (), ())

pytestmark = pytest.mark.respx(base_url=API_URL, assert_all_called=False)


@pytest.fixture
def forge(open_github, respx_mock):
    """An adapter that has created one issue with a display label."""
    respx_mock.get("/user").respond(json=SIGNOFF)
    respx_mock.get(f"{REPO}/labels").respond(json=LABELS)
    respx_mock.get(f"{REPO}/issues").respond(json=[])
    respx_mock.post(f"{REPO}/issues", name="create").respond(201, json=ISSUE)
    respx_mock.route(method__in=["GET", "PATCH"], path=f"{REPO}/issues/1").respond(json=ISSUE)
    respx_mock.route(path__startswith=f"{REPO}/issues/1/labels", name="issue_labels").respond(json=[])
    adapter = open_github()
    poll_issues(adapter)
    adapter.create_issue(replace(DRAFT, display_label_ids=frozenset("1")))
    return adapter


def list_writes(respx_mock):
    requests = (call.request for call in respx_mock.calls if call.request.method != "GET")
    return [(request.method, request.url.raw_path.decode().partition(REPO)[2]) for request in requests]


def test_the_create_request_names_the_label(forge, respx_mock):
    assert list_writes(respx_mock) == [("POST", "/issues")]
    assert json.loads(respx_mock["create"].calls.last.request.content)["labels"] == ["your turn: verdict"]


def test_an_update_never_replaces_the_label_set(forge, respx_mock):
    respx_mock.reset()
    forge.update_issue(DRAFT.id, IssueUpdate(state_id="closed", display_labels=CHANGES))
    assert list_writes(respx_mock) == [
        ("DELETE", "/issues/1/labels/your%20turn%3A%20verdict"),
        ("POST", "/issues/1/labels"),
        ("PATCH", "/issues/1"),
    ]
    assert json.loads(respx_mock.calls.last.request.content) == {"state": "closed"}


def test_a_declined_label_write_does_not_prevent_the_update(forge, respx_mock):
    respx_mock["issue_labels"].respond(403)
    assert forge.update_issue(DRAFT.id, IssueUpdate(state_id="closed", display_labels=CHANGES))


def test_only_missing_labels_are_created(forge, respx_mock):
    responses = (httpx.Response(201, json={"id": label_id, "name": ""}) for label_id in range(3, 99))
    route = respx_mock.post(f"{REPO}/labels").mock(side_effect=responses)
    assert forge.pin_display_labels(WORKSPACE, ()).keys() == {*DisplayLabel}
    assert route.call_count == len(DisplayLabel) - len(LABELS)


def test_creation_stops_at_the_first_declined_request(forge, respx_mock):
    route = respx_mock.post(f"{REPO}/labels").respond(403)
    assert forge.pin_display_labels(WORKSPACE, ()) == {label["name"]: str(label["id"]) for label in LABELS}
    assert route.call_count == 1
