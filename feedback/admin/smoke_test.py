"""The `doctor --live` smoke test: run a test proposal through the real daemon and tracker, on a temporary ledger."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from feedback.daemon.cycle import Daemon
from feedback.rendering.issue_text import MAX_CHUNK_BYTES
from feedback.settings import Settings
from feedback.tracker import get_tracker_traits, open_tracker
from feedback.tracker.checks import (
    REPORT_BUG_HINT,
    Finding,
    ManagedTracker,
    ProbeContext,
    SmokeTestTracker,
    build_failed_finding,
    build_ok_finding,
    build_unknown_finding,
)
from feedback.tracker.protocol import IssueUpdate, RateLimitedError, TrackerError, TrackerTraits, UnavailableError
from feedback.tracker.snapshot import Issue
from feedback.tracker.workspace import Workspace
from feedback.tracker.workspace_checks import find_inactive_owners, save_workspace
from feedback.verdicts.action_extraction import HISTORY_TIMEOUT_SECONDS
from proposals.ledger import Ledger
from proposals.model.enums import ReplyCode, Verdict
from proposals.operations import Operations

POLL_SECONDS = 3
STEP_TIMEOUT_SECONDS = 60  # for steps that the daemon should perform immediately
# The diff contains text that trackers are known to rewrite outside a code fence.
SMOKE_TEST_PROPOSAL = {
    "what": "Practice: check that your verdicts count",
    "why": "This is only practice, and nothing runs. Once you are mentioned, add Approved and then comment /approve.",
    "payload": {
        "diff": (
            "--- a/notes.md\n+++ b/notes.md\n@@ -1,3 +1,3 @@\n"
            " - [x] read https://example.com/guide\n"
            "-- run ship.sh with items[0] and *.py\n"
            "+- run ship.sh with items[1] and __init__.py\n"
            " \tend\n"
        )
    },
    "promote": True,
}
_CHECK_NAME_BY_MEANS = {"label": "tap", "comment": "comment"}


@dataclass(frozen=True, slots=True)
class OperatorConsole:
    """The console callbacks and time functions through which the smoke test interacts with the operator."""

    print_message: Callable[[str], None]
    ask_yes_no: Callable[[str], bool | None]  # returns None if the answer is unknown
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep


def run_smoke_test(
    settings: Settings, workspace: Workspace, timeout: float, operator: OperatorConsole
) -> Iterator[Finding]:
    """Run the smoke test, archive the issues that it created, and yield the findings.

    `timeout` is the number of seconds that the owner has to approve the test issue.
    """
    findings: list[Finding] = []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="signoff-")))
        test_settings = _build_test_settings(settings, get_tracker_traits(settings).section, directory)
        ledger = stack.enter_context(Ledger.create(test_settings.database))
        save_workspace(ledger, workspace)
        tracker = SmokeTestTracker(adapter := stack.enter_context(open_tracker(settings, ledger, sleep=operator.sleep)))
        try:
            with _capture_approvals() as approvers:
                findings += _SmokeTest(ledger, tracker, test_settings, operator, approvers).run_checks(adapter, timeout)
        except TrackerError as error:
            findings.append(
                build_failed_finding("practice", f"The test was aborted. {error}", "Fix the error, and retry.")
            )
        finally:
            if unarchived := tracker.archive_all():
                detail = "\n".join([f"Not archived in {adapter.traits.name}:", *unarchived])
                cleanup_finding = Finding("clean-up", "warning", detail, "Archive these issues manually.")
            else:
                cleanup_finding = build_ok_finding("clean-up", "The test issues are archived.")
    yield from (*findings, cleanup_finding)
    if any(finding.check == "mention" and finding.level == "ok" for finding in findings):
        if len(tracker.created_issues) > 1:
            yield _confirm_push_notification(
                "push, assign", "when the measurement issue was created, assigned to them", operator
            )
        yield _confirm_push_notification(
            "push, ask", "when they were assigned and mentioned on the test issue", operator
        )


def _build_test_settings(settings: Settings, section: str, directory: Path) -> Settings:
    """Return settings with the owners, tracker `section` and verdict rules of `settings`, and a ledger in `directory`.

    Notifications, one-time codes, summaries, handlers and the embedding model are not carried over.
    """
    inherited = {name: getattr(settings, name) for name in ("owners", section, "verdicts")}
    overrides: dict[str, Any] = {"database": f"sqlite:///{directory}/ledger.db", "matching": {"lookalikes": False}}
    return Settings(**inherited, **overrides)


class _ApprovalLogHandler(logging.Handler):
    """A log handler that records the user id of each approval that the daemon accepts, by means (label or comment).

    The log is the only source, because the ledger records only the first approval.
    """

    def __init__(self) -> None:
        super().__init__()
        self.approver_by_means: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        if record.msg == "feedback_polled" and fields["verdict"] == Verdict.APPROVE:
            self.approver_by_means[fields["means"]] = fields["by"]


@contextmanager
def _capture_approvals() -> Iterator[dict[str, str]]:
    """Yield a mapping from means to approver id that is filled from the log.

    The logger's handlers are replaced inside the block, so that test verdicts do not reach the real log.
    """
    logger, handler = logging.getLogger("signoff"), _ApprovalLogHandler()
    original_handlers, original_level = logger.handlers, logger.level
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    try:
        yield handler.approver_by_means
    finally:
        logger.handlers = original_handlers
        logger.setLevel(original_level)


class _SmokeTest:
    """One run of the smoke test. The constructor submits the test proposal."""

    def __init__(
        self,
        ledger: Ledger,
        tracker: SmokeTestTracker,
        settings: Settings,
        operator: OperatorConsole,
        approvers: dict[str, str],
    ) -> None:
        self.ledger, self.tracker, self.operator, self.approvers = ledger, tracker, operator, approvers
        self.daemon = Daemon(ledger, tracker, settings, operator.clock)
        self.context = self.daemon.context
        self.operations = Operations(ledger, settings, operator.clock)
        self.proposal_id = str(self.operations.submit([("doctor", SMOKE_TEST_PROPOSAL)])[0]["id"])
        self.traits: TrackerTraits = tracker.traits
        self.last_error = ""

    def run_checks(self, adapter: ManagedTracker, timeout: float) -> Iterator[Finding]:
        """Yield findings for filing, the mention, both means of approval, tamper detection and the tracker's probes.

        Wait at most `timeout` seconds for the owner's approvals.
        """
        tracker, context, print_message = self.tracker, self.context, self.operator.print_message
        inactive = find_inactive_owners(tracker, context.workspace)
        owner = next(owner for owner in context.workspace.owners if owner not in inactive)
        if not self._run_until(lambda: bool(tracker.created_issues), STEP_TIMEOUT_SECONDS):
            yield self._build_failure("filing", "The daemon did not file the test issue.")
            return
        (issue,) = tracker.created_issues.values()
        yield build_ok_finding("filing", f"The daemon polled, and filed {issue.identifier}.")

        clock, sleep, quiet_seconds = self.operator.clock, self.operator.sleep, self.traits.quiet_seconds
        workflow = context.get_workflow(context.workspace.container_id)
        probes = adapter.start_probes(
            ProbeContext(
                tracker, context.workspace, workflow, owner.id, clock, sleep, MAX_CHUNK_BYTES, HISTORY_TIMEOUT_SECONDS
            )
        )
        print_message(f"Filed {issue.url}. Do not change it until the mention, in {quiet_seconds:.0f} s.")
        watch = probes.record_measurement if probes else lambda: None
        if probes and probes.owner_prompt:
            print_message(f"{owner.name}, optional and now: {probes.owner_prompt}")
        self._run_until(
            lambda: self._is_owner_mentioned(issue) or bool(self.approvers), quiet_seconds + STEP_TIMEOUT_SECONDS, watch
        )
        if self._is_owner_mentioned(issue):
            yield build_ok_finding(
                "mention", f"The owner was mentioned after the quiet period of {quiet_seconds:.0f} s."
            )
        elif self.approvers:
            yield build_unknown_finding("mention", "the issue was approved before the mention was due.")
        else:
            yield self._build_failure("mention", "The daemon did not mention the owner.")
            return

        print_message(
            f"{owner.name}: on your phone, add the Approved label to {issue.identifier}, then comment `/approve`."
        )
        self._run_until(lambda: "comment" in self.approvers and self._has_owner_approval_label(issue), timeout, watch)
        yield from (self._check_approval(issue, means, timeout) for means in _CHECK_NAME_BY_MEANS)
        comments = [
            comment
            for comment in tracker.fetch_snapshot(issue.id).comments
            if comment.actor.id not in context.workspace.identities
        ]
        issue_versions = [snapshot.issue for snapshot in tracker.snapshots_by_issue[issue.id]]
        print_message("Measuring.")
        yield self._check_tamper_detection(issue_versions[-1])
        if probes:
            yield from probes.report_findings(issue, issue_versions, comments, bool(self.approvers))

    def _run_until(
        self, condition: Callable[[], bool], timeout: float, after_cycle: Callable[[], None] = lambda: None
    ) -> bool:
        """Run daemon cycles until `condition` is true, and return False if `timeout` seconds pass first.

        Call `after_cycle` after each cycle. Transient tracker errors are retried, as in the daemon's main loop.
        """
        deadline = self.operator.clock() + timeout
        while True:
            try:
                self.daemon.run_cycle()
                after_cycle()
                if condition():
                    return True
                self.last_error = ""
            except (UnavailableError, RateLimitedError) as error:
                self.last_error = str(error)
            if (remaining := deadline - self.operator.clock()) <= 0:
                return False
            self.operator.sleep(min(remaining, max(POLL_SECONDS, self.tracker.compute_pause_seconds())))

    def _is_owner_mentioned(self, issue: Issue) -> bool:
        """Return whether the daemon's latest snapshot of `issue` has a comment in which it mentions an owner.

        Using the daemon's own snapshot also verifies that its poll detects comments.
        """
        mentions = [owner.mention for owner in self.context.workspace.owners]
        comments = (
            comment for snapshot in self.tracker.snapshots_by_issue[issue.id][-1:] for comment in snapshot.comments
        )
        daemon_comments = [
            comment.body for comment in comments if comment.actor.id in self.context.workspace.identities
        ]
        return any(mention in body for mention in mentions for body in daemon_comments)

    def _has_owner_approval_label(self, issue: Issue) -> bool:
        """Return whether the history in the latest snapshot of `issue` shows an owner adding an approval label."""
        rules = self.context.rules
        changes = (change for snapshot in self.tracker.snapshots_by_issue[issue.id][-1:] for change in snapshot.changes)
        added_labels = (label for change in changes if rules.is_owner(change.actor) for label in change.added_labels)
        return Verdict.APPROVE in map(rules.labels.get, added_labels)

    def _get_refusals(self) -> dict[str, dict[str, Any]]:
        """Return the event data of the last verdict that the daemon refused, by means."""
        events = self.operations.show(self.proposal_id)["events"]
        return {event["data"]["means"]: event["data"] for event in events if event["type"] == "refused"}

    def _check_approval(self, issue: Issue, means: str, timeout: float) -> Finding:
        """Return the finding for the approval by `means` ("label" or "comment"), with the cause of any failure."""
        check, owner_names = (
            _CHECK_NAME_BY_MEANS[means],
            {owner.id: owner.name for owner in self.context.workspace.owners},
        )
        if means in self.approvers:
            return build_ok_finding(check, f"{owner_names[self.approvers[means]]}'s {check} counts.")
        if (refusal := self._get_refusals().get(means)) is None:
            if means == "label" and self._has_owner_approval_label(issue):
                detail = "The history attributes the label to the owner, but their comment had already approved."
                return Finding(check, "warning", detail, "Try again, and comment only after the issue's state changes.")
            detail = f"No approval by {means} arrived within {timeout:.0f} s. {self.last_error}".strip()
            return build_failed_finding(check, detail, "Check the owner's notifications, or raise --wait.")
        if refusal["code"] == ReplyCode.UNPROVEN:
            fix = f"Add the label only after the mention. If you did, raise {self.traits.section}.quiet_seconds."
            return build_failed_finding(check, f"{self.traits.name}'s history does not identify the actor.", fix)
        if refusal["by"] not in owner_names:
            fix = f"Answer in {self.traits.name} itself, signed in as one of `owners`."
            return build_failed_finding(
                check, f"The approval came from {refusal['name'] or 'an unknown user'}, who is not an owner.", fix
            )
        fix = f"Answer once, after the mention, in {self.traits.name} itself, with no edits."
        return build_failed_finding(check, f"The daemon refused the approval ({refusal['code']}).", fix)

    def _check_tamper_detection(self, issue: Issue) -> Finding:
        """Edit a line of the diff directly in the tracker, and check that the daemon restores the issue body."""
        edited = self.tracker.update_issue(
            issue.id, IssueUpdate(description=issue.description.replace("init", "tampered"))
        )
        if edited.checksum == issue.checksum:
            return build_failed_finding(
                "tamper", "A changed line of the diff did not change the issue's checksum.", REPORT_BUG_HINT
            )
        if self._run_until(
            lambda: "tampered" not in self.tracker.fetch_snapshot(issue.id).issue.description, STEP_TIMEOUT_SECONDS
        ):
            return build_ok_finding("tamper", "The daemon detected an edit to the diff, and restored the issue.")
        return self._build_failure("tamper", "The daemon did not restore the edited issue.")

    def _build_failure(self, check: str, detail: str) -> Finding:
        """Return a failed finding for `check`, with the distinct cycle, outbox and sync errors appended to `detail`."""
        with self.ledger.read() as tx:
            errors = [
                self.last_error,
                *(message.error for message in tx.outbox.list_pending()),
                *(record.error for record in tx.issues.list_failing()),
            ]
        detail = " ".join(filter(None, dict.fromkeys([detail, *errors])))
        return build_failed_finding(check, detail, f"Fix any error that {self.traits.name} reported, and retry.")


def _confirm_push_notification(check: str, occasion: str, operator: OperatorConsole) -> Finding:
    """Ask `operator` whether a push notification arrived on `occasion`, and return the answer as a finding."""
    if (received := operator.ask_yes_no(f"Did the owner's phone show a notification {occasion}?")) is None:
        return build_unknown_finding(check, f"only the owner can confirm that a push notification arrived {occasion}.")
    return Finding(
        check, "observed", f"You reported that {'a' if received else 'no'} push notification arrived {occasion}."
    )
