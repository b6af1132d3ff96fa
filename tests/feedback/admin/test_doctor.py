"""The offline and read-only checks of `signoff doctor`."""

import json

import graphql
import pytest

from feedback.admin.doctor import run_diagnostics
from feedback.sandbox.linear.gateway import load_graphql_schema
from feedback.tracker.linear.checks import find_invalid_operations

pytestmark = pytest.mark.slow


@pytest.fixture
def config_path(harness):
    (harness.directory / "signoff.toml").chmod(0o600)
    return harness.directory / "signoff.toml"


def list_failed_checks(findings):
    failed = [finding for finding in findings if finding.level == "failed"]
    assert all(finding.fix for finding in failed)
    return [finding.check for finding in failed]


def test_valid_setup_passes_with_a_process_isolation_warning(harness, config_path):
    result = harness.run_cli("doctor", "--json")
    levels = {finding["check"]: finding["level"] for finding in map(json.loads, result.stdout.splitlines())}
    assert result.returncode == 0
    assert levels.pop("wall") == "warning"
    checks = ["settings", "notify", "ledger", "permissions", "schema", "credential", "identity", "owners", "labels"]
    assert levels == dict.fromkeys([*checks, "list labels", "lookalikes"], "ok")


def add_settings(harness, text):
    with (harness.directory / "signoff.toml").open("a") as config_file:
        config_file.write(f"\n{text}\n")


FAULTS = {
    "settings": lambda harness: (harness.directory / "signoff.toml").write_text("ownres = 1"),
    "notify": lambda harness: add_settings(harness, '[notify]\nurls = ["nonsense"]'),
    "ledger": lambda harness: (harness.directory / "ledger.db").rename(harness.directory / "elsewhere.db"),
    "permissions": lambda harness: (harness.directory / "signoff.toml").chmod(0o644),
    "credential": lambda harness: harness.linear.revoke(),
    "identity": lambda harness: harness.configure(linear={"api_key": harness.owner.api_key}),
    "owners": lambda harness: (harness.owner.deactivate(), harness.linear.second_owner.deactivate()),
    "handlers": lambda harness: harness.configure(handlers={"approve": [str(harness.directory / "missing.sh")]}),
    "states": lambda harness: harness.configure(verdicts={"approve_state": "Nowhere"}),
    "labels": lambda harness: harness.owner.rename_label("Approved", "Fine"),
}


@pytest.mark.parametrize("check", FAULTS)
def test_each_fault_is_reported_with_a_fix(harness, config_path, check):
    FAULTS[check](harness)
    assert list_failed_checks(run_diagnostics(config_path)) == [check]


def test_a_handler_must_be_executable(harness, config_path):
    (script := harness.directory / "apply.sh").write_text("#!/bin/sh\n")
    harness.configure(handlers={"approve": [str(script)]})
    assert list_failed_checks(run_diagnostics(config_path)) == ["handlers"]
    script.chmod(0o700)
    assert list_failed_checks(run_diagnostics(config_path)) == []


def test_retired_label_is_reported(harness, config_path):
    harness.owner.retire_label("Approved")
    (finding,) = (finding for finding in run_diagnostics(config_path) if finding.level == "failed")
    assert finding.detail.endswith("retired: Approved.")


def test_one_deactivated_owner_among_several_is_reported_without_failing(harness, config_path):
    harness.owner.deactivate()
    setup, doctor = harness.run_cli("setup"), harness.run_cli("doctor")
    assert setup.returncode == 0
    assert doctor.returncode == 0
    assert "owner@example.com is deactivated" in setup.stderr
    assert "Deactivated or deleted: Owner (owner@example.com). Active: Second Owner." in doctor.stdout


@pytest.mark.parametrize(
    ("state", "expected_detail"),
    [("canceled", "rejects it"), ("Duplicate", "rejects it"), ("Todo", "only unstarted"), ("Done", "only completed")],
)
def test_an_unusable_approve_state_is_refused(harness, config_path, state, expected_detail):
    harness.configure(verdicts={"approve_state": state})
    (finding,) = (finding for finding in run_diagnostics(config_path) if finding.level == "failed")
    assert expected_detail in finding.detail


def test_setup_accepts_only_an_otherwise_unused_approve_state(harness):
    states = ("Todo", "In Review")
    assert [harness.run_cli("setup", SIGNOFF_VERDICTS__APPROVE_STATE=state).returncode for state in states] == [2, 0]


def test_field_missing_from_the_linear_schema_is_reported(harness, respx_mock):
    changed_schema = graphql.build_schema(graphql.print_schema(load_graphql_schema()).replace("botActor", "robot"))
    respx_mock.post(f"{harness.linear.url}/graphql").respond(
        json={"data": graphql.introspection_from_schema(changed_schema)}
    )
    assert any(line.startswith("Read:") and "botActor" in line for line in find_invalid_operations(harness.tracker.api))
