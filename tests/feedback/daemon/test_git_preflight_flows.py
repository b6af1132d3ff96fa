"""Preflight from submission to commit, with real git and the default settings."""

import difflib

import pytest

from proposals.model.policy import PromotionPolicy, VerdictPolicy
from proposals.times import DAY
from tests.preflight import run_git_worker
from tests.proposals.worker.git_repository import create_repository

pytestmark = pytest.mark.slow

CONFIG = "".join(f"option_{number} = {number}\n" for number in range(1, 10))
PROMPT = "You are a support agent.\nBe brief.\nBe polite.\n"
HEADERS = "--- a/config.toml\n+++ b/config.toml\n"
HUNK = " option_3 = 3\n-option_4 = 4\n+option_4 = 40\n option_5 = 5\n"
EDITED_CONFIG = CONFIG.replace("= 4\n", "= 40\n")


@pytest.fixture
def repository(harness, tmp_path):
    """A repository whose worker is active, on a harness with the default promotion and verdict settings."""
    harness.configure(promotion=PromotionPolicy().model_dump(), verdicts=VerdictPolicy().model_dump(exclude_none=True))
    repository = create_repository(tmp_path / "repo", {"config.toml": CONFIG.encode(), "prompt.md": PROMPT.encode()})
    run_git_worker(harness, repository)
    return repository


def create_diff(path, before, after):
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{path}", f"b/{path}"))


def create_option_diff(number, value):
    return create_diff("config.toml", CONFIG, CONFIG.replace(f"= {number}\n", f"= {value}\n"))


def submit_until_promoted(harness, what, diff):
    return [harness.submit(what, payload={"diff": diff}) for _ in range(3)][-1]["id"]


def check_and_poll(harness, repository):
    run_git_worker(harness, repository)
    harness.poll()
    harness.advance_clock(200)


def get_issue(harness, proposal_id):
    return harness.linear.issue(harness.show(proposal_id)["issue"]["identifier"])


def approve_and_apply(harness, repository, *proposal_ids):
    for proposal_id in proposal_ids:
        harness.owner.comment(get_issue(harness, proposal_id), "approve")
    harness.poll()
    harness.advance_clock(601)  # the grace period of a later revision
    harness.poll()
    check_and_poll(harness, repository)


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        (f"{HEADERS}@@ -4 +4 @@\n-option_4 = 400\n+option_4 = 40\n", "line 4 of config.toml"),
        ("--- a/absent.toml\n+++ b/absent.toml\n@@ -1 +1 @@\n-a\n+b\n", "absent.toml"),
    ],
    ids=["stale", "missing file"],
)
def test_unusable_diff_gets_no_issue_and_its_correction_is_filed(harness, repository, diff, cause):
    proposal_id = submit_until_promoted(harness, "Raise option 4", diff)
    harness.poll()
    check_and_poll(harness, repository)
    assert harness.linear.issues() == []
    assert cause in harness.show(proposal_id)["waiting_for"][0]
    harness.submit("Raise option 4", payload={"diff": create_option_diff(4, 40)})
    check_and_poll(harness, repository)
    assert harness.get_status(proposal_id) == "awaiting"


@pytest.mark.parametrize(
    "diff",
    [
        f"{HEADERS}@@\n{HUNK}",
        f"{HEADERS}@@ -3,9 +3,9 @@\n{HUNK}",
        f"--- ./config.toml\n+++ ./config.toml\n@@ -3,3 +3,3 @@\n{HUNK}",
        f"{HEADERS}@@ -3,2 +3,2 @@\n option_3 = 3\n-option_4 = 4\n+option_4 = 40\n",
    ],
    ids=["bare header", "wrong counts", "dot prefix", "no trailing context"],
)
def test_issue_shows_the_repaired_diff_and_one_approval_commits_it(harness, repository, diff):
    proposal_id = submit_until_promoted(harness, "Raise option 4", diff)
    check_and_poll(harness, repository)
    assert "option_7 = 7" in get_issue(harness, proposal_id).description
    approve_and_apply(harness, repository, proposal_id)
    details = harness.show(proposal_id)
    assert details["status"] == "applied"
    assert details["revision"] == 1
    assert details["payload"]["diff"].partition("@@")[2] == repository.git("diff", "HEAD~").partition("@@")[2]
    assert repository.git("show", "main:config.toml") == EDITED_CONFIG


def test_seven_diffs_from_one_base_are_committed_in_order(harness, repository):
    rules = [f"Rule {letter}.\n" for letter in "ABCD"]
    diffs = [create_option_diff(number, number * 10) for number in (3, 4, 6)]
    diffs += [create_diff("prompt.md", PROMPT, PROMPT + rule) for rule in rules]
    proposal_ids = [submit_until_promoted(harness, f"Change number {index}", diff) for index, diff in enumerate(diffs)]
    check_and_poll(harness, repository)
    harness.advance_clock(DAY)  # `max_per_day` delays the last two
    check_and_poll(harness, repository)
    approve_and_apply(harness, repository, *reversed(proposal_ids))
    assert [harness.get_status(proposal_id) for proposal_id in proposal_ids] == ["applied"] * 7
    assert repository.git("show", "main:prompt.md") == PROMPT + "".join(rules)
    expected_config = EDITED_CONFIG.replace("= 3\n", "= 30\n").replace("= 6\n", "= 60\n")
    assert repository.git("show", "main:config.toml") == expected_config


def test_second_diff_of_one_line_is_stale_until_it_is_revised(harness, repository):
    first_id = submit_until_promoted(harness, "Raise option 4", create_option_diff(4, 40))
    second_id = submit_until_promoted(harness, "Disable option 4", create_option_diff(4, 0))
    check_and_poll(harness, repository)
    approve_and_apply(harness, repository, first_id)
    assert harness.get_status(second_id) == "stale"
    assert harness.show(second_id)["waiting_for"][0].startswith("preflight: failed")
    assert get_issue(harness, second_id).state.type == "backlog"
    harness.operations.revise(second_id, {}, f"{HEADERS}@@\n-option_4 = 40\n+option_4 = 0\n")
    check_and_poll(harness, repository)
    assert get_issue(harness, second_id).state.type == "unstarted"
    approve_and_apply(harness, repository, second_id)
    assert repository.git("show", "main:config.toml") == CONFIG.replace("= 4\n", "= 0\n")


def test_approval_of_an_unchecked_diff_does_not_commit_its_repair(harness, repository):
    harness.advance_clock(DAY)  # the worker is inactive
    proposal_id = submit_until_promoted(harness, "Raise option 4", f"{HEADERS}@@\n{HUNK}")
    harness.poll()
    harness.advance_clock(200)
    approve_and_apply(harness, repository, proposal_id)
    assert harness.get_status(proposal_id) == "awaiting"
    assert repository.git("show", "main:config.toml") == CONFIG
    approve_and_apply(harness, repository, proposal_id)
    assert repository.git("show", "main:config.toml") == EDITED_CONFIG


def test_unchecked_appends_that_are_approved_together_land_in_submission_order(harness, tmp_path):
    repository = create_repository(tmp_path / "repo", {"prompt.md": PROMPT.encode()})
    rules = ["Cite sources.\n", "Ask for the order id.\n", "Never guess.\n"]
    issues = [
        harness.file_issue(rule, payload={"diff": create_diff("prompt.md", PROMPT, PROMPT + rule)}) for rule in rules
    ]
    approve_and_apply(harness, repository, *reversed(issues))
    assert repository.read_files()["prompt.md"].decode() == PROMPT + "".join(rules)


def test_repair_does_not_end_a_deferral(harness, tmp_path):
    repository = create_repository(tmp_path / "repo", {"config.toml": CONFIG.encode()})
    issue = harness.file_issue(payload={"diff": f"{HEADERS}@@\n{HUNK}"})
    harness.owner.comment(issue, "defer 30 days")
    harness.poll()
    check_and_poll(harness, repository)
    assert harness.get_status(issue) == "deferred"
    harness.advance_clock(30 * DAY)
    harness.poll()
    check_and_poll(harness, repository)
    assert harness.show(issue)["revision"] == 2


def test_workers_with_different_commits_stop_rechecking(harness, repository, tmp_path):
    other = create_repository(tmp_path / "other", {"config.toml": CONFIG.encode()})
    submit_until_promoted(harness, "Raise option 4", create_option_diff(4, 40))
    check_and_poll(harness, repository)
    assert [run_git_worker(harness, clone) for clone in (other, repository) * 3] == [1, 1, 1, 0, 0, 0]


def test_proposal_has_no_preflight_before_it_earns_promotion(harness, repository):
    assert harness.submit(payload={"diff": create_option_diff(4, 40)})["preflight"] is None
