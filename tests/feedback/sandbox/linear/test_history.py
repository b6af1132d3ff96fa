"""The sandbox's imitation of Linear's issue history."""

from datetime import timedelta

import pytest

from proposals.errors import InputError

HISTORY_QUERY = '{ issue(id: "ENG-1") { labelIds history { nodes { addedLabelIds removedLabelIds } } } }'


def test_first_three_minutes_record_no_history(linear, labels):
    issue = linear.member.create_issue("New")
    linear.advance(179)
    linear.owner.label(issue, "Approved")
    assert issue.label_names == ["Approved"]
    assert issue.history == []


def test_label_replaces_its_group_sibling_and_its_entry_is_newer_than_the_issue(linear, labels, issue):
    linear.non_owner.label(issue, "Approved")
    linear.owner.label(issue, "Rejected")
    entry = issue.history[-1]
    assert entry.added_label_ids == [labels["Rejected"]]
    assert entry.removed_label_ids == [labels["Approved"]]
    assert entry.created_at - issue.updated_at == timedelta(milliseconds=20)


def test_a_merge_keeps_the_start_and_overwrites_the_end(linear, issue):
    linear.owner.move(issue, "Canceled")
    (first,) = issue.history
    linear.owner.move(issue, "Done")
    (merged,) = issue.history
    assert merged.id == first.id
    assert merged.created_at == first.created_at
    assert merged.from_state.name == "Todo"
    assert merged.to_state.name == "Done"
    assert merged.updated_at > first.updated_at
    linear.advance(linear.quirks.merge_seconds)
    linear.owner.move(issue, "Todo")
    assert len(issue.history) == 2


@pytest.mark.parametrize(
    ("merge_mode", "expected"), [("cancel", [(False, False)]), ("delete", []), ("keep", [(True, True)])]
)
def test_add_then_remove_follows_the_merge_mode(linear, labels, issue, merge_mode, expected):
    linear.quirks.add_then_remove = merge_mode
    linear.owner.label(issue, "Approved")
    linear.owner.unlabel(issue, "Approved")
    assert [(bool(entry.added_label_ids), bool(entry.removed_label_ids)) for entry in issue.history] == expected


@pytest.mark.parametrize(("merge_over_others", "expected_count"), [(False, 3), (True, 2)])
def test_merging_across_another_actor_follows_the_quirk(linear, issue, merge_over_others, expected_count):
    linear.quirks.merge_over_others = merge_over_others
    for priority, user in enumerate([linear.owner, linear.non_owner, linear.owner], 1):
        user.set_priority(issue, priority)
    assert len(issue.history) == expected_count


def test_history_can_lag_behind_the_issue(linear, api, labels, issue):
    linear.quirks.history_lag = 5
    linear.owner.label(issue, "Approved")
    assert api.get_data(HISTORY_QUERY)["issue"] == {"labelIds": [labels["Approved"]], "history": {"nodes": []}}
    linear.advance(5)
    assert len(api.get_data(HISTORY_QUERY)["issue"]["history"]["nodes"]) == 1


def test_auto_closing_cancels_with_no_actor(linear, issue):
    linear.auto_close(issue)
    (entry,) = issue.history
    assert entry.actor is None
    assert entry.bot_actor.type == "workflow"
    assert entry.auto_closed is True
    assert issue.state.type == "canceled"
    assert issue.auto_closed_at == issue.updated_at


def test_clock_can_go_back_only_before_the_first_issue(linear, labels):
    start = linear.now()
    linear.advance(-86_400)
    assert linear.owner.create_issue("Early").created_at < start - timedelta(hours=23)
    with pytest.raises(InputError, match="cannot go back"):
        linear.advance(-1)
