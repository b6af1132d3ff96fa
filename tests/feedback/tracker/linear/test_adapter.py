from dataclasses import replace
from uuid import uuid4

import pytest

from feedback.settings import LinearSettings
from feedback.tracker.linear.adapter import LinearTracker
from feedback.tracker.protocol import CredentialError, IssueDraft, IssueUpdate, Priority, UnavailableError
from feedback.tracker.snapshot import StateType


@pytest.fixture
def workspace(linear, sandbox):
    return linear.pin_workspace([sandbox.owner.email], "ENG", None)


@pytest.fixture
def draft(linear, workspace):
    workflow = linear.fetch_workflow(workspace.container_id)
    return IssueDraft(str(uuid4()), workflow, "Title", "- see [1] in ship.sh", Priority.MEDIUM)


@pytest.fixture
def issue(linear, sandbox, draft):
    issue = linear.create_issue(draft)
    sandbox.advance(200)
    return issue


def read_snapshot(linear, issue):
    ((_, (snapshot,)),) = linear.read_snapshots([issue.id])
    return snapshot


def test_rewritten_description_keeps_its_checksum(linear, draft, issue):
    assert issue.description != draft.description
    assert issue.checksum == linear.compute_checksum(draft.title, draft.description)
    assert issue.logged_from == issue.created_at + 180


def test_lost_responses_create_no_duplicates(linear, sandbox, draft):
    sandbox.fail("lost_reply")
    assert linear.create_issue(draft) is None
    sandbox.fail("lost_reply")
    linear.create_comment(str(uuid4()), draft.id, "hello")
    assert [len(issue.comments) for issue in sandbox.issues()] == [1]


def test_idle_poll_is_one_request(linear, sandbox, workspace, issue):
    sandbox.owner.comment(issue.id, "approve")
    sandbox.owner.comment(sandbox.owner.create_issue("Not ours"), "approve")
    labels = {label.id: label.name for label in workspace.labels}
    first = linear.poll(workspace.identities, None, None, list(labels))
    assert [stamp.issue_id for stamp in first.issues + first.comments] == [issue.id, issue.id]
    sandbox.requests.clear()
    idle = linear.poll(workspace.identities, first.issues[0].at, first.comments[0].at, list(labels))
    assert idle.issues == []
    assert idle.comments == []
    assert idle.label_names == labels
    assert len(sandbox.requests) == 1


def test_every_list_is_fully_paginated(linear, sandbox, workspace, issue):
    sandbox.quirks.merge_seconds = 0
    comment_ids = [sandbox.owner.comment(issue.id, f"note {number}") for number in range(260)]
    for number in range(20):
        sandbox.owner.edit(issue.id, title=f"Title {number}")
    original = sandbox.owner.create_issue("Original")
    sandbox.requests.clear()
    assert len(linear.poll(workspace.identities, None, None, []).comments) == 260
    assert [request.operation for request in sandbox.requests] == ["Poll", "PollComments"]
    sandbox.owner.mark_duplicate(issue.id, original)
    snapshot = read_snapshot(linear, issue)
    assert [comment.id for comment in snapshot.comments] == comment_ids
    assert sum(change.editors == {sandbox.owner.id} for change in snapshot.changes) == 20
    assert snapshot.duplicate.original == linear.find_issue(original.identifier)


def test_reads_are_batched_and_omit_deleted_issues(linear, sandbox):
    ids = [sandbox.app.create_issue(f"Issue {number}").id for number in range(21)]
    sandbox.purge(ids[0])
    assert [(len(requested_ids), len(snapshots)) for requested_ids, snapshots in linear.read_snapshots(ids)] == [
        (20, 19),
        (1, 1),
    ]
    assert len(sandbox.requests) == 2
    assert linear.find_issue("ENG-1") is None


def test_comments_report_their_author_and_origin(linear, sandbox, issue):
    owner = sandbox.owner
    linear.add_reaction(owner.comment(issue.id, "plain"))
    sandbox.bot.comment(issue.id, "app")
    sandbox.automation.comment(issue.id, "automation")
    owner.comment(issue.id, "behalf", on_behalf_of=sandbox.non_owner)
    owner.comment(issue.id, "reply", parent=sandbox.non_owner.comment(issue.id, "root", synced=True))
    owner.edit_comment(owner.comment(issue.id, "typo"), "edited")
    owner.delete_comment(owner.comment(issue.id, "deleted"))
    comments = read_snapshot(linear, issue).comments
    assert [comment.body for comment in comments if comment.actor.bot] == ["app", "automation", "behalf"]
    assert [comment.body for comment in comments if comment.synced] == ["root", "reply"]
    assert [comment.body for comment in comments if comment.edited] == ["edited"]
    assert len(comments) == 7
    assert comments[0].actor.id == owner.id
    assert comments[0].reactors == {sandbox.app.id}


def test_history_reports_actors_and_changes(linear, sandbox, workspace, issue):
    sandbox.owner.label(issue.id, "Approved")
    sandbox.automation.edit(issue.id, description="other")
    label_entry, edit_entry = read_snapshot(linear, issue).changes
    assert label_entry.actor.id == sandbox.owner.id
    assert label_entry.added_labels == {workspace.labels[0].id}
    assert label_entry.editors == set()
    assert edit_entry.actor.bot
    assert edit_entry.editors == {None}


def test_update_changes_only_the_specified_fields(linear, sandbox, workspace, issue):
    approved, rejected = (frozenset({label.id}) for label in workspace.labels[:2])
    linear.update_issue(issue.id, IssueUpdate(assignee_id=sandbox.owner.id, add_labels=approved))
    after = linear.update_issue(issue.id, IssueUpdate(add_labels=rejected, remove_labels=approved))
    assert after.labels == rejected
    assert after.assignee_id == sandbox.owner.id
    assert after.checksum == issue.checksum
    linear.update_issue(issue.id, IssueUpdate(archive=True))
    assert read_snapshot(linear, issue).issue.archived
    linear.update_issue(issue.id, IssueUpdate(unarchive=True, duplicate_of=sandbox.owner.create_issue("Original").id))
    relation_id = read_snapshot(linear, issue).duplicate.relation_id
    linear.update_issue(issue.id, IssueUpdate(remove_relation_id=relation_id))
    assert read_snapshot(linear, issue).duplicate is None


def test_expired_token_is_renewed_and_revoked_secret_is_reported(linear, sandbox, issue):
    sandbox.expire_tokens()
    assert linear.update_issue(issue.id, IssueUpdate(title="New")).title == "New"
    sandbox.revoke()
    with pytest.raises(CredentialError, match="client_secret"):
        linear.find_issue(issue.identifier)


def test_poll_reports_deactivated_and_deleted_owners(linear, sandbox, workspace):
    sandbox.second_owner.deactivate()
    sandbox.requests.clear()
    poll = linear.poll(workspace.identities, None, None, [], [sandbox.owner.id, sandbox.second_owner.id, "gone"])
    assert poll.inactive_owner_ids == {sandbox.second_owner.id, "gone"}
    assert len(sandbox.requests) == 1


def test_history_includes_the_names_of_added_labels(linear, sandbox, issue):
    sandbox.owner.create_label("Duplicate")
    sandbox.non_owner.move(issue.id, "Backlog")
    sandbox.owner.label(issue.id, "Duplicate")
    assert [change.added_names for change in read_snapshot(linear, issue).changes] == [set(), {"duplicate"}]


@pytest.mark.parametrize("attribution", [None, "closer", "automation"])
def test_parent_closes_with_its_last_sub_issue_if_enabled(linear, sandbox, draft, issue, attribution):
    sandbox.quirks.close_parents = attribution
    assert linear.fetch_workflow(issue.container_id).closes_parents is bool(attribution)
    for step in [linear.create_issue(replace(draft, id=str(uuid4()), parent_id=issue.id)) for _ in range(2)]:
        assert read_snapshot(linear, issue).changes == ()
        sandbox.owner.move(step.id, "Done")
    moves = [(change.actor.id, change.to_state.name) for change in read_snapshot(linear, issue).changes]
    assert moves == {None: [], "closer": [(sandbox.owner.id, "Done")], "automation": [(None, "Done")]}[attribution]


def test_archiving_includes_sub_issues(linear, draft, issue):
    step = linear.create_issue(replace(draft, id=str(uuid4()), parent_id=issue.id))
    linear.update_issue(issue.id, IssueUpdate(archive=True))
    assert read_snapshot(linear, step).issue.archived
    linear.update_issue(issue.id, IssueUpdate(unarchive=True))
    assert not read_snapshot(linear, step).issue.archived


@pytest.mark.parametrize("resource_type", ["Issue", "Comment", "Reaction"])
def test_conflict_error_without_the_resource_is_not_success(linear, sandbox, draft, issue, resource_type):
    new_id, stored_issue = str(uuid4()), sandbox.issue(issue.id)
    comment = sandbox.owner.comment(stored_issue, "approve")
    create_resource, list_created = {
        "Issue": (lambda: linear.create_issue(replace(draft, id=new_id)), lambda: sandbox.issues()[1:]),
        "Comment": (lambda: linear.create_comment(new_id, issue.id, "hello"), lambda: stored_issue.comments[1:]),
        "Reaction": (lambda: linear.add_reaction(comment), lambda: stored_issue.comments[0].reactions),
    }[resource_type]
    sandbox.fail("false_conflict", operation=f"Create{resource_type}", times=4)
    with pytest.raises(UnavailableError, match="does not return it"):
        create_resource()
    assert list_created() == []
    create_resource()
    sandbox.fail("false_conflict", operation=f"Create{resource_type}", times=3)
    create_resource()  # the resource now exists
    assert len(list_created()) == 1


@pytest.mark.parametrize(("priority", "number"), [(Priority.HIGH, 2), (Priority.MEDIUM, 3), (Priority.LOW, 4)])
def test_priority_is_sent_as_a_number(linear, sandbox, draft, priority, number):
    linear.create_issue(replace(draft, priority=priority))
    assert sandbox.requests[-1].variables["input"]["priority"] == number


def test_approving_state_is_flagged_and_never_selected(sandbox, issue):
    sandbox.owner.move(issue.id, "In Progress")
    with LinearTracker(LinearSettings(url=sandbox.url, api_key=sandbox.api_key), "in progress") as linear:
        snapshot = read_snapshot(linear, issue)
        assert snapshot.issue.state.approves
        assert snapshot.changes[-1].to_state.approves
        assert [state.name for state in linear.list_states(issue.container_id) if state.approves] == ["In Progress"]
        assert linear.fetch_workflow(issue.container_id).select_state(StateType.STARTED).name == "In Review"


def test_workflow_is_cached_until_a_write_fails(harness):
    context = harness.daemon.context
    container_id = context.workspace.container_id
    harness.linear.requests.clear()
    for state_type in (StateType.UNSTARTED, StateType.CANCELED):
        assert context.get_workflow(container_id).select_state(state_type).type == state_type
    context.record_write_failure(UnavailableError("timeout"), 1)
    assert context.get_workflow(container_id).select_state(StateType.DUPLICATE).name == "Duplicate"
    assert [request.operation for request in harness.linear.requests] == ["States", "States"]


def test_empty_update_sends_no_request(linear, sandbox, issue):
    sandbox.requests.clear()
    assert linear.update_issue(issue.id, IssueUpdate()) is None
    assert sandbox.requests == []
