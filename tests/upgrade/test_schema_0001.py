"""A ledger of schema 0001 migrates without data loss, and its work continues with no setup."""

import json

import pytest

from feedback.verdicts.sync_state import SyncState
from tests.upgrade.linear import open_linear_harness
from tests.upgrade.snapshots import ROUTES, Snapshot, is_superset, rename_workspace_keys

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400
SNAPSHOT = Snapshot("0001")
IDS, SCENE, STATUSES = SNAPSHOT.ids, SNAPSHOT.scene, SNAPSHOT.statuses
GRACE_SECONDS = SCENE["settings"]["verdicts"]["hold_seconds"] + 1
REVISION_GRACE_SECONDS = 20 * GRACE_SECONDS
OLD_ROWS = [(table, row) for table, rows in SNAPSHOT.tables.items() for row in rows]
OLD_PROPOSALS = {row["id"]: row for row in SNAPSHOT.tables["proposals"]}
# The current name of each field of the first release's sync state.
SYNC_STATE_FIELDS = {
    "context": "metadata",
    "codes": "codes",
    "text": "body_checksum",
    "baseline_at": "baseline_at",
    "shown_at": "displayed_at",
    "writing": "is_body_write_pending",
    "tampered": "is_body_tampered",
    "restored": "was_body_restored",
    "outdated": "is_body_outdated",
    "changes": "fact_end_times",
    "comments": "comment_checksums",
    "relation_id": "relation_id",
    "verdict_at": "last_verdict_at",
    "approval_comment": "approval_comment_id",
    "doubt_since": "unattributed_since",
    "labels": "processed_label_ids",
    "absent_at": "label_absent_at",
    "standing": "active_label_id",
    "standing_proof": "active_label_entry_id",
    "restoring": "is_label_restore_pending",
    "team_id": "container_id",
    "state_id": "state_id",
    "state_type": "state_type",
    "intended_states": "pending_state_ids",
    "written_states": "unconfirmed_state_ids",
    "archived": "is_archived",
    "unarchived_at": "unarchived_at",
    "quiet_until": "quiet_until",
    "asks": "review_request_count",
    "stranger_replies": "non_owner_reply_times",
}


@pytest.fixture(params=ROUTES)
def unpolled_harness(request, tmp_path, new_database):
    """The upgraded ledger before the daemon's first cycle."""
    with open_linear_harness(SNAPSHOT, tmp_path, SNAPSHOT.create_database(request.param, new_database)) as harness:
        yield harness
        assert harness.list_restore_events() == []


@pytest.fixture
def harness(unpolled_harness):
    unpolled_harness.poll()
    return unpolled_harness


def get_stored_content(name):
    return OLD_PROPOSALS[IDS[name]]["content"]


def run_approval_once(harness, name, revision=1):
    """Assert that the approval is granted once, with the stored content, and that its issue is then completed."""
    job = harness.claim_job(name)
    assert job, harness.show(name)["waiting_for"]
    assert is_superset(job["proposal"], get_stored_content(name) | {"revision": revision})
    assert job["receipt"]["by"] == harness.owner.id
    assert harness.finish_job(job)["status"] == "applied"
    harness.poll()
    assert harness.claim_job(name) is None
    assert harness.get_issue(name).state.type == "completed"


def get_step_issue(harness, name):
    (step,) = [issue for issue in harness.linear.issues() if issue.parent is harness.get_issue(name)]
    return step


def test_every_row_is_preserved(unpolled_harness):
    tables = unpolled_harness.export_tables()
    names = {(row["name"].casefold(), row["idea"]) for row in tables["names"]}
    for table, old in OLD_ROWS:
        if table == "names":  # a key may be stored in any case
            case_variants = [
                row
                for row_table, row in OLD_ROWS
                if row_table == table and row["name"].casefold() == old["name"].casefold()
            ]
            assert any((row["name"].casefold(), row["idea"]) in names for row in case_variants), old
        elif table == "requests":  # an id is now kept within its source
            assert any(
                json.loads(new["id"])[1] == old["id"] and new | {"id": old["id"]} == old for new in tables[table]
            )
        elif table == "proposals":  # every request now has a deadline
            assert any(
                is_superset(new | {"expires_at": old["expires_at"] and new["expires_at"]}, old) for new in tables[table]
            )
        elif table == "issues":  # two columns and the sync state's fields are renamed
            (new,) = [row for row in tables[table] if row["id"] == old["id"]]
            sync_state = new["sync_state"]
            assert is_superset(new | {"attend_at": new["sync_at"], "memory": old["memory"]}, old)
            assert SyncState.from_json(sync_state).to_json() == sync_state, "a change of its shape needs a migration"
            comment_id = old["memory"].get("content_comment")
            assert sync_state["part_ids"] == ([comment_id] if comment_id else [])
            for old_name in old["memory"].keys() - {"content_comment"}:
                assert sync_state[SYNC_STATE_FIELDS[old_name]] == old["memory"][old_name], old_name
        elif old.get("name") != "last_good_poll":  # which an import omits, so that no job runs before a fresh one
            assert any(is_superset(new, rename_workspace_keys(old)) for new in tables[table]), (table, old)


def test_no_status_changes_and_only_display_labels_are_written(unpolled_harness):
    harness = unpolled_harness
    expected_issues = harness.add_expected_labels(harness.read_tracker())
    assert len(set(STATUSES.values())) == 14
    assert harness.get_statuses() == STATUSES
    harness.poll_with_active_worker()
    assert harness.get_statuses() == STATUSES
    assert harness.read_tracker_without_outcome_labels() == expected_issues

    harness.operations.renew(*SCENE["lease"].values(), 3 * HOUR)
    harness.configure()
    harness.advance_clock(2 * HOUR)
    harness.poll_with_active_worker()  # the hourly sweep reads every open issue
    assert harness.get_statuses() == STATUSES
    assert harness.read_tracker_without_outcome_labels() == expected_issues
    assert len(harness.operations.list_proposals()) == len(IDS)


@pytest.mark.parametrize("channel", ["label", "comment"])
def test_old_issues_are_approved_and_run_as_stored(harness, channel):
    revisions = {"awaiting": 1, "diff": 1, "nested_diff": 1, "revised": 2}
    harness.finish_job(SCENE["lease"])
    for name in revisions:
        if channel == "label":
            harness.owner.label(harness.get_issue(name), "Approved")
        else:
            harness.owner.comment(harness.get_issue(name), "approve")
    harness.poll()
    assert [(harness.get_status(name), harness.claim_job(name)) for name in revisions] == [("approved", None)] * 4
    harness.advance_and_poll(REVISION_GRACE_SECONDS)
    for name, revision in revisions.items():
        run_approval_once(harness, name, revision)


def test_issue_edited_by_a_non_owner_is_not_approved(harness):
    issue = harness.get_issue("diff")
    harness.non_owner.edit(issue, description="Fix a typo")
    harness.owner.label(issue, "Approved")
    harness.poll()
    harness.advance_and_poll(GRACE_SECONDS)
    assert harness.get_status("diff") == "awaiting"
    assert harness.claim_job("diff") is None
    assert "+Answer briefly" in issue.description


def test_approvals_keep_their_lease_grace_period_and_gates(harness):
    assert harness.claim_job("running") is None
    assert harness.claim_job("holding") is None
    assert harness.claim_job("gated") is None
    assert harness.finish_job(SCENE["lease"])["status"] == "applied"
    run_approval_once(harness, "ready")
    harness.advance_and_poll(GRACE_SECONDS)
    run_approval_once(harness, "holding")
    assert harness.claim_job("gated") is None
    harness.owner.move(get_step_issue(harness, "gated"), "Done")
    harness.poll()
    harness.advance_and_poll(GRACE_SECONDS)
    run_approval_once(harness, "gated")


def test_old_approval_can_be_withdrawn(harness):
    harness.owner.unlabel(harness.get_issue("holding"), "Approved")
    harness.poll()
    harness.advance_and_poll(GRACE_SECONDS)
    assert harness.get_status("holding") == "awaiting"
    assert harness.claim_job("holding") is None


def test_the_owners_step_and_a_need_still_gate(harness):
    harness.post_comment("owner_step", "approve")
    harness.post_comment("dependant", "approve")
    harness.advance_and_poll(GRACE_SECONDS)
    assert harness.claim_job("owner_step") is None
    assert harness.claim_job("dependant") is None
    step = get_step_issue(harness, "owner_step")
    assert "Take a backup" in step.title
    harness.owner.comment(step, "done")
    harness.poll()
    harness.advance_and_poll(GRACE_SECONDS)
    assert harness.claim_job("dependant") is None
    run_approval_once(harness, "owner_step")
    run_approval_once(harness, "dependant")


def test_call_question_and_blocked_proposal_take_verdicts(harness):
    harness.post_comment("call", "approve")
    harness.post_comment("question", "us")
    harness.post_comment("blocked", "retry")
    harness.advance_and_poll(GRACE_SECONDS)
    run_approval_once(harness, "call")
    run_approval_once(harness, "blocked")
    job = harness.claim_job("question", "answer")
    assert job["answer"] == "us"
    assert job["proposal"]["thread"] == "Run-8"
    assert harness.claim_job("answered", "answer") is None


def test_the_deepen_job_carries_its_guidance(harness):
    job = harness.claim_job("deepening", "deepen")
    assert job["notes"] == ["How many in a batch?"]
    harness.finish_job(job, output={"how": "Twenty at a time"})
    harness.poll(2)
    assert harness.get_status("deepening") == "awaiting"
    assert harness.show("deepening")["revision"] == 2
    assert "Twenty at a time" in harness.get_issue("deepening").description


def test_the_deferral_ends_on_its_date(harness):
    issue = harness.get_issue("deferred")
    harness.advance_and_poll(13 * DAY)
    assert harness.get_status("deferred") == "deferred"
    mention_count = len(harness.linear.mentions(harness.owner))
    harness.advance_and_poll(DAY)
    assert harness.get_status("deferred") == "awaiting"
    assert issue.state.type == "unstarted"
    assert issue in [mention.issue for mention in harness.linear.mentions(harness.owner)[mention_count:]]


def test_held_summary_still_files_a_requested_proposal(harness):
    (summary_id,) = [row["id"] for table, row in OLD_ROWS if table == "issues" and row["role"] == "digest"]
    harness.owner.comment(summary_id, "ask 1")
    harness.poll(2)
    assert harness.get_status("held") == "awaiting"
    assert get_stored_content("held")["what"] == harness.get_issue("held").title


def test_rejections_still_suppress_until_reopened(harness):
    issue_count = len(harness.linear.issues())
    for name, fields, reason in [
        ("rejected", {"what": get_stored_content("rejected")["what"]}, "results go stale"),
        ("rejected", {"what": "Remember what the engine found", "key": "Cache-Search"}, "results go stale"),
        ("archived", {"what": get_stored_content("archived")["what"]}, None),
        ("abandoned", {"what": get_stored_content("abandoned")["what"]}, None),
    ]:
        reply = harness.submit(**fields, promote=True)
        assert reply["outcome"] == "suppressed"
        assert reply["id"] == IDS[name]
        assert reply["reason"] == reason
    reworded = "For fifteen minutes, cache web_search results keyed on their normalised query"
    assert harness.submit(reworded, promote=True)["status"] == "held"
    harness.poll()
    assert len(harness.linear.issues()) == issue_count
    harness.owner.unarchive(harness.get_issue("archived"))
    harness.post_comment("archived", "reopen")
    assert harness.get_status("archived") == "awaiting"
    assert harness.get_issue("archived").archived is False


def test_a_retry_with_an_old_request_id_counts_once(harness):
    for name, request_id, extra in [
        ("awaiting", "Run-7/retry", {"key": "Retry-Downloads", "promote": True}),
        ("call", "Run-7/deploy", {}),
    ]:
        fields = {field: value for field, value in get_stored_content(name).items() if value}
        reply = harness.submit(**fields, **extra, request_id=request_id)
        assert reply["id"] == IDS[name]
        assert reply["outcome"] == "new"
        assert reply["sightings"] == OLD_PROPOSALS[IDS[name]]["sightings"]


def test_old_sightings_keys_and_duplicates_still_count(harness):
    assert harness.submit(get_stored_content("duplicate")["what"])["id"] == IDS["awaiting"]
    assert harness.submit("Cap the size of attachments", key="Limits")["id"] == IDS["upper_key"]
    assert harness.submit("Tell users that their allowance is low", key="limits")["id"] == IDS["lower_key"]
    for _ in range(2):
        assert harness.submit("Condense a conversation first", key="Summarise-Threads")["id"] == IDS["collecting"]
    harness.poll()
    assert harness.get_status("collecting") == "awaiting"
