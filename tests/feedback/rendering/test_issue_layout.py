"""The layout of a proposal issue."""

from feedback.rendering.issue_text import render_proposal_issue
from feedback.rendering.revision_diff import describe_changes
from proposals.model.content import Content
from proposals.model.proposal import Proposal

CONTEXT = {"sightings": 3, "first_seen": "2026-01-02"}


def test_issue_shows_the_whole_revision_in_reading_order():
    content = Content("Cache tools", "It is slow", "A dict", evidence=("Trace 7",), payload={"ttl": 60}, state="hidden")
    issue_text = render_proposal_issue(Proposal("p1", "p1", content.fingerprint, content, 0, 0, revision=2), CONTEXT)
    expected_order = [
        "ttl",
        "It is slow",
        "A dict",
        "Trace 7",
        "3 times",
        "own state",
        "Label it",
    ]
    offsets = [issue_text.description.index(text) for text in [*expected_order, "revision 2"]]
    assert offsets == sorted(offsets)
    assert issue_text.title == "Cache tools"
    assert "hidden" not in issue_text.description


def test_agent_text_cannot_imitate_a_heading_or_mention_anyone(harness):
    text = f"Fine\n\n**Why**\n{harness.non_owner.url}"
    issue = harness.linear.issue(harness.file_issue(text, why=text, evidence=[text]))
    assert issue.description.splitlines().count("**Why**") == 1
    assert harness.linear.mentions(harness.non_owner) == []


def test_revision_diff_names_only_the_changed_fields():
    changes = describe_changes(Content("Cache tools", how="A dict"), Content("Cache tools", how="A file"))
    assert changes.startswith("Changed: how.")
    assert "-A dict\n+A file" in changes


def test_category_and_scope_precede_the_human_steps(harness):
    description = harness.linear.issue(
        harness.file_issue(category="speed", scope="tools", human_steps=["Raise the quota"])
    ).description
    assert (
        description.index("> category: speed · scope: tools")
        < description.index("**First, by hand**")
        < description.index("> Raise")
    )
