"""Resolves the configured names to the ids that authorise verdicts, and reuses or creates the labels."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from uuid import uuid4

from feedback.tracker import display_labels
from feedback.tracker.linear import responses
from feedback.tracker.linear.api import LinearClient
from feedback.tracker.linear.responses import Page
from feedback.tracker.protocol import DeclinedError
from feedback.tracker.snapshot import State, StateType
from feedback.tracker.workspace import (
    GROUP_NAME,
    LABEL_COLORS,
    REQUIRED_LABELS,
    VERDICTS_BY_LABEL,
    Label,
    Owner,
    Workspace,
)
from proposals.errors import InputError

RESTORE_LABELS_HINT = "Restore them, and their group, in Linear's label settings."
_REQUIRED_STATE_TYPES = (StateType.BACKLOG, StateType.UNSTARTED, StateType.STARTED, StateType.COMPLETED)

_APP_ACCESS_HINT = (
    "An app sees a private team only once it is granted it: have an admin open the app's page in Linear's "
    "settings, and add the team to its team access."
)
_MEMBER_ACCESS_HINT = (
    "If it is a private team, add signoff's member to it in Linear, and check that the API key is not limited "
    "to other teams."
)


def fetch_all_labels(api: LinearClient) -> list[responses.Label]:
    return api.fetch_all_pages("Labels", Page[responses.Label], "issueLabels")


def pin_labels(api: LinearClient, team_id: str) -> tuple[Label, ...]:
    """Return the team's verdict labels, reusing the existing ones and creating the missing required ones."""
    organization_labels = fetch_all_labels(api)
    retired = filter_retired_labels(organization_labels)
    usable = filter_team_labels([label for label in organization_labels if label not in retired], team_id)
    by_name = {label.name.casefold(): label for label in usable if not label.is_group}
    existing = {name: by_name[name.casefold()] for name in VERDICTS_BY_LABEL if name.casefold() in by_name}
    pinned = {name: Label(label.id, label.name, VERDICTS_BY_LABEL[name]) for name, label in existing.items()}
    if missing := [name for name in REQUIRED_LABELS if name not in pinned]:
        retired_label_names = {label.name.casefold() for label in filter_team_labels(retired, team_id)}
        if names := ", ".join(name for name in missing if name.casefold() in retired_label_names):
            raise InputError(
                f"These labels are retired: {names}. {RESTORE_LABELS_HINT} Then run `signoff setup` again."
            )
        group = _find_verdict_group(usable, list(existing.values()))
        try:
            if group:
                group_id, group_team_id = group.id, group.team.id if group.team else None
            else:
                group_id, group_team_id = _create_group(api, team_id, organization_labels, missing)
            for name in missing:
                label_id = _create_label(
                    api, group_team_id, name=name, parentId=group_id, color=LABEL_COLORS[VERDICTS_BY_LABEL[name]]
                )
                pinned[name] = Label(label_id, name, VERDICTS_BY_LABEL[name])
        except DeclinedError as error:
            names = ", ".join(name for name in missing if name not in pinned)
            raise InputError(
                f"signoff could not create its labels ({error}). In Linear's label settings, make these by "
                f"hand in a group called {group.name if group else GROUP_NAME}, or restore them if they are "
                f"retired: {names}. Then run `signoff setup` again."
            ) from None
    return tuple(pinned[name] for name in VERDICTS_BY_LABEL if name in pinned)


def pin_display_labels(api: LinearClient, workspace: Workspace, excluded_ids: Collection[str]) -> dict[str, str]:
    """Return the ids of the team's display labels, and create the missing ones outside any group."""
    organization_labels = fetch_all_labels(api)
    used_names = {label.name.casefold() for label in organization_labels}

    def create_label(label: display_labels.DisplayLabel) -> str | None:
        fields = {"name": label.value, "color": display_labels.COLORS[label], "description": display_labels.DESCRIPTION}
        try:
            if label not in used_names:  # a workspace label stays on an issue that moves to another team
                with suppress(DeclinedError):
                    return _create_label(api, None, **fields)
            return _create_label(api, workspace.container_id, **fields)
        except DeclinedError as error:
            display_labels.log_label_failure(error)
            return None

    team_labels = filter_team_labels(organization_labels, workspace.container_id)
    label_names = {label.id: label.name for label in team_labels if not label.is_group}
    return display_labels.resolve_label_ids(workspace.display_labels or {}, label_names, excluded_ids, create_label)


def find_retired_label_names(api: LinearClient, pinned: Sequence[Label]) -> list[str]:
    """Return the names of the `pinned` labels that are retired, and so cannot be applied to an issue."""
    retired = {label.id for label in filter_retired_labels(fetch_all_labels(api))}
    return [label.name for label in pinned if label.id in retired]


def filter_retired_labels(labels: Sequence[responses.Label]) -> list[responses.Label]:
    """Return the `labels` that are retired or in a retired group.

    Linear exposes only the user who retired a label, so one that was not retired by a user appears active.
    """
    ids = {label.id for label in labels if label.retired_by}
    return [label for label in labels if label.id in ids or (label.parent and label.parent.id in ids)]


def filter_team_labels(labels: Sequence[responses.Label], team_id: str) -> list[responses.Label]:
    """Return the workspace labels followed by the team's, so that a team label takes precedence in a lookup by name."""
    shared = [label for label in labels if label.team is None]
    return shared + [label for label in labels if label.team and label.team.id == team_id]


def _find_verdict_group(
    usable: Sequence[responses.Label], existing: Sequence[responses.Label]
) -> responses.Label | None:
    """Return the group of the `existing` verdict labels, or else the one called `GROUP_NAME`, or None.

    Labels in one group are mutually exclusive, so adding a verdict label removes the previous one.
    """
    groups = {label.id: label for label in usable if label.is_group}
    parents = [groups[label.parent.id] for label in existing if label.parent and label.parent.id in groups]
    named = [group for group in groups.values() if group.name.casefold() == GROUP_NAME.casefold()]
    return next(iter(parents + named), None)


def _create_group(
    api: LinearClient, team_id: str, organization_labels: Sequence[responses.Label], missing: Sequence[str]
) -> tuple[str, str | None]:
    """Create the verdict label group. Return its id and its team id, which is None for a workspace group.

    A workspace group is preferred, because its labels stay on an issue that moves to another team.
    """
    # A workspace label's name must be unique across all teams.
    used_names = {label.name.casefold() for label in organization_labels}
    if not any(name.casefold() in used_names for name in missing):
        with suppress(DeclinedError):
            return _create_label(api, None, name=GROUP_NAME, isGroup=True), None
    return _create_label(api, team_id, name=GROUP_NAME, isGroup=True), team_id


def _create_label(api: LinearClient, team_id: str | None, **fields: object) -> str:
    label_id = str(uuid4())
    scope = {"teamId": team_id} if team_id else {}
    api.create_resource("Label", "issueLabelCreate", {"id": label_id, **scope, **fields})
    return label_id


def resolve_workspace(api: LinearClient, owners: Sequence[str], team: str, previous: Workspace | None) -> Workspace:
    """Resolve the organisation, team, daemon user and owners to a `Workspace` without labels. Read-only."""
    identity = api.run_query("Identity", responses.Identity)
    if previous and previous.organization_id != identity.organization.id:
        raise InputError(
            f"This credential is for the Linear workspace {identity.organization.name!r}, but the ledger "
            "belongs to another. Use the earlier workspace's credential, or set a new database."
        )
    identities = tuple(dict.fromkeys((identity.viewer.id, *(previous.identities if previous else ()))))
    team_id = find_team(api, team, previous)
    users = api.fetch_all_pages("Users", Page[responses.User], "users")
    pinned: dict[str, Owner] = {}
    for entry in owners:
        owner = _resolve_owner(users, entry, previous)
        _check_owner(owner, identities)
        if duplicate := pinned.get(owner.id):
            raise InputError(f"owners: {duplicate.listed_as!r} and {entry!r} are the same person. List them once.")
        pinned[owner.id] = owner
    if not any(user.active and user.id in pinned for user in users):
        raise InputError(
            f"owners: no owner is active, with {', '.join(map(repr, owners))} deactivated or deleted. "
            "Reactivate them, or list someone else (by user id, if they took over the address)."
        )
    return Workspace(identity.organization.id, team_id, team, identities, tuple(pinned.values()), ())


def find_team(api: LinearClient, entry: str, previous: Workspace | None) -> str:
    """Return the id of the team whose key, id or name is `entry`, preferring the team pinned in `previous`."""
    teams = api.fetch_all_pages("Teams", Page[responses.Team], "teams")
    folded_entry = entry.casefold()
    pinned_team_id = (
        previous.container_id if previous and previous.container_listed_as.casefold() == folded_entry else None
    )
    matches = (
        [team for team in teams if team.id == pinned_team_id]  # the team may have been renamed since it was pinned
        or [team for team in teams if folded_entry in (team.key.casefold(), team.id)]
        or [team for team in teams if team.name.casefold() == folded_entry]
    )
    if len(matches) == 1:
        return matches[0].id
    visible = ", ".join(f"{team.key} ({team.name})" for team in matches or teams) or "none"
    if matches:
        raise InputError(f"linear.team: several teams are called {entry!r}. Use one of these keys: {visible}.")
    access_hint = _APP_ACCESS_HINT if api.run_query("Identity", responses.Identity).viewer.app else _MEMBER_ACCESS_HINT
    raise InputError(f"linear.team: this credential sees no team called {entry!r}. It sees: {visible}. {access_hint}")


def _resolve_owner(users: Sequence[responses.User], entry: str, previous: Workspace | None) -> Owner:
    """Resolve `entry`, an email address or a user id, to an owner. An entry pinned in `previous` keeps its user id."""
    folded_entry = entry.casefold()
    # An email address can be reassigned to another user, who must not inherit the owner's authority.
    if previous_matches := [
        owner for owner in (previous.owners if previous else ()) if owner.listed_as.casefold() == folded_entry
    ]:
        if not (matches := [user for user in users if user.id == previous_matches[0].id]):
            return previous_matches[0]
    else:
        matches = [user for user in users if folded_entry in (user.email.casefold(), user.id.casefold())]
    matches = [user for user in matches if user.active] or matches
    if not matches:
        raise InputError(f"owners: no member of the workspace has the email or id {entry!r}. Fix it, or invite them.")
    if len(matches) > 1:
        ids = ", ".join(user.id for user in matches)
        raise InputError(f"owners: several users match {entry!r}. List one of these ids instead: {ids}.")
    (user,) = matches
    if user.app:
        raise InputError(f"owners: {entry!r} is an app. List a person.")
    return Owner(user.id, user.name, user.url, entry)


def _check_owner(owner: Owner, identities: Sequence[str]) -> None:
    """Raise `InputError` if the daemon runs, or has ever run, as `owner`."""
    entry = owner.listed_as
    if owner.id == identities[0]:
        raise InputError(
            f"The credential belongs to the owner {entry!r}, so signoff's writes would look like their "
            "verdicts. Give signoff its own identity: an OAuth app (linear.client_id and "
            "linear.client_secret) or a separate member's API key."
        )
    if owner.id in identities:
        raise InputError(
            f"owners: signoff once ran as {entry!r}, so its earlier writes would look like their verdicts. "
            "List someone else, or set a new database."
        )


def check_states(states: Sequence[State], approve_state: str) -> None:
    """Raise `InputError` if `approve_state` is not in `states`, or signoff needs that state for another purpose."""
    matches = [state for state in states if state.name.casefold() == approve_state.casefold()]
    if not matches:
        names = ", ".join(state.name for state in states)
        raise InputError(f"verdicts.approve_state: the team has no state '{approve_state}'. It has: {names}.")
    other_types = {state.type for state in states if state not in matches}
    for state in matches:
        if state.type in (StateType.CANCELED, StateType.DUPLICATE):
            reason = f"is a {state.type} state, and moving an issue there rejects it"
        elif state.type in _REQUIRED_STATE_TYPES and state.type not in other_types:
            reason = f"is the team's only {state.type} state, and signoff moves issues there itself"
        else:
            continue
        raise InputError(
            f"verdicts.approve_state: '{state.name}' {reason}. "
            "Add a started state for approvals to the team's workflow, and name that."
        )
