"""Experiments on a temporary issue that measure the undocumented Linear behaviour which the verdict rules allow for."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from uuid import uuid4

from markdown_it import MarkdownIt

from feedback.tracker.checks import (
    REPORT_BUG_HINT,
    Finding,
    ProbeContext,
    build_failed_finding,
    build_unknown_finding,
)
from feedback.tracker.linear import responses
from feedback.tracker.linear.api import LinearClient
from feedback.tracker.linear.mapping import compute_checksum, was_edited
from feedback.tracker.linear.responses import Page
from feedback.tracker.linear.setup import RESTORE_LABELS_HINT
from feedback.tracker.protocol import DeclinedError, IssueDraft, IssueUpdate, Priority, TrackerError, UnavailableError
from feedback.tracker.snapshot import Comment, HistoryEntry, Issue, IssueSnapshot, StateType

PROBE_ISSUE_TITLE = "Measurement: how this workspace keeps history"
_DESCRIPTION = (
    "`signoff doctor --live` tries a few things on this issue, and then archives it. It needs no verdict.\n\n"
    "If it is less than three minutes old, please move it to another status."
)
_SETTLE_SECONDS = 2
_COMMENT_SIZES = {250_000, 100_000, 65_000, 10_000}
_MAX_EXCERPT_LENGTH = 200  # characters quoted from a line or a comment


class LinearProbes:
    """Runs the experiments on a temporary issue, which the constructor creates and assigns to an owner.

    Call `report_findings` later, once changes to the issue produce history entries.
    """

    def __init__(self, api: LinearClient, context: ProbeContext) -> None:
        self._api, self._context, self._tracker, self._sleep = api, context, context.tracker, context.sleep
        self._draft = IssueDraft(
            str(uuid4()), context.workflow, PROBE_ISSUE_TITLE, _DESCRIPTION, Priority.LOW, context.owner_id
        )
        self._tracker.create_issue(self._draft)
        self.issue = self._tracker.created_issues[self._draft.id]
        self.owner_prompt = f"move {self.issue.url} to another status."
        self._unlogged_until = context.clock() + self.issue.logged_from - self.issue.created_at

    def record_measurement(self) -> None:
        """Read the issue, unless a state change was already observed or its unlogged period has ended."""
        if not self._find_early_transition() and self._context.clock() < self._unlogged_until:
            self._fetch_snapshot()

    def report_findings(
        self, proposal_issue: Issue, reads: Sequence[Issue], comments: Sequence[Comment], answered: bool
    ) -> Iterator[Finding]:
        yield from _report_markdown_rewriting(self._tracker.drafts[proposal_issue.id], proposal_issue)
        yield _report_text_stability(proposal_issue, reads, answered)
        yield from _report_comment_storage(comments)
        experiments = {
            ("early",): self._probe_early_history,
            ("comment bump",): self._probe_comment_timestamp,
            ("label stamp", "history lag", "merging", "add, remove"): self._probe_label_history,
            ("parent",): self._probe_parent_auto_close,
            ("comment size",): self._probe_comment_size,
        }
        for checks, experiment in experiments.items():
            pending_checks, reason = (
                list(checks),
                "history did not show the change, as in an issue's first three minutes.",
            )
            try:
                for finding in experiment():
                    pending_checks.remove(finding.check)
                    yield finding
            except TrackerError as error:
                reason = str(error)
            yield from (build_unknown_finding(check, reason) for check in pending_checks)

    def _probe_early_history(self) -> Iterator[Finding]:
        """Report whether another user's state change in the first three minutes produced a history entry."""
        if (moved := self._find_early_transition()) is None:
            yield build_unknown_finding("early", f"nobody moved {self.issue.identifier} in its first three minutes.")
            return
        logged = any(
            change.to_state and change.start < moved.issue.logged_from for change in self._fetch_snapshot().changes
        )
        yield Finding(
            "early",
            "observed",
            f"Someone else's move in the first three minutes left {'' if logged else 'no '}history.",
        )

    def _probe_comment_timestamp(self) -> Iterator[Finding]:
        """Report whether posting a comment changes the issue's `updatedAt`."""
        before = self._fetch_snapshot().issue.updated_at
        self._tracker.create_comment(str(uuid4()), self.issue.id, "Measuring.")
        self._sleep(_SETTLE_SECONDS)
        changed = self._fetch_snapshot().issue.updated_at != before
        yield Finding(
            "comment bump", "observed", f"A comment {'moved' if changed else 'did not move'} its issue's updatedAt."
        )

    def _probe_label_history(self) -> Iterator[Finding]:
        """Add a label, wait for its history entry, and remove it. Report timestamps, history lag and merging."""
        label = next(label for label in self._context.workspace.labels if label.verdict == "defer")
        before, known_ids = (
            self._fetch_label_timestamps(label.id),
            {change.id for change in self._fetch_snapshot().changes},
        )
        try:
            added = self._tracker.update_issue(self.issue.id, IssueUpdate(add_labels=frozenset([label.id])))
        except DeclinedError as error:
            yield build_failed_finding(
                "label stamp", f"{label.name} cannot be applied. {error}", f"Is it retired? {RESTORE_LABELS_HINT}"
            )
            raise
        lag, entries = 0, self._list_new_own_entries(known_ids)
        while not entries and added.updated_at >= added.logged_from and lag < self._context.max_history_lag_seconds:
            self._sleep(_SETTLE_SECONDS)
            lag, entries = lag + _SETTLE_SECONDS, self._list_new_own_entries(known_ids)
        yield _report_label_timestamp(before, self._fetch_label_timestamps(label.id))
        removed = self._tracker.update_issue(self.issue.id, IssueUpdate(remove_labels=frozenset([label.id])))
        if entries:
            when = f"after about {lag} s" if lag else "at the first read"
            yield Finding("history lag", "observed", f"A change showed in history {when}.")
            self._sleep(lag + _SETTLE_SECONDS)
            yield from self._report_history_merging(
                self._list_new_own_entries(known_ids), removed.updated_at - added.updated_at
            )
        elif lag:
            yield Finding(
                "history lag",
                "warning",
                f"A change did not show in history in {lag} s, so label verdicts may fail.",
                REPORT_BUG_HINT,
            )

    def _report_history_merging(self, entries: list[HistoryEntry], gap: float) -> Iterator[Finding]:
        """Report how `entries` record a label that was added and then removed `gap` seconds later."""
        merged = len(entries) < 2
        team_id = self.issue.container_id
        team = self._api.run_query("States", responses.TeamRules, "team", team=team_id, id=team_id)
        yield Finding(
            "merging",
            "observed",
            f"Two changes {gap:.1f} s apart {'shared one history entry' if merged else 'got an entry each'}, with "
            f"the team's groupIssueHistory {'on' if team.group_issue_history else 'off'}. No other gap was tried.",
        )
        recorded = any(entry.added_labels for entry in entries), any(entry.removed_labels for entry in entries)
        outcome = {
            (True, True): "shows in history as both",
            (True, False): "shows in history as added only",
            (False, True): "shows in history as removed only",
            (False, False): "cancelled out, leaving an empty entry" if entries else "left no history entry",
        }[recorded]
        yield Finding("add, remove", "observed", f"A label added and then removed {outcome}.")

    def _probe_parent_auto_close(self) -> Iterator[Finding]:
        """Report to whom the history attributes a parent's automatic closing with its last sub-issue."""
        if not self._tracker.fetch_workflow(self.issue.container_id).closes_parents:
            yield build_unknown_finding("parent", "this team does not close a parent with its last sub-issue.")
            return
        unstarted_state = self._context.workflow.select_state(StateType.UNSTARTED)  # the owner may have closed it
        self._tracker.update_issue(self.issue.id, IssueUpdate(state_id=unstarted_state.id))
        child = replace(self._draft, id=str(uuid4()), description="", assignee_id=None, parent_id=self.issue.id)
        self._tracker.create_issue(child)
        completed_state = self._context.workflow.select_state(StateType.COMPLETED)
        closed = self._tracker.update_issue(child.id, IssueUpdate(state_id=completed_state.id))
        self._sleep(_SETTLE_SECONDS)
        changes = self._fetch_snapshot().changes
        transitions = [
            change
            for change in changes
            if change.end >= closed.updated_at and change.to_state and change.to_state.type == closed.state.type
        ]
        if not transitions:
            yield build_unknown_finding("parent", "history did not show the parent closing with its last sub-issue.")
            return
        attribution = (
            "whoever closed that" if transitions[-1].actor.id in self._context.workspace.identities else "an automation"
        )
        yield Finding(
            "parent", "observed", f"A parent closed with its last sub-issue, and history names {attribution}."
        )

    def _probe_comment_size(self) -> Iterator[Finding]:
        """Report the largest tested comment size that Linear stores without truncation."""
        accepted_size, rejected_sizes = 0, []
        for size in sorted(_COMMENT_SIZES | {self._context.max_comment_length}, reverse=True):
            if self._accepts_comment_size(size):
                accepted_size = size
                break
            rejected_sizes.append(size)
        detail = " ".join(
            [f"A comment of {accepted_size:,} characters was stored whole."] * bool(accepted_size)
            + [f"One of {size:,} characters was not." for size in rejected_sizes[-1:]]
        )
        if accepted_size >= self._context.max_comment_length:
            yield Finding("comment size", "observed", detail)
        else:
            yield Finding(
                "comment size",
                "warning",
                f"{detail} The continuation comments of a long issue may be that long.",
                REPORT_BUG_HINT,
            )

    def _accepts_comment_size(self, size: int) -> bool:
        comment_id, body = str(uuid4()), ("measuring " * size)[: size - 1] + "."
        try:
            self._tracker.create_comment(comment_id, self.issue.id, body)
        except DeclinedError, UnavailableError:  # a proxy may drop a large request; in an outage, the read raises too
            self._fetch_snapshot()
            return False
        return any(comment.id == comment_id and comment.body == body for comment in self._fetch_snapshot().comments)

    def _fetch_snapshot(self) -> IssueSnapshot:
        return self._tracker.fetch_snapshot(self.issue.id)

    def _find_early_transition(self) -> IssueSnapshot | None:
        """Return the first recorded snapshot that shows a state change within the unlogged period, or None."""
        reads = self._tracker.snapshots_by_issue[self.issue.id]
        moved = (read for read in reads if read.issue.state != self.issue.state)
        return next((read for read in moved if read.issue.updated_at < self.issue.logged_from), None)

    def _list_new_own_entries(self, known_ids: set[str]) -> list[HistoryEntry]:
        own_user_ids = self._context.workspace.identities
        return [
            change
            for change in self._fetch_snapshot().changes
            if change.actor.id in own_user_ids and change.id not in known_ids
        ]

    def _fetch_label_timestamps(self, label_id: str) -> responses.PolledLabel:
        label_filter = {"id": {"eq": label_id}}
        for label in self._api.fetch_all_pages(
            "PollLabels", Page[responses.PolledLabel], "issueLabels", filter=label_filter
        ):
            return label
        raise UnavailableError("Linear did not return the label.")


def _report_label_timestamp(before: responses.PolledLabel, after: responses.PolledLabel) -> Finding:
    if after.updated_at == before.updated_at:
        return Finding("label stamp", "observed", "Applying a label did not move the label's updatedAt.")
    if was_edited(after):
        detail = "Applying a label moved its updatedAt as an edit would, so signoff may refuse label verdicts."
        return Finding("label stamp", "warning", detail, f"Answer by comment. {REPORT_BUG_HINT}")
    return Finding(
        "label stamp", "observed", "Applying a label moved the label's updatedAt, together with its lastAppliedAt."
    )


def _report_markdown_rewriting(sent: IssueDraft, stored: Issue) -> Iterator[Finding]:
    """Report how Linear changed the proposal issue's Markdown and fenced code when storing it."""
    if stored.description == sent.description:
        yield Finding("card text", "observed", "Linear stored the description byte for byte.")
    elif stored.checksum == compute_checksum(sent.title, sent.description):
        yield Finding(
            "card text", "observed", "Linear rewrote the description's Markdown, only in ways that signoff knows."
        )
    else:
        detail = "Linear rewrote the description in an unknown way, so a lost response costs a second write."
        yield Finding(
            "card text", "warning", detail + _format_diff_excerpt(sent.description, stored.description), REPORT_BUG_HINT
        )
    before, after = _extract_fenced_code(sent.description), _extract_fenced_code(stored.description)
    if before == after:
        yield Finding("fence", "observed", "Linear stored the diff byte for byte.")
    else:
        yield Finding(
            "fence", "observed", f"Linear changed the diff inside its fence.{_format_diff_excerpt(before, after)}"
        )


def _report_text_stability(stored: Issue, later_reads: Sequence[Issue], answered: bool) -> Finding:
    """Report whether the proposal issue's text in `later_reads` differs from `stored`."""
    changed = [read for read in later_reads if (read.title, read.description) != (stored.title, stored.description)]
    if edited := next((read for read in changed if read.checksum != stored.checksum), None):
        detail = "The issue's text changed while it waited. Unless someone edited it, opening it voids approvals."
        return Finding(
            "opening", "warning", detail + _format_diff_excerpt(stored.description, edited.description), REPORT_BUG_HINT
        )
    if changed:
        return Finding(
            "opening", "observed", "The issue's Markdown changed while it waited, only in ways that signoff knows."
        )
    if answered:
        return Finding("opening", "observed", "The issue's text was unchanged after an owner had answered on it.")
    return build_unknown_finding("opening", "no owner answered on the issue.")


def _report_comment_storage(comments: Sequence[Comment]) -> Iterator[Finding]:
    """Report how Linear stored manually written comments and comments synced from other services."""
    if typed := [comment for comment in comments if not comment.synced and not comment.actor.bot]:
        bodies = ", ".join(repr(comment.body[:_MAX_EXCERPT_LENGTH]) for comment in typed[:3])
        yield Finding("typed", "observed", f"Asked for `/approve`, Linear stored: {bodies}.")
    else:
        yield build_unknown_finding("typed", "nobody typed `/approve`.")
    if synced := next((comment.actor for comment in comments if comment.synced), None):
        author = f"the user {synced.name}" if synced.id else "no user"
        yield Finding(
            "synced",
            "observed",
            f"A synced comment names {author}, {'with a' if synced.bot else 'with no'} bot attribution.",
        )
    else:
        yield build_unknown_finding("synced", "no comment came from Slack, GitHub or email.")


def _extract_fenced_code(markdown: str) -> str:
    return "".join(token.content for token in MarkdownIt().parse(markdown) if token.type == "fence")


def _format_diff_excerpt(before: str, after: str) -> str:
    """Return the first 8 differing lines, each truncated and preceded by a newline."""
    old, new = ([line for line in text.splitlines() if line] for text in (before, after))
    lines = difflib.ndiff(old, new)
    return "".join([f"\n{line[:_MAX_EXCERPT_LENGTH]}" for line in lines if line[0] in "-+"][:8])
