"""The sandbox's mutations and their validation."""

from uuid import NAMESPACE_URL, uuid4, uuid5

import pytest

from feedback.sandbox import SandboxError
from feedback.sandbox.linear.markdown import rewrite_markdown


def test_client_ids_must_be_unique_uuid4_values(linear, api, issue):
    client_id, issue_fields = str(uuid4()), {"teamId": issue.team.id, "title": "New"}
    assert api.run_mutation("issueCreate", client_id, **issue_fields) is None
    assert api.run_mutation("issueCreate", client_id, **issue_fields) == "conflict on insert of Issue"
    assert (
        api.run_mutation("issueCreate", str(uuid5(NAMESPACE_URL, "x")), **issue_fields) == "Argument Validation Error"
    )
    assert [stored_issue.id for stored_issue in linear.issues()] == [issue.id, client_id]
    outcomes = [api.run_mutation("commentCreate", client_id, issueId=client_id, body="Hi") for _ in range(2)]
    assert outcomes == [None, "conflict on insert of Comment"]


def test_label_error_rolls_back_the_whole_update(linear, api, issue, labels):
    linear.owner.label(issue, "Approved")
    rejected = [labels["Rejected"]]
    assert "not exclusive" in api.run_mutation("issueUpdate", issue.id, title="New", addedLabelIds=rejected)
    assert api.run_mutation("issueUpdate", issue.id, title="New", removedLabelIds=rejected) == "Label not on issue"
    assert issue.title == "Cache the index"
    api.run_mutation("issueUpdate", issue.id, addedLabelIds=rejected, removedLabelIds=[labels["Approved"]])
    assert issue.label_names == ["Rejected"]


@pytest.mark.parametrize(
    ("name", "message"), [("approved", "duplicate"), ("Status", "reserved"), ("Go ✅", "Validation")]
)
def test_invalid_label_name_is_refused(api, labels, name, message):
    assert message in api.run_mutation("issueLabelCreate", name=name)


def test_an_app_can_be_forbidden_to_create_labels(linear):
    linear.quirks.app_may_create_labels = False
    with pytest.raises(SandboxError, match="Forbidden"):
        linear.app.create_label("Approved")


def test_archived_issue_refuses_changes_and_does_not_count_towards_the_cap(linear, api, issue):
    linear.quirks.issue_cap = 1
    assert api.run_mutation("issueCreate", teamId=issue.team.id, title="New") == "usage limit exceeded"
    linear.owner.archive(issue)
    assert "archived" in api.run_mutation("issueUpdate", issue.id, title="New")
    assert "archived" in api.run_mutation("commentCreate", issueId=issue.id, body="Hi")
    assert api.run_mutation("issueCreate", teamId=issue.team.id, title="New") is None


def test_the_duplicate_state_needs_a_relation(linear, api, issue):
    state_id = issue.team.get_state_by_type("duplicate").id
    assert api.run_mutation("issueUpdate", issue.id, stateId=state_id) == "Missing duplicate relation"
    original = linear.owner.create_issue("Original")
    api.run_mutation("issueRelationCreate", issueId=issue.id, relatedIssueId=original.id, type="duplicate")
    assert issue.state.name == "Duplicate"
    assert issue.history[0].to_state is None
    api.get_data(f'mutation {{ issueRelationDelete(id: "{issue.relations[0].id}") {{ success }} }}')
    assert issue.relations == []


@pytest.mark.parametrize("updates_issue", [False, True])
def test_comment_updates_the_issue_timestamp_according_to_the_quirk(linear, issue, updates_issue):
    linear.quirks.comment_bumps_issue = updates_issue
    linear.owner.comment(issue, "Hi")
    assert (issue.updated_at > issue.created_at) is updates_issue


def test_comments_can_be_edited_and_deleted(linear, issue):
    root_id = linear.owner.comment(issue, "no")
    linear.non_owner.comment(issue, "why?", parent=root_id)
    linear.owner.edit_comment(root_id, "yes", silently=True)
    assert issue.comments[0].body == "yes"
    assert issue.comments[0].edited_at is None
    linear.owner.edit_comment(root_id, "maybe")
    assert issue.comments[0].edited_at is not None
    linear.owner.delete_comment(root_id)
    assert issue.comments == []


def test_profile_url_is_a_mention_except_in_code_or_by_the_same_user(linear, issue):
    url = linear.owner.url
    linear.owner.comment(issue, url)
    linear.member.comment(issue, f"`{url}`\n```\n{url}\n```")
    linear.member.comment(issue, f"{url} please decide")
    assert [mention.text for mention in linear.mentions(linear.owner)] == [f"{url} please decide"]


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("- [x] one\n\n\n\n- two", "* [X] one\n\n* two"),
        ("[docs](https://example.com) [1]", r"[docs](<https://example.com>) \[1\]"),
        ("run ship.sh", "run [ship.sh](<http://ship.sh>)"),
        ("a@example.com", "[a@example.com](<mailto:a@example.com>)"),
        ("`[a]`\n````\n```\n- [b]\n````", "`[a]`\n````\n```\n- [b]\n````"),
    ],
)
def test_descriptions_are_rewritten(linear, sent, stored):
    assert linear.owner.create_issue("New", sent).description == stored == rewrite_markdown(stored)


def test_identifier_outside_code_creates_a_relation_that_a_duplicate_relation_replaces(linear, issue):
    previous_updated_at = issue.updated_at
    assert linear.member.create_issue("Code", "`ENG-1`, ENG-99\n\n```\nENG-1\n```").relations == []
    citing_issue = linear.member.create_issue("Prose", "Like ENG-1.")
    assert [(relation.type, relation.related_issue) for relation in citing_issue.relations] == [("related", issue)]
    assert issue.updated_at > previous_updated_at
    linear.owner.mark_duplicate(citing_issue, issue)
    assert [relation.type for relation in issue.inverse_relations] == ["duplicate"]
