"""The ledgers of release 0.2.0 migrate without data loss, and their work continues on Linear and on Gitea."""

import json
import subprocess
import threading

import pytest

from feedback.verdicts.sync_state import SyncState
from proposals.times import HOUR
from proposals.worker.handlers import build_handlers
from tests.gitea import Gitea
from tests.upgrade.gitea import open_gitea_harness
from tests.upgrade.linear import open_linear_harness
from tests.upgrade.snapshots import ROUTES, Snapshot, is_superset, rename_workspace_keys

pytestmark = pytest.mark.slow

SNAPSHOTS = {tracker: Snapshot(f"0005/{tracker}") for tracker in ("linear", "gitea")}
PAST_GRACE_PERIOD = 301  # seconds; `scene.json` sets `hold_seconds` to 300
# The current name of each field in each group of the released sync state.
SYNC_STATE_FIELDS = {
    "shown": {
        "checksum": "body_checksum",
        "baseline_at": "baseline_at",
        "at": "displayed_at",
        "writing": "is_body_write_pending",
        "tampered": "is_body_tampered",
        "restored": "was_body_restored",
        "outdated": "is_body_outdated",
        "parts": "part_ids",
        "parts_checksum": "parts_checksum",
        "options": "option_labels",
    },
    "used": {
        "changes": "fact_end_times",
        "comments": "comment_checksums",
        "relation_id": "relation_id",
        "verdict_at": "last_verdict_at",
        "approval_comment": "approval_comment_id",
        "doubt_at": "last_objection_at",
        "last_remarks": "last_remarks",
        "unproven_since": "unattributed_since",
    },
    "labels": {
        "present": "processed_label_ids",
        "absent_at": "label_absent_at",
        "standing": "active_label_id",
        "proof": "active_label_entry_id",
        "restoring": "is_label_restore_pending",
    },
    "place": {
        "container_id": "container_id",
        "state_id": "state_id",
        "state_type": "state_type",
        "intended": "pending_state_ids",
        "written": "unconfirmed_state_ids",
        "archived": "is_archived",
        "crowded": "archives_early",
        "unarchived_at": "unarchived_at",
    },
    "told": {
        "quiet_until": "quiet_until",
        "asks": "review_request_count",
        "hinted": "last_hint_key",
        "noticed_at": "last_notice_at",
        "claims": "checked_claim_count",
        "traces": "marked_comment_ids",
        "owners": "checked_owner_ids",
        "stranger_replies": "non_owner_reply_times",
    },
}

ALL_CASES = [(tracker, route) for tracker in SNAPSHOTS for route in ROUTES]
on_every_route = pytest.mark.parametrize(("tracker", "route"), ALL_CASES)
# Each action on Gitea takes a second, so most scenarios use one route there.
on_main_routes = pytest.mark.parametrize(
    ("tracker", "route"), [(tracker, route) for tracker, route in ALL_CASES if tracker == "linear" or route == "file"]
)


@pytest.fixture(scope="module")
def dedicated_gitea(gitea_binary):
    """A server of its own, because the ledger pins the ids of the repository and its labels."""
    with Gitea(gitea_binary) as server:
        server.new_repository()
        yield server


@pytest.fixture
def unpolled_harness(request, tracker, route, tmp_path, new_database):
    snapshot = SNAPSHOTS[tracker]
    arguments = snapshot, tmp_path, snapshot.create_database(route, new_database)
    if tracker == "gitea":
        context = open_gitea_harness(request.getfixturevalue("dedicated_gitea"), *arguments)
    else:
        context = open_linear_harness(*arguments)
    with context as harness:
        yield harness
        assert harness.list_restore_events() == []


@pytest.fixture
def harness(unpolled_harness):
    unpolled_harness.poll()
    return unpolled_harness


def get_stored_output(harness, name):
    """Return the output that the release stored for the proposal's approval job."""
    jobs = [row for row in harness.snapshot.tables["jobs"] if row["proposal_id"] == harness.snapshot.ids[name]]
    return next(row["output"] for row in jobs if row["kind"] == "approve")


def run_approval_once(harness, name):
    job = harness.claim_job(name)
    assert job, harness.show(name)["waiting_for"]
    stored_content = harness.snapshot.get_proposal_row(name)["content"]
    assert job["proposal"]["what"] == stored_content["what"]
    assert job["proposal"]["payload"] == stored_content["payload"]
    assert harness.finish_job(job)["status"] == "applied"
    assert harness.claim_job(name) is None


def run_revert_once(harness, name, expected_result):
    job = harness.claim_job(name, "revert")
    assert job, harness.show(name)["waiting_for"]
    assert job["result"] == expected_result
    assert harness.finish_job(job)["status"] == "reverted"
    assert harness.claim_job(name, "revert") is None
    return job


@on_every_route
def test_every_row_is_preserved(unpolled_harness):
    new_tables = unpolled_harness.export_tables()
    for table, old_rows in unpolled_harness.snapshot.tables.items():
        for old_row in map(rename_workspace_keys, old_rows):
            if table == "issues":  # the next test compares the sync state
                old_row = {column: value for column, value in old_row.items() if column != "memory"}
            if old_row.get("name") != "last_good_poll":  # an import deletes it, so that jobs wait for a new poll
                assert any(is_superset(new_row, old_row) for new_row in new_tables[table]), (table, old_row)


@on_every_route
def test_every_sync_state_field_is_preserved(unpolled_harness):
    new_states = {row["id"]: row["sync_state"] for row in unpolled_harness.export_tables()["issues"]}
    for old_row in unpolled_harness.snapshot.tables["issues"]:
        old_groups, new_state = dict(old_row["memory"]), new_states[old_row["id"]]
        expected = {"metadata": old_groups.pop("about"), "codes": old_groups.pop("codes")}
        expected |= {"header_checksum": "", "header_written_at": 0, "pending_headers": {}}
        for group, fields in old_groups.items():
            expected |= {SYNC_STATE_FIELDS[group][name]: value for name, value in fields.items()}
        assert new_state == expected
        assert SyncState.from_json(new_state).to_json() == new_state


@on_every_route
def test_only_display_labels_and_the_pending_comment_are_written_and_no_status_changes(unpolled_harness):
    harness, snapshot = unpolled_harness, unpolled_harness.snapshot
    identifier = harness.get_identifier("unsent_reply")
    expected_issues = harness.add_expected_labels(harness.read_tracker())
    comments_before = harness.get_daemon_comments(identifier)
    assert harness.get_statuses() == snapshot.statuses

    harness.poll_with_active_worker()
    for lease in snapshot.scene["leases"].values():
        harness.operations.renew(lease["job"], lease["token"], 3 * HOUR)
    harness.advance_clock(2 * HOUR)
    harness.poll_with_active_worker()  # the hourly sweep reads every open issue

    issues_after = harness.read_tracker_without_outcome_labels()
    del expected_issues[identifier], issues_after[identifier]
    assert issues_after == expected_issues
    assert harness.get_statuses() == snapshot.statuses
    assert len(harness.operations.list_proposals()) == len(snapshot.ids)
    (new_comment,) = harness.get_daemon_comments(identifier)[len(comments_before) :]
    assert new_comment.startswith("Nothing was decided")


@on_main_routes
def test_pending_reverts_run_once_with_the_stored_result(harness):
    def run_stored_revert(name):
        return run_revert_once(harness, name, json.loads(get_stored_output(harness, name)))

    for name in ("revert_holding", "revert_running", "revert_failed", "reverted"):
        assert harness.claim_job(name, "revert") is None, name
    assert harness.finish_job(harness.snapshot.scene["leases"]["revert_running"])["status"] == "reverted"
    assert run_stored_revert("revert_ready")["notes"] == ["long tasks fail"]

    harness.post_comment("revert_failed", "retry")
    harness.advance_and_poll(PAST_GRACE_PERIOD)
    run_stored_revert("revert_holding")
    run_stored_revert("revert_failed")
    assert harness.operations.claim(["revert"], 60) is None


@on_main_routes
def test_applied_changes_can_be_reverted_with_json_or_text_results(harness):
    harness.post_comment("hurt", "revert")
    harness.post_comment("applied_text", "revert")
    harness.advance_and_poll(PAST_GRACE_PERIOD)
    run_revert_once(harness, "hurt", json.loads(get_stored_output(harness, "hurt")))
    run_revert_once(harness, "applied_text", "release 41 replaced release 40\n")


@on_main_routes
def test_the_git_handler_reverts_the_commit_of_the_release(harness, tmp_path):
    repository = tmp_path / "agent"
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", repository], check=True)

    def run_git(*arguments, stdin=None):
        return subprocess.run(
            ["git", "-C", repository, *arguments], input=stdin, capture_output=True, check=True
        ).stdout

    run_git("fast-import", stdin=(harness.snapshot.directory / "repository.fast-export").read_bytes())
    run_git("reset", "--hard")
    run_git("config", "user.name", "Agent")
    run_git("config", "user.email", "agent@example.com")
    harness.configure(handlers={"approve": "git", "git": {"repository": str(repository)}})
    harness.post_comment("committed", "revert")
    harness.advance_and_poll(PAST_GRACE_PERIOD)

    outcome = build_handlers(harness.settings.handlers)["revert"](
        harness.claim_job("committed", "revert"), threading.Event()
    )
    assert outcome.ok, outcome.output
    assert run_git("show", "main:prompt.md") == b"You are an assistant.\nAnswer at length.\n"


@on_main_routes
def test_approvals_keep_their_lease_grace_period_and_gates(harness):
    for name in ("running", "holding", "gated", "dependant", "blocked"):
        assert harness.claim_job(name) is None, name
    assert harness.finish_job(harness.snapshot.scene["leases"]["running"])["status"] == "applied"
    run_approval_once(harness, "ready")

    (step,) = harness.snapshot.tables["steps"]
    step_issue = next(row for row in harness.snapshot.tables["issues"] if row["id"] == step["issue_id"])
    harness.owner.comment(step_issue["identifier"], "done")
    harness.post_comment("blocked", "retry")
    harness.advance_and_poll(PAST_GRACE_PERIOD)
    assert harness.claim_job("dependant") is None
    for name in ("holding", "blocked", "gated"):
        run_approval_once(harness, name)
    harness.poll()
    run_approval_once(harness, "dependant")


@on_every_route
def test_open_issues_take_verdicts(harness):
    harness.owner.label(harness.get_identifier("awaiting"), "Approved")
    harness.owner.unlabel(harness.get_identifier("holding"), "Approved")
    harness.post_comment("unsent_reply", "reject: it is short enough")
    harness.advance_and_poll(PAST_GRACE_PERIOD)
    assert harness.get_status("holding") == "awaiting"
    assert harness.get_status("unsent_reply") == "rejected"
    run_approval_once(harness, "awaiting")
    harness.poll()
    assert harness.is_closed("awaiting")


@on_main_routes
def test_reserved_calls_are_approved_and_claimed_only_by_name(harness):
    for name in ("raw_awaiting", "decorator_awaiting", "hook_awaiting"):
        harness.post_comment(name, "approve now")
    harness.poll()
    claimed_ids = set()
    while job := harness.operations.claim(["approve"], 60):
        claimed_ids.add(job["proposal"]["id"])
    assert claimed_ids == {harness.snapshot.ids[name] for name in ("ready", "raw_approved", "raw_awaiting")}

    for origin in ("decorator", "hook"):
        run_approval_once(harness, f"{origin}_approved")
        run_approval_once(harness, f"{origin}_awaiting")
        assert harness.claim_job(f"{origin}_deferred") is None
        assert harness.claim_job(f"{origin}_refused") is None


@on_main_routes
def test_answers_are_delivered_once(harness):
    assert harness.claim_job("answered", "answer") is None
    assert harness.claim_job("answer_ready", "answer")["answer"] == "Winter update"
    harness.post_comment("question", "us")
    harness.advance_and_poll(PAST_GRACE_PERIOD)
    job = harness.claim_job("question", "answer")
    assert job["answer"] == "us"
    assert job["proposal"]["thread"] == "run-8"


@on_main_routes
def test_rejections_assessments_and_request_ids_still_count(harness):
    snapshot = harness.snapshot
    for name, fields, expected_reason in [
        ("rejected", {"what": "Remember what the engine found", "key": "cache-search"}, "results go stale"),
        ("hurt", {"what": "Sample more conservatively", "key": "temperature"}, "answers are repetitive"),
        ("reverted", {"what": "Drop the system prompt's examples"}, "accuracy fell"),
        (
            "raw_refused",
            {"what": "Restart worker 4", "kind": "call", "tool": "restart", "payload": {"worker": 4}},
            "not during the freeze",
        ),
    ]:
        reply = harness.submit(**fields)
        assert reply["outcome"] == "suppressed", name
        assert reply["id"] == snapshot.ids[name]
        assert reply["reason"] == expected_reason
    assert harness.show("helped")["helped"] is True

    retry = {"key": "log-durations", "request_id": "run-7/log", "source": "planner", "payload": {"level": "info"}}
    reply = harness.submit("Log the duration of every tool", promote=True, **retry)
    assert reply["id"] == snapshot.ids["awaiting"]
    assert reply["sightings"] == 1
