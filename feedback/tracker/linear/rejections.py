"""Finds the rejected issues that already exist in a team. Read-only."""

from collections.abc import Sequence
from typing import Any

from feedback.tracker.linear import responses
from feedback.tracker.linear.api import LinearClient
from feedback.tracker.linear.placement import find_label, find_project
from feedback.tracker.linear.probes import PROBE_ISSUE_TITLE as PROBE_TITLE
from feedback.tracker.linear.responses import Page
from feedback.tracker.linear.setup import fetch_all_labels, filter_team_labels
from feedback.tracker.snapshot import PastRejection, StateType
from feedback.tracker.workspace import Workspace
from proposals.errors import InputError
from proposals.model.enums import Verdict


def find_rejections(
    api: LinearClient, workspace: Workspace, labels: Sequence[str], projects: Sequence[str]
) -> list[PastRejection]:
    """Return the issues with the Rejected label, and those that a user canceled in `labels` or `projects`.

    A label group in `labels` includes its children. Deleted issues and probe issues are excluded.
    """
    team_id = workspace.container_id
    team_labels = filter_team_labels(fetch_all_labels(api), team_id)
    if label_errors := workspace.find_label_mismatches({label.id: label.name for label in team_labels}):
        raise InputError(f"Labels cannot be trusted: {', '.join(label_errors)}. Run `signoff setup`.")
    rejected_label_ids = [label.id for label in workspace.labels if label.verdict == Verdict.REJECT]
    try:
        filter_label_ids = {find_label(team_labels, name).id for name in labels}
        project_ids = [find_project(api, team_id, name, archived=True) for name in projects]
    except InputError as error:
        raise InputError(f"Nothing was adopted: {error}") from None
    filter_label_ids |= {label.id for label in team_labels if label.parent and label.parent.id in filter_label_ids}

    canceled_filter = {"state": {"type": {"eq": StateType.CANCELED.value}}}
    alternatives = [_build_label_filter(rejected_label_ids)]
    if filter_label_ids:
        alternatives.append({"and": [canceled_filter, _build_label_filter(sorted(filter_label_ids))]})
    if project_ids:
        alternatives.append({"and": [canceled_filter, {"project": {"id": {"in": project_ids}}}]})
    issue_filter = {"team": {"id": {"eq": team_id}}, "or": alternatives}
    owner_ids = [owner.id for owner in workspace.owners]
    issues = api.fetch_all_pages(
        "Rejections", Page[responses.PastIssue], "issues", filter=issue_filter, owners=owner_ids
    )
    return [
        _convert_rejection(issue, owner_ids)
        for issue in issues
        if not issue.trashed
        and issue.title != PROBE_TITLE
        and (set(rejected_label_ids) & set(issue.label_ids) or _was_canceled_manually(issue))
    ]


def _build_label_filter(label_ids: Sequence[str]) -> dict[str, Any]:
    return {"labels": {"some": {"id": {"in": label_ids}}}}


def _was_canceled_manually(issue: responses.PastIssue) -> bool:
    """Return whether a canceled issue was neither closed automatically nor marked as a duplicate.

    Linear cancels inactive issues automatically, and older teams keep duplicates in a canceled state.
    """
    is_duplicate = any(relation.type == "duplicate" for relation in issue.relations.nodes)
    return not (issue.auto_closed_at or is_duplicate or issue.state.name.casefold() == "duplicate")


def _convert_rejection(issue: responses.PastIssue, owner_ids: Sequence[str]) -> PastRejection:
    comments = sorted(issue.comments.nodes, key=lambda comment: comment.created_at)
    return PastRejection(
        id=issue.id,
        identifier=issue.identifier,
        url=issue.url,
        title=issue.title,
        description=issue.description or "",
        created_at=issue.created_at.timestamp(),
        rejected_at=(issue.canceled_at or issue.updated_at).timestamp(),
        owner_comments=tuple(comment.body for comment in comments if _is_owner_comment(comment, owner_ids)),
    )


def _is_owner_comment(comment: responses.PastComment, owner_ids: Sequence[str]) -> bool:
    """Return whether an owner wrote `comment` directly in Linear, and it is not archived."""
    relayed = comment.bot_actor or comment.external_user or comment.on_behalf_of or comment.synced_with
    in_external_thread = comment.external_thread or (comment.parent and comment.parent.external_thread)
    return (
        comment.user is not None
        and comment.user.id in owner_ids
        and not (relayed or in_external_thread or comment.archived_at)
    )
