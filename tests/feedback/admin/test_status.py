"""`signoff status` and the Prometheus metrics."""

from prometheus_client.parser import text_string_to_metric_families

from feedback.admin.status import assess_health, render_prometheus_metrics


def get_health(harness):
    return assess_health(harness.ledger, harness.settings, harness.now())


def extract_codes(reasons):
    return [reason.partition(":")[0] for reason in reasons]


def test_status_exits_1_until_a_successful_poll_and_needs_no_tracker(harness):
    before = harness.run_cli("status")
    assert before.returncode == 1
    assert "Last good poll: never" in before.stdout
    assert harness.run_cli("run", "--once").returncode == 0
    harness.linear.stop()
    after = harness.run_cli("status")
    assert after.returncode == 0
    assert "requests" in after.stdout
    assert "no agent has submitted" in after.stdout


def test_status_lists_why_proposals_are_not_filed(harness):
    harness.configure(promotion={"max_open": 1, "excluded_categories": ["Style"]})
    harness.file_issue()
    harness.submit("Seen once")
    harness.submit("Use tabs", category="style", promote=True)
    harness.submit("Next in line", promote=True)
    assert extract_codes(get_health(harness).not_reaching_owner) == [
        "max_open",
        "min_sightings",
        "excluded_categories",
        "queued",
    ]
    assert get_health(harness).healthy
    harness.advance_clock(400)
    assert extract_codes(get_health(harness).problems) == ["daemon"]


def test_stuck_writes_and_renamed_labels_are_unhealthy_in_status_and_metrics(harness):
    proposal_id = harness.submit(promote=True)["id"]
    harness.linear.fail("refused", operation="CreateIssue", times=99)
    harness.owner.rename_label("Approved", "Fine")
    harness.poll(3)
    health = get_health(harness)
    assert extract_codes(health.problems) == ["writes", "labels"]
    assert [(write.kind, write.issue) for write in health.stuck_writes] == [("issue", proposal_id)]
    families = text_string_to_metric_families(render_prometheus_metrics(health, harness.tracker.traits))
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["signoff_healthy",] == 0
    assert values["signoff_proposals", "awaiting"] == values["signoff_waiting", "labels"] == 1


def test_reaching_the_issue_cap_is_unhealthy(harness):
    harness.linear.quirks.issue_cap = 0
    harness.submit(promote=True)
    harness.poll()
    assert "issue_cap" in extract_codes(get_health(harness).problems)
