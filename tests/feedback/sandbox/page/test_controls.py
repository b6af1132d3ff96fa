"""Label clicks in quick succession, which Linear would merge or omit from its history."""

import pytest

from feedback.sandbox.harness import open_live_harness
from feedback.sandbox.page import SandboxController

pytestmark = pytest.mark.slow


def test_every_click_takes_effect_immediately_and_expires_no_lease():
    with open_live_harness({}) as live:
        controller, operations = SandboxController(live), live.harness.operations
        operations.submit([("test", {"what": "Cache the tool list"}), ("test", {"what": "Trim the prompt"})])
        live.poll()

        def toggle_label(issue, label):
            controller.perform_action("owner", issue, "label", label)
            return operations.show(issue)["status"]

        assert toggle_label("ENG-2", "Approved") == "approved"
        assert operations.claim(["approve"], 60)
        labels = ["Defer", "Rejected", "Rejected", "Approved", "Approved", "Re-evaluate"]
        expected_statuses = ["deferred", "rejected", "awaiting", "approved", "awaiting", "deepening"]
        assert [toggle_label("ENG-1", label) for label in labels] == expected_statuses
        assert operations.show("ENG-2")["status"] == "running"
