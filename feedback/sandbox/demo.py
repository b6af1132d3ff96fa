"""Run the proposal lifecycle against the sandbox, for `signoff demo`.

User actions are scripted. Every printed result is read from the ledger or from a handler's output.
"""

import json
import re
import shutil
import sys
import textwrap
import threading
from collections.abc import Generator, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from feedback.reports import phrases
from feedback.reports.aggregation import compute_report
from feedback.reports.periods import Period
from feedback.sandbox import demo_handler
from feedback.sandbox.demo_repository import DemoRepository
from feedback.sandbox.harness import Harness, open_temporary_harness
from feedback.sandbox.linear.sandbox import Person
from feedback.settings import LinearSettings
from proposals.errors import InputError, SignoffError
from proposals.masking import sanitize_line
from proposals.model.parsing import LocatedSubmissions, read_submissions
from proposals.model.policy import PromotionPolicy, VerdictPolicy
from proposals.model.replies import JobData, SubmitResult
from proposals.settings.handlers import HandlerSettings
from proposals.worker.command import CommandHandler
from proposals.worker.handlers import build_handlers
from proposals.worker.worker import Handler, Outcome, run_worker

_IDEA_COUNT = 3  # one each to approve, deepen and reject
_MARKDOWN_SYNTAX = re.compile(r"^>|\*\*|[`\\]")
_Lines = Iterator[str]


def load_example_submissions() -> list[tuple[str, Any]]:
    """Return the bundled example submissions as (source location, value) pairs."""
    # The file is next to this module in a wheel, and in fixtures/ in a source checkout.
    path = Path(__file__).with_name("demo.jsonl")
    if not path.exists():
        path = Path(__file__).parents[2] / "fixtures" / path.name
    return read_submissions(path.read_bytes(), path.name)


def build_handler_command(output_directory: Path) -> list[str]:
    """Return the argv of the demo's command handler, which saves jobs in `output_directory`."""
    return [sys.executable, "-I", demo_handler.__file__, str(output_directory)]


def run_demo(submissions: LocatedSubmissions) -> Generator[str]:
    """Run the demo on `submissions` and yield its output lines.

    The quiet period, grace period and promotion limits, which the test harness disables, keep their default values.
    """
    with open_temporary_harness(
        linear={"quiet_seconds": LinearSettings().quiet_seconds},
        promotion=PromotionPolicy().model_dump(),
        verdicts=VerdictPolicy().model_dump(),
    ) as harness:
        yield from _Demo(harness, submissions).run()


class _Demo:
    """The demo script. Each generator method performs one step and yields the lines that describe it."""

    def __init__(self, harness: Harness, submissions: LocatedSubmissions) -> None:
        if not submissions:
            raise InputError("The demo needs at least one proposal.")
        self._harness, self._operations, self._sandbox = harness, harness.operations, harness.linear
        recording_handler = CommandHandler(build_handler_command(harness.directory), timeout_seconds=60)
        self._handlers: dict[str, Handler] = dict.fromkeys(
            ("approve", "revert", "deepen", "suppress"), recording_handler
        )
        self._repository = None
        # Only the bundled examples have diffs that apply to the temporary repository.
        if shutil.which("git") and list(submissions) == load_example_submissions():
            self._repository = DemoRepository(harness.directory / "agent")
            self._handlers |= build_handlers(HandlerSettings(approve="git", git=self._repository.settings))
        self._submission_count = len(submissions)
        replies = self._operations.submit(submissions)
        self._submissions_by_id = {reply["id"]: value for reply, (_, value) in zip(replies, submissions, strict=True)}

    def run(self) -> _Lines:
        yield f"A sandbox Linear is at {self._sandbox.url}. The people are scripted, and the waits are skipped."
        if self._repository:
            yield "A scratch git repository has a prompt that routes support tickets. Its evaluator scores the"
            yield "prompt on ten synthetic tickets, with a keyword matcher instead of a model."
        else:
            yield "Approved changes are only recorded. With git, and no FILE, real diffs are evaluated and committed."
        filing_condition = "recurs and passes preflight" if self._repository else "recurs"
        yield f"\n1. The agent proposes, and the daemon files what {filing_condition}"
        yield _format_line(
            "agent", f"submissions: {self._submission_count:,}, distinct ideas: {len(self._submissions_by_id):,}"
        )
        yield from self._file_issues()
        # With fewer than three ideas, one proposal receives several verdicts.
        selected_ids = self._list_ids_with_status("awaiting")[:_IDEA_COUNT]
        approved_id, rejected_id = selected_ids[0], selected_ids[-1]
        deepened_id = selected_ids[1] if len(selected_ids) == _IDEA_COUNT else approved_id

        yield "\n2. A stranger tries to approve"
        yield from self._add_label(self._sandbox.non_owner, approved_id, "Approved")
        yield from self._report_daemon_comment(approved_id)
        yield from self._run_worker(approved_id)

        yield "\n3. The owner asks for more, and is asked again"
        yield from self._post_owner_comment(deepened_id, "deepen: how would you roll this out safely?")
        self._advance_and_poll(self._get_grace_period_seconds(deepened_id) + 1)
        yield from self._run_worker(deepened_id)
        yield from self._report_daemon_comment(deepened_id)

        yield "\n4. The owner approves, and the worker applies it"
        yield from self._add_label(self._sandbox.owner, approved_id, "Approved")
        yield from self._execute_verdict(approved_id)
        if deepened_id != approved_id:
            yield from self._post_owner_comment(approved_id, "helped")
            yield from self._add_label(self._sandbox.owner, deepened_id, "Approved")
            yield from self._execute_verdict(deepened_id)

        yield "\n5. The owner rejects, and is not asked twice"
        if rejected_id == approved_id:
            reply = self._resubmit_with_promote(approved_id)
            yield _format_line("agent", f"proposes the applied idea afresh: {reply['outcome']}")
            rejected_id = str(reply["id"])
            self._submissions_by_id[rejected_id] = self._submissions_by_id[approved_id]
            self._skip_quiet_period()
        yield from self._report_preflight(rejected_id)  # measured again after the approved commit
        rejection_reason = "accuracy falls" if self._repository else "the risk outweighs the gain"
        yield from self._post_owner_comment(rejected_id, f"reject: {rejection_reason}")
        yield from self._run_worker(rejected_id)
        yield from self._resubmit_rejected(rejected_id)

        yield "\n6. A change hurt, and the owner takes it back"
        yield from self._post_owner_comment(deepened_id, "revert: more runs fail since this")
        yield from self._execute_verdict(deepened_id)
        for commit in self._repository.list_commits() if self._repository else []:
            yield _format_line("git log", commit)

        yield "\n7. The report"
        operations = self._operations
        report = compute_report(operations.ledger, operations.policy, Period(ZoneInfo("UTC")), operations.clock())
        yield f"   Accept rate: {phrases.format_rate(report.overall)}"
        yield f"   Repeats that the owner was spared: {report.spared}"
        yield f"   {phrases.get_headline(report.trend)}"

    def _file_issues(self) -> _Lines:
        """Make the daemon file issues, forcing the promotion of proposals if fewer than `_IDEA_COUNT` qualify."""
        self._run_jobs()
        self._advance_and_poll()
        missing_count = max(0, _IDEA_COUNT - len(self._list_ids_with_status("awaiting")))
        if ids_to_promote := self._list_ids_with_status("collecting")[:missing_count]:
            for proposal_id in ids_to_promote:
                self._resubmit_with_promote(proposal_id)
            yield _format_line("agent", f"too few recur, so it resubmits {len(ids_to_promote)} with promote")
        self._skip_quiet_period()
        for proposal in map(self._operations.show, self._list_ids_with_status("awaiting")):
            issue_summary = f"{self._get_issue_identifier(proposal['id'])} (seen {proposal['sightings']}x)"
            yield _format_line("daemon", f"filed {issue_summary}: {sanitize_line(proposal['what'], 200)}")
            yield from self._report_preflight(proposal["id"])
        collecting_ids = self._list_ids_with_status("collecting")
        for proposal in map(self._operations.show, collecting_ids.copy() if self._repository else []):
            if (preflight := proposal["preflight"]) and preflight["status"] == "failed":
                collecting_ids.remove(proposal["id"])
                yield _format_line("daemon", f"does not file: {proposal['what']}")
                yield _format_line("agent", f"reads that its preflight failed: {preflight['reason']}")
        if collecting_ids:
            unmet_conditions = "; ".join(self._operations.show(collecting_ids[0])["waiting_for"])
            yield _format_line("ledger", f"not filed: {len(collecting_ids):,}. The first waits for {unmet_conditions}")

    def _report_preflight(self, proposal_id: str) -> _Lines:
        """Yield the preflight result that opens the proposal's issue: one sentence and the quotes that follow it."""
        if self._repository:
            body = self._sandbox.issue(self._get_issue_identifier(proposal_id)).description or ""
            first_line, *other_lines = filter(None, body.splitlines())
            for line in [first_line, *takewhile(lambda line: line.startswith(">"), other_lines)]:
                if text := _MARKDOWN_SYNTAX.sub("", line).strip():
                    yield _format_line("issue", text)

    def _add_label(self, person: Person, proposal_id: str, label: str) -> _Lines:
        """Add `label` to the proposal's issue as `person`, and run a daemon cycle."""
        issue = self._get_issue_identifier(proposal_id)
        person.label(issue, label)
        yield _format_line(person.name, f"taps {label} on {issue}")
        self._advance_and_poll()

    def _post_owner_comment(self, proposal_id: str, text: str) -> _Lines:
        """Post `text` on the proposal's issue as the owner, and run a daemon cycle."""
        issue, owner = self._get_issue_identifier(proposal_id), self._sandbox.owner
        owner.comment(issue, text)
        yield _format_line(owner.name, f'comments on {issue}: "{text}"')
        self._advance_and_poll()

    def _execute_verdict(self, proposal_id: str) -> _Lines:
        """Skip the verdict's grace period, run its job, and report the latest commit's diff if git is in use."""
        if unmet_conditions := self._operations.show(proposal_id)["waiting_for"]:
            yield _format_line("ledger", f"waiting for {'; '.join(unmet_conditions)}")
        self._advance_and_poll(self._get_grace_period_seconds(proposal_id) + 1)
        self._advance_and_poll()
        yield from self._run_worker(proposal_id)
        for diff_line in self._repository.get_latest_diff_lines() if self._repository else []:
            yield _format_line("git show", diff_line)

    def _report_daemon_comment(self, proposal_id: str) -> _Lines:
        """Yield the first line of the daemon's latest comment on the proposal's issue."""
        comments = self._sandbox.issue(self._get_issue_identifier(proposal_id)).comments
        daemon_comments = [comment.body for comment in comments if comment.user is self._sandbox.member.actor]
        owner = self._sandbox.owner
        yield _format_line(
            "daemon", f'comments: "{daemon_comments[-1].splitlines()[0].replace(owner.url, f"@{owner.name}")}"'
        )

    def _run_worker(self, proposal_id: str) -> _Lines:
        """Run all ready jobs, and report their outcomes and the proposal's resulting status."""
        job_results = self._run_jobs()
        for job, outcome in job_results:
            if (kind := job["kind"]) == "preflight":
                continue
            summary = (
                json.loads(outcome.output)["summary"] if outcome.output.startswith('{"summary"') else outcome.output
            )
            yield _format_line(
                "worker", f"{kind} handler {'ran' if outcome.ok else 'failed'}: {sanitize_line(summary, 300)}"
            )
        if recheck_count := sum(job["kind"] == "preflight" for job, _ in job_results):
            yield _format_line("worker", f"open diffs checked again: {recheck_count}")
        if not job_results:
            yield _format_line("worker", "finds no job")
        self._advance_and_poll()
        proposal, issue = (
            self._operations.show(proposal_id),
            self._sandbox.issue(self._get_issue_identifier(proposal_id)),
        )
        status_text = f"{proposal['status']} at revision {proposal['revision']}"
        yield _format_line(
            "ledger", f"{self._get_issue_identifier(proposal_id)} is {status_text}; Linear shows {issue.state.name}"
        )

    def _resubmit_rejected(self, proposal_id: str) -> _Lines:
        """Resubmit a rejected proposal, and report the reply and the number of new issues."""
        initial_issue_count = len(self._sandbox.issues())
        reply = self._resubmit_with_promote(proposal_id)
        yield _format_line("agent", f'proposes it again: {reply["outcome"]}, because "{reply["reason"]}"')
        self._advance_and_poll()
        yield _format_line("daemon", f"new issues: {len(self._sandbox.issues()) - initial_issue_count}")

    def _resubmit_with_promote(self, proposal_id: str) -> SubmitResult:
        """Submit the proposal's latest content again with `promote` set, and return the reply."""
        # Clear `request_id`, or the submission would be deduplicated as a retry.
        return self._operations.submit(
            [("the demo", self._submissions_by_id[proposal_id] | {"request_id": None, "promote": True})]
        )[0]

    def _advance_and_poll(self, after_seconds: float = 10) -> None:
        """Advance the clocks by `after_seconds`, then run one daemon cycle."""
        self._harness.advance_clock(after_seconds)
        self._harness.poll()

    def _run_jobs(self) -> list[tuple[JobData, Outcome]]:
        """Run every ready job, and return each with its outcome."""
        job_results: list[tuple[JobData, Outcome]] = []
        run_worker(
            self._operations,
            self._handlers,
            once=True,
            lease_seconds=self._harness.settings.handlers.lease_seconds,
            stop=threading.Event(),
            on_done=lambda job, outcome: job_results.append((job, outcome)),
        )
        return job_results

    def _skip_quiet_period(self) -> None:
        self._advance_and_poll()
        self._advance_and_poll(self._harness.settings.linear.quiet_seconds + 1)

    def _get_grace_period_seconds(self, proposal_id: str) -> float:
        """Return the grace period of a verdict in seconds. It is 20 times as long after revision 1."""
        is_revised = self._operations.show(proposal_id)["revision"] > 1
        return self._harness.settings.verdicts.hold_seconds * (20 if is_revised else 1)

    def _list_ids_with_status(self, status: str) -> list[str]:
        """Return the ids of the proposals with `status`, in input order."""
        matching_ids = {proposal["id"] for proposal in self._operations.list_proposals([status])}
        return [proposal_id for proposal_id in self._submissions_by_id if proposal_id in matching_ids]

    def _get_issue_identifier(self, proposal_id: str) -> str:
        """Return the identifier of the proposal's issue, or raise `SignoffError` if it has not been filed."""
        proposal = self._operations.show(proposal_id)
        if proposal["issue"] is None:
            raise SignoffError(f"{proposal_id} was not filed. It waits for {'; '.join(proposal['waiting_for'])}")
        return str(proposal["issue"]["identifier"])


def _format_line(actor_name: str, text: str) -> str:
    """Return `text` wrapped at 100 columns, with `actor_name` in the left margin."""
    return textwrap.fill(text, 100, initial_indent=f"   {actor_name.lower():9}", subsequent_indent=" " * 12)
