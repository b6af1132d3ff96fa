"""Implements the tracker protocol with Linear's GraphQL API."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from feedback.settings import LinearSettings
from feedback.tracker.checks import Finding, ManagedTracker, ProbeContext
from feedback.tracker.display_labels import LabelChanges, log_label_failure
from feedback.tracker.linear import build_traits, responses
from feedback.tracker.linear.api import LinearClient
from feedback.tracker.linear.checks import check_schema, check_team
from feedback.tracker.linear.errors import TooComplexError
from feedback.tracker.linear.mapping import (
    build_snapshot,
    compute_checksum,
    convert_issue,
    convert_state,
    format_timestamp,
    was_edited,
)
from feedback.tracker.linear.placement import Placement, find_placement
from feedback.tracker.linear.probes import LinearProbes
from feedback.tracker.linear.rejections import find_rejections
from feedback.tracker.linear.responses import Page
from feedback.tracker.linear.setup import check_states, pin_display_labels, pin_labels, resolve_workspace
from feedback.tracker.protocol import (
    DeclinedError,
    IssueCapError,
    IssueDraft,
    IssueUpdate,
    MissingError,
    PollResult,
    Priority,
    RateBudget,
    UnavailableError,
    UpdateStamp,
    Workflow,
)
from feedback.tracker.snapshot import Issue, IssueReference, IssueSnapshot, PastRejection, State, StateType
from feedback.tracker.workspace import Workspace
from proposals.errors import InputError
from proposals.logs import log_event

READ_BATCH_SIZE = 20
_BOARD_ORDER = {kind.value: column for column, kind in enumerate(StateType)}
_FALLBACK_STATE_TYPES = {StateType.DUPLICATE: StateType.CANCELED, StateType.BACKLOG: StateType.UNSTARTED}
_PRIORITIES = {Priority.HIGH: 2, Priority.MEDIUM: 3, Priority.LOW: 4}


class LinearTracker(ManagedTracker):
    def __init__(
        self, settings: LinearSettings, approve_state: str | None = None, *, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self.api = LinearClient(settings, sleep)
        self.traits = build_traits(settings)
        self._settings, self._approve_state = settings, approve_state
        self._placements = WeakKeyDictionary[Workflow, Placement]()  # cached for as long as the caller's workflow
        self._batch_size = READ_BATCH_SIZE

    def close(self) -> None:
        self.api.close()

    def find_access_risks(self, workspace: Workspace) -> list[str]:
        return []  # Linear's history records every editor of an issue, and only a comment's author can edit it

    def poll(
        self,
        creators: Sequence[str],
        issues_after: float | None,
        comments_after: float | None,
        label_ids: Sequence[str],
        owner_ids: Sequence[str] = (),
    ) -> PollResult:
        api = self.api
        api.limits.start_cycle()
        creator_filter = {"creator": {"id": {"in": list(creators)}}}
        issue_filter = creator_filter | _build_updated_filter(issues_after)
        comment_filter = {"issue": creator_filter} | _build_updated_filter(comments_after)
        label_filter = {"id": {"in": list(label_ids)}}
        owner_filter = {"id": {"in": list(owner_ids)}}
        first_pages = api.run_query(
            "Poll",
            responses.Poll,
            issues=issue_filter,
            comments=comment_filter,
            labels=label_filter,
            owners=owner_filter,
        )
        issues = api.fetch_all_pages(
            "PollIssues", Page[responses.TimestampedNode], "issues", first_pages.issues, filter=issue_filter
        )
        comments = api.fetch_all_pages(
            "PollComments", Page[responses.CommentStamp], "comments", first_pages.comments, filter=comment_filter
        )
        labels = api.fetch_all_pages(
            "PollLabels", Page[responses.PolledLabel], "issueLabels", first_pages.issue_labels, filter=label_filter
        )
        owners = api.fetch_all_pages(
            "PollOwners", Page[responses.PolledUser], "users", first_pages.users, filter=owner_filter
        )
        return PollResult(
            first_pages.viewer.id,
            [UpdateStamp(issue.id, issue.id, issue.updated_at.timestamp()) for issue in issues],
            [
                UpdateStamp(comment.id, comment.issue.id, comment.updated_at.timestamp())
                for comment in comments
                if comment.issue
            ],
            {label.id: label.name for label in labels},
            {label.id: label.updated_at.timestamp() for label in labels if was_edited(label)},
            frozenset(owner_ids) - {owner.id for owner in owners if owner.active},
            frozenset({first_pages.viewer.name, first_pages.viewer.display_name}),
            frozenset(label.id for label in labels if label.retired_by),
        )

    def read_snapshots(self, issue_ids: Sequence[str]) -> Iterator[tuple[Sequence[str], list[IssueSnapshot]]]:
        """Yield snapshots in batches, halving the batch size whenever Linear rejects a query as too complex."""
        offset = 0
        while batch := list(issue_ids[offset : offset + self._batch_size]):
            try:
                issues = self.api.fetch_all_pages(
                    "Read", Page[responses.FullIssue], "issues", ids=batch, first=len(batch)
                )
            except TooComplexError:
                if len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
                continue
            offset += len(batch)
            yield batch, [self._build_snapshot(issue) for issue in issues]

    def _build_snapshot(self, issue: responses.FullIssue) -> IssueSnapshot:
        """Fetch the remaining pages of the issue's history, comments and relations, and return its snapshot."""
        fetch_all = self.api.fetch_all_pages
        return build_snapshot(
            issue,
            fetch_all("MoreHistory", Page[responses.IssueHistoryEntry], "issue.history", issue.history, id=issue.id),
            fetch_all("MoreComments", Page[responses.Comment], "issue.comments", issue.comments, id=issue.id),
            fetch_all("MoreRelations", Page[responses.Relation], "issue.relations", issue.relations, id=issue.id),
            self._approve_state,
        )

    def list_states(self, team_id: str, first_page: Page[responses.BoardState] | None = None) -> list[State]:
        """Return the team's workflow states, in board order."""
        states = self.api.fetch_all_pages(
            "States", Page[responses.BoardState], "workflowStates", first_page, team=team_id, id=team_id
        )
        states.sort(key=lambda state: (_BOARD_ORDER.get(state.type, len(_BOARD_ORDER)), state.position))
        return [convert_state(state, self._approve_state) for state in states]

    def fetch_workflow(self, container_id: str) -> Workflow:
        response = self.api.run_query("States", responses.Workflow, team=container_id, id=container_id)
        states = self.list_states(container_id, response.workflow_states)
        return Workflow(
            container_id,
            {state_type: state for state_type in StateType if (state := _select_state(states, state_type))},
            closes_parents=bool(response.team.auto_close_parent_issues),
            closes_children=bool(response.team.auto_close_child_issues),
        )

    def pin_display_labels(self, workspace: Workspace, excluded_ids: Collection[str]) -> dict[str, str]:
        return pin_display_labels(self.api, workspace, excluded_ids)

    def find_issue(self, identifier: str) -> IssueReference | None:
        try:
            issue = self.api.run_query("Find", responses.Link, "issue", id=identifier)
        except MissingError:
            return None
        return IssueReference(issue.id, issue.identifier)

    def compute_checksum(self, title: str, description: str) -> str:
        return compute_checksum(title, description)

    def create_issue(self, draft: IssueDraft) -> Issue | None:
        state = draft.workflow.select_state(StateType.UNSTARTED)
        if draft.is_proposal_issue and (self._settings.project or self._settings.labels):
            for _ in range(2):  # the cached project or a cached label may have been deleted
                try:
                    return self._create_issue(draft, state, self._get_placement(draft.workflow))
                except IssueCapError:
                    raise
                except DeclinedError as error:
                    self._placements.clear()
                    log_event("placement_failed", logging.WARNING, error=str(error))
        return self._create_issue(draft, state, Placement())

    def _get_placement(self, workflow: Workflow) -> Placement:
        if workflow not in self._placements:
            self._placements[workflow] = find_placement(self.api, workflow.container_id, self._settings)
            for message in self._placements[workflow].errors:
                log_event("placement_failed", logging.WARNING, error=message)
        return self._placements[workflow]

    def _create_issue(self, draft: IssueDraft, state: State, placement: Placement) -> Issue | None:
        fields = _omit_none(
            id=draft.id,
            teamId=draft.workflow.container_id,
            stateId=state.id,
            title=draft.title,
            description=draft.description,
            priority=_PRIORITIES[draft.priority],
            assigneeId=draft.assignee_id,
            parentId=draft.parent_id,
            projectId=placement.project_id,
            labelIds=[*placement.label_ids, *sorted(draft.display_label_ids - {*placement.label_ids})] or None,
        )
        result = self.api.create_resource("Issue", "issueCreate", fields)
        return self._extract_issue(result) if result else None

    def create_comment(self, comment_id: str, issue_id: str, body: str) -> None:
        self.api.create_resource("Comment", "commentCreate", _omit_none(id=comment_id, issueId=issue_id, body=body))

    def add_reaction(self, comment_id: str) -> None:
        self.api.create_resource("Reaction", "reactionCreate", {"commentId": comment_id, "emoji": "+1"})

    def update_issue(self, issue_id: str, edit: IssueUpdate) -> Issue | None:
        if edit.unarchive:
            self.api.run_mutation("UnarchiveIssue", "issueUnarchive", id=issue_id)
        if edit.remove_relation_id:
            with suppress(MissingError):
                self.api.run_mutation("DeleteRelation", "issueRelationDelete", id=edit.remove_relation_id)
        if edit.duplicate_of:  # Linear requires the relation before a move to the duplicate state
            relation = {"issueId": issue_id, "relatedIssueId": edit.duplicate_of, "type": "duplicate"}
            self.api.run_mutation("CreateRelation", "issueRelationCreate", input=relation)
        issue = self._update_fields_and_display_labels(issue_id, edit)
        if edit.archive:
            self.api.run_mutation("ArchiveIssue", "issueArchive", id=issue_id)
        return issue

    def _update_fields_and_display_labels(self, issue_id: str, edit: IssueUpdate) -> Issue | None:
        """Send one update. Linear applies none of it if one label is invalid, so resend it without display labels."""
        if edit.display_labels:
            try:
                issue = self._update_fields(issue_id, edit)
            except DeclinedError as error:
                log_label_failure(error)
            else:
                return issue if edit.changes_fields else None
        edit = replace(edit, display_labels=LabelChanges())
        return self._update_fields(issue_id, edit) if edit.changes_fields else None

    def _update_fields(self, issue_id: str, edit: IssueUpdate) -> Issue:
        fields = _omit_none(
            title=edit.title,
            description=edit.description,
            stateId=edit.state_id,
            assigneeId=edit.assignee_id,
            addedLabelIds=sorted(edit.add_labels | edit.display_labels.added) or None,
            removedLabelIds=sorted(edit.remove_labels | edit.display_labels.removed) or None,
        ) | ({"assigneeId": None} if edit.unassign else {})
        return self._extract_issue(self.api.run_mutation("UpdateIssue", "issueUpdate", id=issue_id, input=fields))

    def _extract_issue(self, result: responses.MutationResult) -> Issue:
        if result.issue is None:
            raise UnavailableError("Linear accepted the write but did not return the issue.")
        return convert_issue(result.issue, self._approve_state)

    def get_rate_budget(self) -> RateBudget:
        return self.api.limits.get_rate_budget()

    def compute_pause_seconds(self) -> float:
        return self.api.limits.compute_pause_seconds()

    def pin_workspace(self, owners: Sequence[str], container: str, previous: Workspace | None) -> Workspace:
        workspace = resolve_workspace(self.api, owners, container, previous)
        self._check_states(workspace.container_id)
        if errors := find_placement(self.api, workspace.container_id, self._settings).errors:
            raise InputError("\n".join(errors))
        labels = pin_labels(self.api, workspace.container_id)
        workspace = replace(workspace, labels=labels, display_labels=previous.display_labels if previous else None)
        return replace(workspace, display_labels=self.pin_display_labels(workspace, workspace.verdict_label_ids))

    def check_api(self) -> Iterator[Finding]:
        yield check_schema(self.api)

    def check_container(self, workspace: Workspace, label_names: Mapping[str, str]) -> Iterator[Finding]:
        return check_team(self.api, workspace, label_names, self._check_states, self._settings)

    def find_past_rejections(
        self, workspace: Workspace, labels: Sequence[str], projects: Sequence[str]
    ) -> list[PastRejection]:
        return find_rejections(self.api, workspace, labels, projects)

    def _check_states(self, team_id: str) -> None:
        if self._approve_state:
            check_states(self.list_states(team_id), self._approve_state)

    def start_probes(self, context: ProbeContext) -> LinearProbes:
        return LinearProbes(self.api, context)


def _select_state(states: Sequence[State], state_type: StateType) -> State | None:
    """Return the first state of `state_type`, or else of its fallback type, that does not approve."""
    for candidate_type in (state_type, _FALLBACK_STATE_TYPES.get(state_type)):
        if candidates := [state for state in states if state.type == candidate_type and not state.approves]:
            # Older teams keep their Duplicate state among the canceled ones.
            is_duplicate = state_type is StateType.DUPLICATE
            return min(candidates, key=lambda state: (state.name.casefold() == "duplicate") != is_duplicate)
    return None


def _build_updated_filter(after: float | None) -> dict[str, Any]:
    return {} if after is None else {"updatedAt": {"gt": format_timestamp(after)}}


def _omit_none(**fields: object) -> dict[str, object]:
    """Return `fields` without its None values, because Linear interprets null as "clear this field"."""
    return {name: value for name, value in fields.items() if value is not None}
