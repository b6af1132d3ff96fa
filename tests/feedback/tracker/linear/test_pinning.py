from dataclasses import replace

import pytest

from feedback.settings import LinearSettings
from feedback.tracker.display_labels import DisplayLabel
from feedback.tracker.linear.adapter import LinearTracker
from feedback.tracker.workspace import REQUIRED_LABELS
from proposals.errors import InputError

OWNERS = ["Owner@Example.com"]


def list_writes(sandbox):
    return [request for request in sandbox.requests if request.is_write]


def open_with_api_key(sandbox, key):
    return LinearTracker(LinearSettings(url=sandbox.url, api_key=key))


def test_pinning_twice_creates_labels_once(linear, sandbox):
    first = linear.pin_workspace([*OWNERS, sandbox.second_owner.id], "engineering", None)
    assert [owner.id for owner in first.owners] == [sandbox.owner.id, sandbox.second_owner.id]
    assert tuple(label.name for label in first.labels) == REQUIRED_LABELS
    sandbox.requests.clear()
    assert linear.pin_workspace([*OWNERS, sandbox.second_owner.id], "engineering", first) == first
    assert list_writes(sandbox) == []


def test_existing_labels_are_reused_and_new_ones_join_their_group(linear, sandbox):
    ids = {sandbox.owner.create_label(name, group="Review") for name in ("approved", "Too Vague")}
    assert ids < {label.id for label in linear.pin_workspace(OWNERS, "eng", None).labels}
    issue = sandbox.owner.create_issue("Title")
    sandbox.owner.label(issue, "approved")
    sandbox.owner.label(issue, "Rejected")
    assert issue.label_names == ["Rejected"]


def test_labels_are_created_in_the_team_if_the_workspace_declines(linear, sandbox):
    sandbox.fail("refused", operation="CreateLabel")
    workspace = linear.pin_workspace(OWNERS, "ENG", None)
    assert [write.variables["input"].get("teamId") for write in list_writes(sandbox)[1 : -len(DisplayLabel)]] == [
        workspace.container_id
    ] * 5


def test_missing_label_permission_error_lists_the_labels_to_create(linear, sandbox):
    sandbox.quirks.app_may_create_labels = False
    sandbox.owner.create_label("Approved")
    with pytest.raises(InputError, match=r"by hand.*: Rejected, Re-evaluate, Defer\."):
        linear.pin_workspace(OWNERS, "ENG", None)


@pytest.mark.parametrize(
    ("owner", "team", "expected"),
    [
        ("owner@example.com", "OPS", r"ENG \(Engineering\)"),
        ("nobody@example.com", "ENG", "no member"),
        ("bot@example.com", "ENG", "is an app"),
        ("stranger@example.com", "ENG", "deactivated"),
        ("signoff@example.com", "ENG", "its own identity"),
    ],
)
def test_invalid_setting_is_reported_before_any_write(sandbox, owner, team, expected):
    sandbox.non_owner.deactivate()
    with open_with_api_key(sandbox, sandbox.api_key) as linear, pytest.raises(InputError, match=expected):
        linear.pin_workspace([owner], team, None)
    assert list_writes(sandbox) == []


def test_pinned_ids_persist_after_a_new_credential_and_a_reassigned_email(linear, sandbox):
    previous = linear.pin_workspace(OWNERS, "ENG", None)
    sandbox.owner.actor.email, sandbox.non_owner.actor.email = "new@example.com", sandbox.owner.email
    with open_with_api_key(sandbox, sandbox.api_key) as member:
        current = member.pin_workspace(OWNERS, "ENG", previous)
    assert current.identities == (sandbox.member.id, sandbox.app.id)
    assert current.owners == previous.owners
    with pytest.raises(InputError, match="belongs to another"):
        linear.pin_workspace(OWNERS, "ENG", replace(previous, organization_id="other"))


@pytest.mark.parametrize("fault", ["false_conflict", "lost_reply"])
def test_only_labels_that_exist_are_pinned(linear, sandbox, fault):
    sandbox.fail(fault, operation="CreateLabel")
    pinned = set(linear.pin_workspace(OWNERS, "ENG", None).label_ids)
    assert pinned == {label.id for label in sandbox.labels() if not label.is_group}


@pytest.mark.parametrize("retired", ["Defer", "Review"])
def test_retired_label_is_reported(linear, sandbox, retired):
    sandbox.owner.create_label("Defer", group="Review")
    sandbox.owner.retire_label(retired)
    with pytest.raises(InputError, match=r"retired: Defer\. Restore"):
        linear.pin_workspace(OWNERS, "ENG", None)
    assert list_writes(sandbox) == []


@pytest.mark.parametrize("attribute", ["email", "id"])
def test_owner_listed_twice_is_rejected(linear, sandbox, attribute):
    with pytest.raises(InputError, match="same person"):
        linear.pin_workspace([*OWNERS, getattr(sandbox.owner, attribute)], "ENG", None)


def test_private_team_error_explains_how_to_grant_access(linear, sandbox):
    sandbox.add_team("SEC", private=True)
    with pytest.raises(InputError, match=r"private team.*app's page"):
        linear.pin_workspace(OWNERS, "SEC", None)


def test_deleted_owner_stays_pinned(linear, sandbox):
    owners = [*OWNERS, sandbox.second_owner.email]
    first = linear.pin_workspace(owners, "ENG", None)
    previous = replace(first, owners=(replace(first.owners[0], id="gone"), first.owners[1]))
    assert linear.pin_workspace(owners, "ENG", previous) == previous
