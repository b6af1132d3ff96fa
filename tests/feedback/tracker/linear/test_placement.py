import pytest

from feedback.settings import LinearSettings
from tests.display_labels import exclude_display_labels


@pytest.fixture
def configured_harness(harness):
    harness.owner.create_project("Agent")
    harness.owner.create_label("Improvement")
    harness.owner.create_label("Small", group="Size")
    harness.configure(linear={"project": "agent", "labels": ["IMPROVEMENT", "small", "Small"]})
    return harness


@pytest.mark.parametrize(("label", "status"), [("Approved", "approved"), ("Rejected", "rejected")])
def test_project_and_labels_are_applied_and_do_not_affect_verdicts(configured_harness, label, status):
    issue = configured_harness.linear.issue(identifier := configured_harness.file_issue())
    assert issue.project.name == "Agent"
    assert exclude_display_labels(issue.label_names) == ["Improvement", "Small"]
    configured_harness.non_owner.label(identifier, "Approved")
    configured_harness.poll(2)
    assert configured_harness.get_status(identifier) == "awaiting"
    assert exclude_display_labels(issue.label_names) == ["Improvement", "Small"]
    configured_harness.advance_clock(200)
    configured_harness.owner.label(identifier, label)
    configured_harness.poll(2)
    assert configured_harness.get_status(identifier) == status
    assert exclude_display_labels(issue.label_names) == sorted(["Improvement", "Small", label])


def test_deleted_project_and_label_are_omitted_and_reported_by_doctor(configured_harness):
    configured_harness.file_issue()
    configured_harness.owner.delete_project("Agent")
    configured_harness.owner.delete_label("Improvement")
    issue = configured_harness.linear.issue(configured_harness.file_issue("Retry failed downloads"))
    assert issue.project is None
    assert exclude_display_labels(issue.label_names) == ["Small"]
    result = configured_harness.run_cli("doctor")
    assert result.returncode == 1
    assert "no project 'agent'" in result.stdout
    assert "no label 'IMPROVEMENT'" in result.stdout


def test_setup_reports_each_invalid_name_and_the_daemon_omits_it(configured_harness):
    configured_harness.owner.create_label("Maybe", group="Verdict")
    configured_harness.owner.create_label("Large", group="Size")
    configured_harness.owner.retire_label("Improvement")
    labels = ["approved", "Maybe", "Size", "Small", "Large", "Improvement", "Absent"]
    configured_harness.configure(linear={"project": "Other", "labels": labels})
    result = configured_harness.run_cli("setup")
    assert result.returncode == 2
    for message in (
        "is a verdict",
        "verdicts' group",
        "is a group",
        "in one group",
        "retired",
        "no label",
        "no project",
    ):
        assert message in result.stderr
    assert exclude_display_labels(configured_harness.linear.issue(configured_harness.file_issue()).label_names) == [
        "Small"
    ]


@pytest.mark.parametrize("text", ["Needs review, Agent", '["Needs review", "Agent"]'])
def test_labels_setting_accepts_a_comma_separated_or_json_list(text):
    assert LinearSettings(labels=text).labels == ["Needs review", "Agent"]
