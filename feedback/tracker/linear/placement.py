"""Resolves the project and label names that are configured for proposal issues or passed to `adopt`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from feedback.settings import LinearSettings
from feedback.tracker.linear import responses
from feedback.tracker.linear.api import LinearClient
from feedback.tracker.linear.responses import Page
from feedback.tracker.linear.setup import fetch_all_labels, filter_retired_labels, filter_team_labels
from feedback.tracker.workspace import GROUP_NAME, VERDICTS_BY_LABEL
from proposals.errors import InputError
from proposals.masking import sanitize_line

_VERDICT_NAMES = {name.casefold() for name in VERDICTS_BY_LABEL}


@dataclass(slots=True)
class Placement:
    """The project and labels for a new proposal issue, and an error for each configured name that is unusable."""

    project_id: str | None = None
    label_ids: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def find_placement(api: LinearClient, team_id: str, settings: LinearSettings) -> Placement:
    """Resolve `linear.project` and `linear.labels` to ids. Sends no request if neither is set."""
    placement = Placement()
    if settings.project:
        try:
            placement.project_id = find_project(api, team_id, settings.project, archived=False)
        except InputError as error:
            placement.errors.append(f"linear.project: {error}")
    labels = filter_team_labels(fetch_all_labels(api), team_id) if settings.labels else []
    selected: dict[str, responses.Label] = {}
    for name in settings.labels:
        try:
            label = _resolve_extra_label(labels, name, list(selected.values()))
            selected[label.id] = label
        except InputError as error:
            placement.errors.append(f"linear.labels: {error}")
    placement.label_ids = list(selected)
    return placement


def _resolve_extra_label(
    labels: Sequence[responses.Label], name: str, selected: Sequence[responses.Label]
) -> responses.Label:
    """Return the label called `name`. Raise `InputError` if it cannot be added to a proposal issue.

    That is the case for a verdict label, a group, a retired label, and a label that shares a group with a verdict label
    or with one of `selected`.
    """
    if name.casefold() in _VERDICT_NAMES:
        raise InputError(f"{name!r} is a verdict, which only an owner may add to an issue.")
    label = find_label(labels, name)
    if label.is_group:
        raise InputError(f"{name!r} is a group. Name one of its labels.")
    if label in filter_retired_labels(labels):
        raise InputError(f"{name!r} is retired. Restore it, or name another.")
    if label.parent:
        verdict_groups = {
            other.parent.id for other in labels if other.parent and other.name.casefold() in _VERDICT_NAMES
        }
        verdict_groups |= {other.id for other in labels if other.name.casefold() == GROUP_NAME.casefold()}
        if label.parent.id in verdict_groups:
            raise InputError(f"{name!r} is in the verdicts' group, so it and a verdict label would exclude each other.")
        if conflicting := next((other for other in selected if other.parent == label.parent and other != label), None):
            raise InputError(
                f"{name!r} and {conflicting.name!r} are in one group, and an issue can have only one of them."
            )
    return label


def find_label(labels: Sequence[responses.Label], name: str) -> responses.Label:
    """Return the label called `name`, ignoring case. Raise `InputError` if there is none."""
    if label := {label.name.casefold(): label for label in labels}.get(name.casefold()):
        return label
    raise InputError(f"the team has no label {name!r}. It has: {_format_names(labels)}.")


def find_project(api: LinearClient, team_id: str, name: str, archived: bool) -> str:
    """Return the id of the team's project whose name or id is `name`. `archived` includes archived projects."""
    projects = api.fetch_all_pages(
        "Projects", Page[responses.Project], "team.projects", team=team_id, archived=archived
    )
    projects = [project for project in projects if not project.trashed]
    matches = [project.id for project in projects if name.casefold() in (project.name.casefold(), project.id)]
    if not matches:
        raise InputError(f"the team has no project {name!r}. It has: {_format_names(projects)}.")
    if len(matches) > 1:
        raise InputError(f"several projects are called {name!r}. Use one of these ids: {', '.join(matches)}.")
    return matches[0]


def _format_names(nodes: Sequence[responses.NamedNode]) -> str:
    return sanitize_line(", ".join(sorted(node.name for node in nodes)), 400) or "none"
