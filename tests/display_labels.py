"""Helpers for tests of the labels that show an issue's status in the issue list."""

from dataclasses import replace

from feedback.tracker.display_labels import DisplayLabel
from feedback.tracker.workspace_checks import load_workspace, save_workspace
from tests.gitea import GiteaHarness


def exclude_display_labels(label_names):
    return [name for name in label_names if name not in DisplayLabel]


def get_display_labels(harness, issue):
    """Return the sorted names of the display labels on `issue`, on either tracker."""
    if isinstance(harness, GiteaHarness):
        names = [label["name"] for label in harness.issue(issue)["labels"]]
    else:
        names = harness.linear.issue(issue).label_names
    return sorted(name for name in names if name in DisplayLabel)


def unpin_display_labels(harness):
    """Store the workspace as a release without display labels did."""
    save_workspace(harness.ledger, replace(load_workspace(harness.ledger), display_labels=None))
