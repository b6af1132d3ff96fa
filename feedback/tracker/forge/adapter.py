"""Implements the tracker protocol for Gitea and GitHub Issues."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from feedback.settings import ForgeSettings
from feedback.tracker.checks import Finding, ManagedTracker, build_ok_finding
from feedback.tracker.display_labels import log_label_failure
from feedback.tracker.forge import build_traits, mapping, responses, text
from feedback.tracker.forge.api import ForgeClient, MovedError, UnsentError
from feedback.tracker.forge.gitea import GiteaDialect
from feedback.tracker.forge.github import GitHubDialect
from feedback.tracker.forge.polling import IssuePoller
from feedback.tracker.forge.repository import Repository
from feedback.tracker.id_store import IdStore, ObservedIssue, get_original_id
from feedback.tracker.protocol import (
    FAR_FUTURE,
    DeclinedError,
    IssueDraft,
    IssueUpdate,
    MissingError,
    PollResult,
    RateBudget,
    TrackerError,
    UnavailableError,
    Workflow,
)
from feedback.tracker.snapshot import Issue, IssueReference, IssueSnapshot, PastRejection, StateType
from feedback.tracker.workspace import Workspace
from proposals.errors import InputError
from proposals.model.enums import Verdict
from proposals.times import HOUR

DIALECTS: dict[str, type[ForgeClient]] = {"Gitea": GiteaDialect, "GitHub": GitHubDialect}
_STATES = dict.fromkeys(StateType, mapping.OPEN) | dict.fromkeys(
    (StateType.COMPLETED, StateType.CANCELED, StateType.DUPLICATE), mapping.CLOSED
)
AUDIT_PERIOD = 6  # every sixth consecutive idle poll lists the open issues instead of the labels
_VERIFICATION_TTL_SECONDS = 1


class ForgeTracker(ManagedTracker):
    """The adapter for Gitea and GitHub Issues.

    A forge assigns its own issue numbers and comment ids, so each body ends with a marker that contains signoff's id.
    Every create attempt is recorded in `store` before it is sent. If its outcome is unknown, the adapter searches
    for the resource, and resends the request only after `lag_seconds` have passed without it appearing.
    """

    def __init__(
        self, settings: ForgeSettings, store: IdStore | None = None, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._settings, self._optional_store, self.traits = settings, store, build_traits(settings)
        self._api = DIALECTS[settings.name](settings, sleep, store)
        self._repository = Repository(self._api)
        self._has_polled = False
        self._writers_read_at: float = -HOUR
        self._known_comment_ids: set[str] = set()  # recently read; a restored ledger may have no record of sending them
        self._verified_at: dict[str, float] = {}  # by issue id: when its number was last verified
        self._fresh_comment_ids: set[str] = set()  # read since the last poll

    def close(self) -> None:
        self._api.http.close()

    @property
    def _store(self) -> IdStore:
        assert self._optional_store, "issue operations require an IdStore"
        return self._optional_store

    @cached_property
    def _poller(self) -> IssuePoller:
        return IssuePoller(self._api, self._store, self._identify_issues)

    @cached_property
    def _identities(self) -> Sequence[str]:
        """The ids of the users that the daemon has run as. Each poll replaces them."""
        return tuple((self._store.get_metadata("workspace") or {}).get("identities", ()))

    @cached_property
    def _viewer(self) -> responses.User:
        return self._api.fetch_viewer()

    @cached_property
    def _id_cutoff(self) -> float:
        """The server time of this ledger's first issue read. Timeline entries up to this time keep their plain ids."""
        if (cutoff := self._store.get_metadata("entry_id_cutoff")) is None:
            self._store.set_metadata("entry_id_cutoff", cutoff := self._api.get_server_time())
        return float(cutoff)

    @property
    def _own_user_ids(self) -> set[str]:
        return {str(self._viewer.id), *self._identities}

    def poll(
        self,
        creators: Sequence[str],
        issues_after: float | None,
        comments_after: float | None,
        label_ids: Sequence[str],
        owner_ids: Sequence[str] = (),
    ) -> PollResult:
        """Return the updated issues. Comments are not listed, since a new comment updates its issue's `updated_at`."""
        viewer = self._viewer
        if creators:
            self._identities = creators
        self._api.pacer.reset_sleep_budget()
        self._verified_at.clear()
        self._fresh_comment_ids.clear()
        if owner_ids and time.monotonic() - self._writers_read_at >= HOUR:
            self._repository.read_writers()
            self._writers_read_at = time.monotonic()
            self._known_comment_ids.clear()
        stamps, audit_is_due = [], False
        if issues_after != FAR_FUTURE:
            stamps = self._poller.list_stamps(issues_after or 0)
            idle_count = self._poller.idle_poll_count
            audit_is_due = idle_count > 0 and idle_count % AUDIT_PERIOD == 0
            if audit_is_due or (not self._has_polled and self._store.get_unfinished_ids()):
                stamps += self._poller.audit_open_issues()
            self._has_polled = True
        labels = (audit_is_due and self._repository.labels) or self._repository.read_labels()
        return PollResult(
            viewer_id=str(viewer.id),
            issues=stamps,
            comments=[],
            label_names={id_: labels[id_] for id_ in label_ids if id_ in labels},
            label_edits={},
            inactive_owner_ids=frozenset(owner_ids) - self._repository.logins.keys(),
            viewer_names=frozenset([viewer.login, viewer.login.removesuffix("[bot]")]),
        )

    def _identify_issues(self, issues: Iterable[responses.Issue]) -> dict[str, responses.Issue]:
        """Return signoff's issues among `issues`, by id."""
        by_number = {issue.number: issue for issue in issues}
        issue_ids = self._store.identify_issues(map(self._observe_issue, by_number.values()))
        return {issue_id: by_number[number] for number, issue_id in issue_ids.items()}

    def _observe_issue(self, issue: responses.Issue) -> ObservedIssue:
        is_own = issue.user is not None and str(issue.user.id) in self._own_user_ids
        marker = text.split_marker(issue.body)[1] if is_own else None
        return ObservedIssue(issue.number, issue.created_at.timestamp(), is_own, marker)

    def read_snapshots(self, issue_ids: Sequence[str]) -> Iterator[tuple[Sequence[str], list[IssueSnapshot]]]:
        for issue_id in issue_ids:
            copies = tuple(filter(None, map(self._find_snapshot, self._store.list_copy_ids(issue_id))))
            snapshot = self._find_snapshot(issue_id)
            if snapshot is None and copies:  # a rejection on a copy must still be recorded
                deleted = replace(copies[0].issue, id=issue_id, state=mapping.OPEN, labels=frozenset())
                snapshot = IssueSnapshot(replace(deleted, archived=True, trashed=True))
            yield [issue_id], [replace(snapshot, copies=copies)] if snapshot else []

    def _find_snapshot(self, issue_id: str) -> IssueSnapshot | None:
        """Return the issue's snapshot, or None if the issue does not exist."""
        with suppress(MissingError):
            return self._read_snapshot(issue_id)
        return None

    def _read_snapshot(self, issue_id: str) -> IssueSnapshot:
        with self._translate_missing_issue():
            response, timeline = self._api.read_timeline(self._require_number(issue_id))
        self._verify_issue(issue_id, response)
        label_names = self._repository.labels | {str(label.id): label.name for label in response.labels}
        label_ids = {name.casefold(): id_ for id_, name in label_names.items()}
        comments = mapping.extract_comments(
            timeline, self._own_user_ids, self._id_cutoff, self._api.edit_tolerance_seconds
        )
        self._known_comment_ids.update(comment.id for comment in comments)
        self._fresh_comment_ids.update(comment.id for comment in comments)
        changes = mapping.extract_history_entries(timeline, label_ids, self._id_cutoff)
        return IssueSnapshot(self._convert_issue(response, issue_id), tuple(changes), tuple(comments))

    @contextmanager
    def _translate_missing_issue(self) -> Iterator[None]:
        """Raise `MissingError` for a deleted or transferred issue, but only if its repository is still readable."""
        try:
            yield
        except (MissingError, MovedError) as error:
            try:
                self._api.get_resource("", responses.Repository)
            except (MissingError, MovedError) as repository_error:
                raise UnsentError(str(repository_error)) from None
            raise MissingError(f"The issue was deleted or transferred. {error}") from None

    def _verify_issue(self, issue_id: str, response: responses.Issue) -> None:
        if issue_id not in self._identify_issues([response]):
            raise MissingError(f"#{response.number} is not the issue that signoff created with that number.")
        self._verified_at[issue_id] = time.monotonic()

    def _get_verified_path(self, issue_id: str) -> str:
        """Return the issue's path for a write, after checking that its number was not assigned to another issue."""
        path = f"issues/{self._require_number(issue_id)}"
        if time.monotonic() - self._verified_at.get(issue_id, -math.inf) > _VERIFICATION_TTL_SECONDS:
            with self._translate_missing_issue():
                response = self._api.get_resource(path, responses.Issue)
            self._verify_issue(issue_id, response)
        return path

    def _convert_issue(self, response: responses.Issue, issue_id: str) -> Issue:
        return mapping.convert_issue(response, issue_id, self._settings.repository.casefold())

    def _require_number(self, issue_id: str) -> int:
        if (number := self._store.get_number(issue_id)) is None:
            raise MissingError("The issue has not been created, or no longer exists.")
        return number

    def find_access_risks(self, workspace: Workspace) -> list[str]:
        return self._repository.find_access_risks(workspace)

    def fetch_workflow(self, container_id: str) -> Workflow:
        return Workflow(container_id, _STATES)

    def pin_display_labels(self, workspace: Workspace, excluded_ids: Collection[str]) -> dict[str, str]:
        return self._repository.pin_display_labels(workspace, excluded_ids)

    def find_issue(self, identifier: str) -> IssueReference | None:
        with suppress(MissingError, MovedError):
            if re.fullmatch(r"#[0-9]{1,9}", identifier):
                identified = self._identify_issues(
                    [self._api.get_resource(f"issues/{identifier[1:]}", responses.Issue)]
                )
                return IssueReference(get_original_id(next(iter(identified), identifier)), identifier)
        return None

    def compute_checksum(self, title: str, description: str) -> str:
        return text.compute_checksum(
            text.format_title(title), text.split_marker(text.format_body(description, "0" * 36))[0]
        )

    def create_issue(self, draft: IssueDraft) -> Issue | None:
        if self._store.get_number(draft.id) or self._was_created(
            draft.id, lambda since: draft.id in self._identify_issues(self._api.list_issues(since))
        ):
            return None
        payload = self._build_assignee_fields(draft.assignee_id)
        payload |= {"title": text.format_title(draft.title), "body": text.format_body(draft.description, draft.id)}
        if labels := self._format_label_references(draft.display_label_ids):
            payload["labels"] = labels
        response = self._send_create_request(draft.id, "issues", payload, responses.Issue)
        self._store.assign_number(draft.id, response.number, response.created_at.timestamp())
        self._verified_at[draft.id] = time.monotonic()
        return self._convert_issue(response, draft.id)

    def create_comment(self, comment_id: str, issue_id: str, body: str) -> None:
        if comment_id in self._known_comment_ids:
            return
        if not self._was_created(
            comment_id, lambda _: comment_id in {comment.id for comment in self._read_snapshot(issue_id).comments}
        ):
            payload = {"body": text.format_body(body, comment_id)}
            self._send_create_request(
                comment_id, f"{self._get_verified_path(issue_id)}/comments", payload, responses.ResourceId
            )

    def _was_created(self, resource_id: str, exists_since: Callable[[float], bool]) -> bool:
        """Return whether an earlier attempt created `resource_id`. Raise `UnavailableError` while that is unknown.

        `exists_since` searches the forge for the resource among those updated after the given time.
        """
        if (attempted_at := self._store.get_attempt_time(resource_id)) is None:
            return False
        # Evaluated before the search, which takes time.
        lag_elapsed = self._api.get_server_time() - attempted_at >= self._settings.lag_seconds
        if exists_since(attempted_at - HOUR):
            return True
        if not lag_elapsed:
            raise UnavailableError(f"A write received no response, and may still appear in {self.traits.name}.")
        return False

    def _send_create_request(self, resource_id: str, path: str, payload: Mapping[str, Any], response_type: Any) -> Any:
        """Record the attempt and POST `payload`. Revert the record if the request definitely failed."""
        previous_attempt_at = self._store.get_attempt_time(resource_id)
        self._store.set_attempt_time(resource_id, self._api.get_server_time())
        try:
            return self._api.send_write("POST", path, payload, response_type)
        except TrackerError as error:
            if isinstance(error, UnsentError) or not isinstance(error, UnavailableError):
                self._store.set_attempt_time(resource_id, previous_attempt_at)
            raise

    def _build_assignee_fields(self, user_id: str | None) -> dict[str, Any]:
        """Return the payload fields that assign `user_id`, or an empty dict unless that user has write access."""
        login = user_id and (self._repository.logins or self._repository.read_writers()).get(user_id)
        return {"assignees": [login]} if login else {}

    def add_reaction(self, comment_id: str) -> None:
        """Add a reaction, but only to a comment on one of signoff's issues: a restored forge reuses comment ids."""
        if not (forge_id := comment_id.partition("@")[0]).isdigit():
            return
        path = f"issues/comments/{forge_id}"
        if comment_id in self._fresh_comment_ids or self._is_on_own_issue(path, comment_id):
            self._api.send_write("POST", f"{path}/reactions", {"content": "+1"})

    def _is_on_own_issue(self, path: str, comment_id: str) -> bool:
        comment = self._api.get_resource(path, responses.StandaloneComment)
        number = re.search(r"/issues/([0-9]+)#", comment.html_url)
        if number is None or mapping.format_entry_id(comment, self._id_cutoff) != comment_id:
            return False
        return bool(self._identify_issues([self._api.get_resource(f"issues/{number[1]}", responses.Issue)]))

    def update_issue(self, issue_id: str, edit: IssueUpdate) -> Issue | None:
        if edit.display_labels:
            self._update_display_labels(issue_id, edit)
        issue = self._update_fields(issue_id, edit) if edit.changes_fields else None
        if edit.archive:
            self._update_fields(issue_id, IssueUpdate(state_id=mapping.CLOSED.id))
        return issue

    def _update_display_labels(self, issue_id: str, edit: IssueUpdate) -> None:
        """Write `edit.display_labels`. A failure does not prevent the other changes, which cause another sync."""
        path = self._get_verified_path(issue_id)
        try:
            self._write_labels(path, edit.display_labels.added, edit.display_labels.removed)
        except (DeclinedError, UnavailableError) as error:
            if isinstance(error, UnavailableError) and not edit.changes_fields:
                raise
            log_label_failure(error)

    def _write_labels(self, path: str, added_ids: frozenset[str], removed_ids: frozenset[str]) -> None:
        """Remove and add labels individually: replacing the set could remove a verdict label added since the read."""
        for reference in self._format_label_references(removed_ids):
            with suppress(MissingError):
                self._api.send_write("DELETE", f"{path}/labels/{quote(str(reference), safe='')}", None)
        if references := self._format_label_references(added_ids):
            self._api.send_write("POST", f"{path}/labels", {"labels": references})

    def _format_label_references(self, label_ids: frozenset[str]) -> list[str | int]:
        """Return the request values for those of `label_ids` that exist in the repository."""
        names = self._repository.labels
        return [self._api.format_label_reference(id_, names[id_]) for id_ in sorted(label_ids & names.keys())]

    def _update_fields(self, issue_id: str, edit: IssueUpdate) -> Issue:
        """Write the changed fields. Labels are written first, so that the last response reflects every change."""
        path = self._get_verified_path(issue_id)
        self._write_labels(path, edit.add_labels, edit.remove_labels)
        fields = {
            "title": edit.title and text.format_title(edit.title),
            "body": edit.description and text.format_body(edit.description, issue_id),
            "state": edit.state_id,
        }
        assignee_fields = {"assignees": []} if edit.unassign else self._build_assignee_fields(edit.assignee_id)
        if changes := {name: value for name, value in fields.items() if value} | assignee_fields:
            return self._convert_issue(self._api.send_write("PATCH", path, changes, responses.Issue), issue_id)
        return self._convert_issue(self._api.get_resource(path, responses.Issue), issue_id)

    def get_rate_budget(self) -> RateBudget:
        return self._api.budget

    def compute_pause_seconds(self) -> float:
        """Return how long writes are blocked, capped at the poll interval.

        While writes are blocked, a waiting claim must not trigger cycles faster than that interval.
        """
        return min(self._api.pacer.compute_blocked_seconds(), self._settings.interval_seconds)

    def pin_workspace(self, owners: Sequence[str], container: str, previous: Workspace | None) -> Workspace:
        return self._repository.pin_workspace(owners, previous)

    def check_api(self) -> Iterator[Finding]:
        self._api.list_issues(self._api.get_server_time() - HOUR)
        yield build_ok_finding("api", f"{self.traits.name} lists the repository's issues as signoff expects.")

    def check_container(self, workspace: Workspace, label_names: Mapping[str, str]) -> Iterator[Finding]:
        return self._repository.check_access_and_labels(workspace, label_names)

    def find_past_rejections(
        self, workspace: Workspace, labels: Sequence[str], projects: Sequence[str]
    ) -> list[PastRejection]:
        """Return the issues with the Rejected label, and those with one of `labels` that were closed as not planned.

        Raise `InputError` for `projects`, and for `labels` on Gitea, which records no close reason.
        """
        if projects or (labels and not self._api.records_close_reason):
            raise InputError(
                f"{self.traits.name} does not support this filter. Give those issues the Rejected label instead."
            )
        filter_labels = {label_name.casefold() for label_name in labels}
        if unknown := filter_labels - {label_name.casefold() for label_name in self._repository.read_labels().values()}:
            raise InputError(f"The repository has no label '{min(unknown)}'.")
        rejected_labels = {label.name.casefold() for label in workspace.labels if label.verdict == Verdict.REJECT}
        owner_ids, comments_by_url = {owner.id for owner in workspace.owners}, dict[str, list[str]]()
        comments = {
            comment.id: comment for comment in self._api.list_updated("issues/comments", responses.StandaloneComment)
        }
        for _, entry in sorted(comments.items()):
            if entry.actor.id in owner_ids and not entry.actor.bot:
                comments_by_url.setdefault(entry.html_url.partition("#")[0], []).append(entry.body)
        rejections = []
        for response in self._api.list_issues():
            matching_labels = (
                rejected_labels | filter_labels if response.state_reason == "not_planned" else rejected_labels
            )
            is_own_issue = response.user is not None and str(response.user.id) in workspace.identities
            if matching_labels & {label.name.casefold() for label in response.labels} and not is_own_issue:
                identifier, times = (
                    f"#{response.number}",
                    (response.created_at, response.closed_at or response.updated_at),
                )
                created_at, rejected_at = (moment.timestamp() for moment in times)
                owner_comments = tuple(comments_by_url.get(response.html_url, ())[-10:])
                rejections.append(
                    PastRejection(
                        identifier,
                        identifier,
                        response.html_url,
                        response.title,
                        response.body,
                        created_at,
                        rejected_at,
                        owner_comments,
                    )
                )
        return rejections
