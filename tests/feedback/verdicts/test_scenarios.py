"""Scenarios of user actions on an issue. Each ends with polls until the daemon is idle."""

# ruff: noqa: E501

from typing import NamedTuple

import pytest

from tests.display_labels import exclude_display_labels
from tests.harness import KINDS

pytestmark = pytest.mark.slow

STATUSES_BY_STATE_TYPE = {
    "unstarted": ("awaiting", "deepening", "blocked"),
    "backlog": ("deferred",),
    "started": ("approved", "running"),
    "completed": ("applied",),
    "canceled": ("rejected", "abandoned", "lapsed"),
    "duplicate": ("duplicate",),
}
JOB_KINDS_BY_STATUS = {
    "approved": ["approve"],
    "rejected": ["suppress"],
    "abandoned": ["suppress"],
    "deepening": ["deepen"],
}
APPROVED = "owner label Approved; poll"
REJECTED = "owner label Rejected; poll"
BLOCKED = f"{APPROVED}; work fails; poll; wait 100"
REVISED = "owner comment deepen; poll; work revises; poll"
REOPENED, HINT, DEFERRED = "open again", "Nothing was decided", "asked again on 2"
MANUALLY_APPLIED, LAPSED = "will not run it", "This lapsed"


class Scenario(NamedTuple):
    steps: str
    status: str
    label: str = ""
    replies: tuple = ()  # one expected phrase for each comment after the first review request
    age: int = 200
    settings: dict | None = None


# fmt: off
SCENARIOS = {
    "no action": Scenario("wait 9000000", "awaiting", replies=("has waited",)),
    "approve by label": Scenario(APPROVED, "approved", "Approved"),
    "approve by comment": Scenario("owner comment LGTM!", "approved"),
    "approve by the named state": Scenario("owner move In Review", "approved", settings={"approve_state": "In Review"}),
    "any other state is no approval": Scenario("owner move In Review", "awaiting", replies=("decides nothing",)),
    "reject by label": Scenario(REJECTED, "rejected", "Rejected"),
    "reject by comment": Scenario("second_owner comment reject too risky", "rejected"),
    "reject by canceling": Scenario("owner move Canceled", "rejected", replies=("`reopen`",)),
    "deepen by label": Scenario("owner label Re-evaluate", "deepening", "Re-evaluate"),
    "deepen exceeds max_deepen": Scenario(f"{REVISED}; owner comment deepen", "awaiting", "", ("revision 2", "rounds"), settings={"max_deepen": 1}),
    "an unclaimed deepen job expires": Scenario("owner label Re-evaluate; poll; wait 90000", "awaiting", replies=("within a day",)),
    "defer by label": Scenario("owner label Defer; poll; wait 2500000", "deferred", "Defer", (DEFERRED,)),
    "a deferral ends": Scenario("owner comment defer 2; poll; wait 180000", "awaiting", replies=(DEFERRED, "time is up")),
    "a note is no verdict": Scenario("owner comment Defer to the ops team", "awaiting", replies=(HINT,)),
    "a condition is no approval": Scenario("owner comment approve if tests pass", "awaiting", replies=("not an approval",)),
    "duplicate by comment": Scenario("non_owner create; owner comment duplicate ENG-2", "duplicate"),
    "duplicate by marking": Scenario("non_owner create; owner mark_duplicate ENG-2", "duplicate"),
    "duplicate of an unknown issue": Scenario("owner comment duplicate ENG-9", "awaiting", replies=("no such issue",)),
    "duplicate of itself": Scenario("owner comment duplicate ENG-1", "awaiting", replies=("this idea",)),
    "a duplicate is reopened": Scenario("non_owner create; owner mark_duplicate ENG-2; poll; owner comment reopen", "awaiting", replies=(REOPENED,)),
    "a non-owner marks a duplicate": Scenario("non_owner create; non_owner mark_duplicate ENG-2", "awaiting", replies=("only an owner",)),
    "a duplicate in the first minutes": Scenario("non_owner create; owner comment duplicate ENG-2", "duplicate", age=5),
    "prose that starts like a verdict": Scenario("owner comment Abandon the old cache later; owner comment Rejected ideas recur", "awaiting", replies=(HINT,)),
    "a condition inside a merged entry's span": Scenario("owner label Approved; wait 1; owner comment approved if tests pass; wait 1; owner move Todo; owner move Triage", "awaiting", replies=("not an approval", "later than another")),
    "an approved issue is moved back": Scenario(f"{APPROVED}; owner move Backlog", "awaiting", replies=("withdrawn",)),
    "an approved issue is moved back, with history lag": Scenario(f"{APPROVED}; wait 100; lag 5; owner move Backlog; poll; wait 6", "awaiting", replies=("withdrawn",)),
    "thanks after a label, with history lag": Scenario("lag 5; owner label Approved; owner comment thanks; poll; wait 6", "approved", "Approved"),
    "a note after a rejection": Scenario(f"{REJECTED}; owner comment Sorry wrong card, I meant to approve", "rejected", "Rejected", ("`reopen`",)),
    "a non-owner adds Approved": Scenario("non_owner label Approved", "awaiting", replies=("only an owner",)),
    "a non-owner cancels": Scenario("non_owner move Canceled", "awaiting", replies=("only an owner",)),
    "replies to a non-owner are limited": Scenario("; ".join(["non_owner comment approve; poll"] * 5), "awaiting", replies=("only an owner",) * 3),
    "bots get no reply": Scenario("bot label Approved; poll; automation move Canceled; bot comment approve", "awaiting"),
    "a deactivated owner": Scenario("second_owner comment approve; second_owner deactivate", "awaiting", replies=("only an owner",)),
    "a label in the first minutes": Scenario(APPROVED, "awaiting", replies=("three minutes",), age=5),
    "a comment in the first minutes": Scenario("owner comment approve", "approved", age=5),
    "a non-owner restores a label that the owner removed": Scenario("owner label Approved; owner unlabel Approved; non_owner label Approved", "awaiting", replies=("did not count",)),
    "history lags": Scenario(f"lag 10; {APPROVED}; wait 11", "approved", "Approved"),
    "history lags behind a cancel": Scenario("lag 10; owner move Canceled; poll; wait 11", "rejected", replies=("`reopen`",)),
    "an earlier label that history shows late": Scenario("lag 10; owner label Defer; wait 1; owner comment reject; poll; wait 11", "rejected"),
    "an earlier cancel that history shows late": Scenario("lag 10; owner move Canceled; wait 1; owner comment approve; poll; wait 11", "approved"),
    "another owner's rejection shows late": Scenario("lag 10; second_owner label Rejected; wait 1; owner comment approve; poll; wait 11", "rejected", "Rejected"),
    "a non-owner hides a cancel": Scenario(f"{APPROVED}; owner move Canceled; non_owner move In Progress", "rejected", replies=("`reopen`",)),
    "a bot moves a canceled issue": Scenario(f"{APPROVED}; owner move Canceled; bot move In Review", "rejected", replies=("`reopen`",)),
    "a non-owner removes Rejected after an approval": Scenario("owner comment approve; poll; owner label Rejected; non_owner unlabel Rejected", "awaiting", replies=("took your label off", "withdrawn")),
    "a non-owner removes Approved before the poll": Scenario("owner label Approved; non_owner unlabel Approved", "awaiting", replies=("took your label off",)),
    "the owner removes Approved": Scenario(f"{APPROVED}; owner unlabel Approved", "awaiting", replies=("",)),
    "a non-owner removes Approved after the poll": Scenario(f"{APPROVED}; non_owner unlabel Approved", "approved", "Approved", ("only an owner",)),
    "a non-owner lifts a rejection": Scenario(f"{REJECTED}; non_owner unlabel Rejected", "rejected", "Rejected", ("only an owner",)),
    "the owner lifts a rejection": Scenario(f"{REJECTED}; wait 100; owner unlabel Rejected", "awaiting", replies=(REOPENED,)),
    "swap to Rejected": Scenario(f"{APPROVED}; owner label Rejected", "rejected", "Rejected"),
    "swap to Approved": Scenario(f"{REJECTED}; owner label Approved", "approved", "Approved"),
    "another owner cannot override": Scenario("owner comment reject; poll; second_owner comment approve", "rejected", replies=("another owner",)),
    "another owner cannot swap": Scenario(f"{REJECTED}; second_owner label Approved", "rejected", "Rejected", ("another owner",)),
    "another owner reopens first": Scenario(f"{REJECTED}; second_owner comment reopen; second_owner comment approve", "approved"),
    "a renamed label": Scenario("owner label Defer; non_owner rename Defer", "awaiting", replies=("renamed",)),
    "an edited issue": Scenario(f"non_owner edit; {APPROVED}", "awaiting", replies=("restored",)),
    "an issue edit is reverted": Scenario("non_owner edit; owner comment approve; non_owner revert", "awaiting", replies=("restored",)),
    "a restored issue": Scenario(f"non_owner edit; poll; {APPROVED}", "approved", "Approved", ("restored",)),
    "an edit that history shows late": Scenario("lag 10; non_owner edit; owner comment approve; non_owner revert; poll; wait 11", "awaiting", replies=("restored",)),
    "a rejected issue is edited": Scenario(f"{REJECTED}; non_owner edit; poll; owner comment approve; poll; owner comment approve", "approved", replies=("restored",)),
    "a comment on the owner's behalf": Scenario("bot impersonate approve", "awaiting"),
    "an inline comment": Scenario("owner annotate approve", "awaiting", replies=("not an approval",)),
    "a backdated approval": Scenario("owner comment reject; poll; owner backdate approve", "rejected", replies=("later than",)),
    "a failed revision costs no round": Scenario("owner comment deepen; poll; work fails; work fails; work fails; poll; owner comment deepen", "deepening", replies=("failed to revise",), settings={"max_deepen": 1}),
    "an edited comment": Scenario("owner comment hm; poll; owner rewrite approve", "awaiting", replies=(HINT, "was edited")),
    "a synced comment": Scenario("owner sync approve", "awaiting", replies=("synced",)),
    "a deleted approval": Scenario("owner comment approve; poll; owner delete; wait 31", "awaiting", replies=("withdrawn",), settings={"hold_seconds": 30}),
    "the later rejection wins": Scenario("owner label Approved; owner comment reject", "rejected"),
    "the later approval wins": Scenario("owner comment reject; wait 1; owner label Approved", "approved", "Approved"),
    "approval drops a pending revision": Scenario("owner comment deepen; poll; work revises; owner comment approve", "approved"),
    "a later revision is named": Scenario(f"{REVISED}; owner comment approve", "approved", replies=("revision 2", "approved revision 2")),
    "too late once claimed": Scenario(f"{APPROVED}; work starts; owner comment reopen", "running", "Approved", ("Too late",)),
    "applied manually": Scenario(f"{APPROVED}; owner comment done", "applied", "Approved", (MANUALLY_APPLIED,)),
    "completed manually": Scenario(f"{APPROVED}; wait 601; owner move Done", "applied", "Approved", (MANUALLY_APPLIED,)),
    "applied manually, and reopened": Scenario(f"{APPROVED}; owner comment done; poll; owner comment Reopen please", "awaiting", replies=(MANUALLY_APPLIED, REOPENED)),
    "completed soon after approval": Scenario(f"{APPROVED}; wait 500; owner move Done", "awaiting", replies=("What did you mean?",)),
    "completed soon after approval, and read late": Scenario(f"{APPROVED}; wait 100; owner move Done; wait 9000", "awaiting", replies=("What did you mean?",)),
    "labelled and completed in one poll": Scenario("owner label Approved; owner move Done", "awaiting", replies=("What did you mean?",)),
    "done is too late once claimed": Scenario(f"{APPROVED}; work starts; owner comment done", "running", "Approved", ("Too late",)),
    "completed before the failure was shown": Scenario(f"{APPROVED}; owner move Done; work fails", "blocked", replies=("This is blocked", "stuck")),
    "an objection is too late once claimed": Scenario(f"{APPROVED}; work starts; owner comment Wait!; poll; owner comment Stop!", "running", "Approved", ("Too late",)),
    "thanks stop nothing": Scenario(f"{APPROVED}; owner comment Thanks, go ahead 🚀; owner comment note: mind the cache", "approved", "Approved"),
    "a non-owner's objection stops nothing": Scenario(f"{APPROVED}; non_owner comment Wait, stop!", "approved", "Approved"),
    "a question before the label stops nothing": Scenario(f"owner comment What will this cost?; poll; {APPROVED}", "approved", "Approved", (HINT,)),
    "an objection that history shows before the label": Scenario("lag 10; owner label Approved; wait 1; owner comment Wait!; poll; wait 11", "awaiting", replies=("later than another",)),
    "an old note edited into an objection": Scenario("owner comment Nice; poll; owner label Approved; poll; owner rewrite Stop", "awaiting", replies=(HINT, "withdrawn")),
    "one hint per review request": Scenario("owner comment yes; poll; owner comment 👍; poll; owner comment defer 1; poll; wait 90000; poll; owner comment ok", "awaiting", replies=(HINT, DEFERRED, "time is up", HINT)),
    "a note: needs no hint": Scenario("owner comment note: ask ops", "awaiting"),
    "a note and then a verdict needs no hint": Scenario("owner comment Too risky; owner label Rejected", "rejected", "Rejected"),
    "a bare no": Scenario("owner comment No.", "rejected", replies=("`reopen`",)),
    "a note long after a rejection": Scenario(f"{REJECTED}; wait 200000; owner comment Let us do this after all", "rejected", "Rejected", ("`reopen`",)),
    "the Duplicate label": Scenario("owner create_label Duplicate; owner label Duplicate", "awaiting", "Duplicate", ("`duplicate`",)),
    "any other label": Scenario("owner create_label Bug; owner label Bug", "awaiting", "Bug"),
    "a lapsed issue is moved back": Scenario("owner move Done; poll; owner move Todo", "lapsed", replies=(LAPSED, "moved back")),
    "completed undecided": Scenario("owner move Done", "lapsed", replies=(LAPSED,)),
    "auto-closed": Scenario("linear auto_close", "lapsed", replies=(LAPSED,)),
    "archived": Scenario("owner archive", "lapsed"),
    "deleted": Scenario("owner trash", "lapsed"),
    "a lapsed issue is reopened": Scenario("owner move Done; poll; owner comment reopen", "awaiting", replies=(LAPSED, REOPENED)),
    "reopened while archived": Scenario(f"{REJECTED}; owner comment reopen; owner archive", "awaiting", replies=(REOPENED,)),
    "reopened after automatic archiving": Scenario(f"{REJECTED}; wait 700000; poll; owner unarchive; owner comment reopen", "awaiting", replies=(REOPENED,)),
    "blocked": Scenario(BLOCKED, "blocked", replies=("handler_failed",)),
    "blocked, then retry": Scenario(f"{BLOCKED}; owner comment retry", "approved", replies=("stuck",)),
    "blocked, then Approved": Scenario(f"{BLOCKED}; {APPROVED}", "approved", "Approved", ("stuck",)),
    "blocked, then redirect": Scenario(f"{BLOCKED}; owner comment redirect use a flag", "deepening", replies=("stuck",)),
    "blocked, then abandon": Scenario(f"{BLOCKED}; owner comment abandon", "abandoned", replies=("stuck",)),
    "blocked, then done": Scenario(f"{BLOCKED}; owner comment done", "applied", replies=("stuck", MANUALLY_APPLIED)),
    "moved to another team": Scenario("non_owner move_to_team OPS; poll; owner comment approve", "approved"),
    "a cancel races the daemon's write": Scenario("owner comment approve; racing owner move Canceled; poll", "rejected", replies=("`reopen`",)),
    "a label races the daemon's write": Scenario("owner comment defer; racing owner label Approved; poll", "approved", "Approved", (DEFERRED,)),
    "a swap races the daemon's write": Scenario("owner label Approved; racing owner label Rejected; poll", "rejected", "Rejected"),
}
# fmt: on


class StepRunner:
    def __init__(self, harness, issue):
        self.harness, self.issue, self.title, self.comment_id = harness, issue, issue.title, None

    def run_step(self, line):
        harness, (subject, _, argument) = self.harness, line.partition(" ")
        if subject == "poll":
            harness.poll()
        elif subject == "wait":
            harness.advance_clock(int(argument))
        elif subject == "lag":
            harness.linear.quirks.history_lag = int(argument)
        elif subject == "racing":
            harness.linear.before_request = lambda request: (
                request.operation == "UpdateIssue" and self.run_racing_step(argument)
            )
        elif subject == "work":
            job = harness.operations.claim(KINDS, 60)  # no fresh read, so owner actions can remain unread
            if argument != "starts":
                harness.finish_job(job, ok=argument == "revises", output={"how": "With a flag"})
        else:
            self.perform_action(getattr(harness.linear, subject, harness.linear), *argument.split(" ", 1))

    def run_racing_step(self, line):
        self.harness.linear.before_request = None
        self.run_step(line)

    def perform_action(self, user, verb, *arguments):
        match verb:
            case "comment" | "sync":
                self.comment_id = user.comment(self.issue, *arguments, synced=verb == "sync")
            case "impersonate":
                user.comment(self.issue, *arguments, on_behalf_of=self.harness.owner)
            case "annotate":
                user.comment(self.issue, *arguments, inline=True)
            case "backdate":
                user.comment(self.issue, *arguments, backdate=60)
            case "rewrite":
                user.edit_comment(self.comment_id, *arguments, silently=True)
            case "delete":
                user.delete_comment(self.comment_id)
            case "edit" | "revert":
                user.edit(self.issue, title="Something harmless" if verb == "edit" else self.title)
            case "create":
                user.create_issue("Another issue")
            case "rename":
                user.rename_label(*arguments, "Ship it")
            case "create_label":
                user.create_label(*arguments)
            case "deactivate":
                user.deactivate()
            case _:
                getattr(user, verb)(self.issue, *arguments)


def run_scenario(harness, scenario):
    harness.configure(verdicts=scenario.settings or {})
    reference = harness.file_issue(age=scenario.age)
    issue = harness.linear.issue(reference)
    proposal_id, runner = harness.show(reference)["id"], StepRunner(harness, issue)
    for line in scenario.steps.split("; "):
        runner.run_step(line)
    harness.poll(2)
    harness.advance_clock(40)
    harness.poll(2)

    assert harness.get_status(proposal_id) == scenario.status
    assert (scenario.status == "lapsed" and issue.archived) or scenario.status in STATUSES_BY_STATE_TYPE[
        issue.state.type
    ]
    assert ", ".join(exclude_display_labels(issue.label_names)) == scenario.label
    assert issue.title == runner.title
    comments = harness.get_daemon_comments(issue)[1:]
    replies = [body for body in comments if not body.startswith("Your approval is recorded")]
    assert scenario.status != "approved" or any(
        "our approval is recorded" in body or "You approved" in body for body in comments
    )
    assert len(replies) == len(scenario.replies), replies
    assert all(phrase in body for phrase, body in zip(scenario.replies, replies, strict=True)), replies
    harness.linear.requests.clear()
    harness.poll()
    assert [request.operation for request in harness.linear.requests] == ["Poll"]
    assert [job["kind"] for job in iter(harness.claim_job, None)] == JOB_KINDS_BY_STATUS.get(scenario.status, [])


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(harness, name):
    run_scenario(harness, SCENARIOS[name])


@pytest.mark.parametrize("merge_mode", ["delete", "keep"])
@pytest.mark.parametrize(
    "name",
    [
        "the owner removes Approved",
        "swap to Rejected",
        "swap to Approved",
        "a non-owner restores a label that the owner removed",
    ],
)
def test_scenario_under_each_history_merge_mode(harness, name, merge_mode):
    harness.linear.quirks.add_then_remove, harness.linear.quirks.merge_over_others = merge_mode, True
    run_scenario(harness, SCENARIOS[name])


def test_only_an_accepted_comment_gets_a_reaction(harness):
    issue = harness.linear.issue(harness.file_issue())
    for user in (harness.non_owner, harness.owner):
        user.comment(issue, "reject")
    harness.poll(2)
    assert [len(comment.reactions) for comment in issue.comments if comment.body == "reject"] == [0, 1]


def test_duplicate_is_suppressed_when_its_original_is_rejected(harness):
    original, duplicate = harness.file_issue("Cache the tools"), harness.file_issue("Remember the tools")
    harness.owner.comment(duplicate, f"duplicate {original}")
    harness.poll()
    assert harness.submit("Remember the tools")["id"] == harness.show(original)["id"]
    harness.owner.comment(original, "reject")
    harness.poll()
    assert harness.submit("Remember the tools")["outcome"] == "suppressed"
