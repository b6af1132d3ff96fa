"""Linear's validation and side effects for mutations of issues, comments and labels, by API or in its UI."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedback.sandbox.linear import errors
from feedback.sandbox.linear.errors import SandboxError
from feedback.sandbox.linear.markdown import find_referenced_identifiers, rewrite_markdown
from feedback.sandbox.linear.model import Actor, Comment, Entry, Issue, Label, Reaction, Relation, Team, User
from feedback.sandbox.linear.store import Store, allocate_entity_id, get_entity

MAX_TITLE_LENGTH = 255
MAX_DESCRIPTION_LENGTH = 250_000
_CLOSED_STATE_TYPES = ("completed", "canceled", "duplicate")
EMOJI_NAMES = {"👍": "+1", "👎": "-1", "✅": "white_check_mark", "👀": "eyes"}
_RESERVED_LABEL_NAMES = {"assignee", "cycle", "effort", "estimate", "hours", "priority", "project", "state", "status"}


def create_issue(store: Store, actor: Actor, input: Mapping[str, Any]) -> Issue:
    team = get_entity(store.teams, input["teamId"], "Team")
    empty_issue = Issue(
        id=allocate_entity_id(input.get("id"), store.issues, "Issue"),
        team=team,
        number=team.last_number + 1,
        title="",
        state=team.get_state_by_type("triage"),
        creator=actor if isinstance(actor, User) else None,
    )
    issue = _build_draft(store, empty_issue, input)
    _check_issue_cap(store)
    issue.created_at = issue.updated_at = store.clock.next_timestamp()
    team.last_number = issue.number
    store.issues[issue.id] = issue
    store.issue_ids[issue.identifier] = issue.id
    store.record_mentions(issue, actor, issue.description)
    _relate_referenced_issues(store, actor, issue, None)
    return issue


def update_issue(store: Store, actor: Actor, issue: Issue, input: Mapping[str, Any]) -> None:
    _require_editable(issue)
    _apply_draft(store, actor, issue, _build_draft(store, issue, input))


def move_to_team(store: Store, actor: Actor, issue: Issue, team: Team) -> None:
    """Move `issue` to `team` under a new number, dropping labels that belong to another team."""
    _require_editable(issue)
    team.last_number += 1
    state = team.get_state_by_type(issue.state.type)
    retained_labels = [label for label in issue.labels if label.team in (None, team)]
    _apply_draft(
        store, actor, issue, replace(issue, team=team, number=team.last_number, state=state, labels=retained_labels)
    )
    store.issue_ids[issue.identifier] = issue.id


def auto_close_issue(store: Store, actor: Actor, issue: Issue) -> None:
    """Cancel `issue` and mark it as closed automatically."""
    change = Entry(from_state=issue.state, to_state=issue.team.get_state_by_type("canceled"), auto_closed=True)
    issue.state = issue.team.get_state_by_type("canceled")
    store.record_change(issue, actor, change)
    issue.auto_closed_at = issue.canceled_at = issue.updated_at


def archive_issue(store: Store, actor: Actor, issue: Issue, *, trash: bool = False) -> None:
    """Archive `issue` and its sub-issues recursively. If `trash` is true, also mark them as trashed."""
    if issue.archived and not trash:
        return
    store.record_change(issue, actor, Entry(archived=True, trashed=trash or None))
    issue.archived_at, issue.trashed = issue.updated_at, trash or None
    for child in store.list_sub_issues(issue):
        archive_issue(store, actor, child, trash=trash)


def unarchive_issue(store: Store, actor: Actor, issue: Issue) -> None:
    """Restore `issue` and its sub-issues from the archive or the trash."""
    if issue.archived:
        store.record_change(issue, actor, Entry(archived=False, trashed=False if issue.trashed else None))
        issue.archived_at = issue.trashed = None
        for child in store.list_sub_issues(issue):
            unarchive_issue(store, actor, child)


def purge_issue(store: Store, issue: Issue) -> None:
    """Permanently delete `issue` with its comments and relations, and detach its sub-issues."""
    for comment in issue.comments:
        del store.comments[comment.id]
    for relation in issue.relations + issue.inverse_relations:
        _remove_relation(store, relation)
    for child in store.list_sub_issues(issue):
        child.parent = None
    del store.issues[issue.id]


def create_relation(store: Store, actor: Actor, input: Mapping[str, Any]) -> Relation:
    """Create the relation that `input` describes, replacing any existing relation between the two issues."""
    issue, related = store.get_issue(input["issueId"]), store.get_issue(input["relatedIssueId"])
    _require_editable(issue)
    if issue is related:
        raise errors.build_argument_error("relatedIssueId", related.id, "an issue cannot relate to itself")
    id = allocate_entity_id(input.get("id"), store.relations, "IssueRelation")
    if existing_relation := _find_relation(issue, related):  # two issues have at most one relation
        _remove_relation(store, existing_relation)
    timestamp = store.clock.next_timestamp()
    relation = Relation(
        id=id, type=input["type"], issue=issue, related_issue=related, created_at=timestamp, updated_at=timestamp
    )
    store.relations[id] = relation
    issue.relations.append(relation)
    related.inverse_relations.append(relation)
    if relation.type == "duplicate":
        # The history records the relation, but not this state change.
        issue.state = issue.team.get_state_by_type("duplicate")
    _record_relation_change(store, actor, relation, "a")
    return relation


def delete_relation(store: Store, actor: Actor, relation: Relation) -> None:
    _require_editable(relation.issue)
    _remove_relation(store, relation)
    _record_relation_change(store, actor, relation, "r")


def _require_editable(issue: Issue) -> None:
    if issue.archived:
        raise SandboxError("Entity is archived: Issue", f"{issue.identifier} is archived.")


def _check_issue_cap(store: Store) -> None:
    """Raise `SandboxError` if the number of unarchived issues has reached `Quirks.issue_cap`."""
    cap = store.quirks.issue_cap
    if cap is not None and sum(not issue.archived for issue in store.issues.values()) >= cap:
        raise SandboxError(
            "usage limit exceeded",
            "The workspace has as many issues as its plan allows.",
            kind="usage limit exceeded",
            code="USAGE_LIMIT_EXCEEDED",
            meta={"usageMetric": "activeIssueCount"},
        )


def _build_draft(store: Store, issue: Issue, input: Mapping[str, Any]) -> Issue:
    """Return a validated copy of `issue` with `input` applied, so that one invalid field rejects the whole update."""
    draft = replace(issue, labels=_compute_labels(store, issue, input))
    if input.get("title") is not None:
        draft.title = input["title"].strip()
    if not 1 <= len(draft.title) <= MAX_TITLE_LENGTH:
        raise errors.build_argument_error("title", draft.title, f"title must be 1 to {MAX_TITLE_LENGTH} characters")
    if "description" in input:
        text = input["description"] or ""
        if len(text) > MAX_DESCRIPTION_LENGTH:
            raise errors.build_argument_error("description", None, f"description is over {MAX_DESCRIPTION_LENGTH} long")
        draft.description = rewrite_markdown(text) or None
    if input.get("priority") is not None:
        draft.priority = input["priority"]
        if not 0 <= draft.priority <= 4:
            raise errors.build_argument_error("priority", draft.priority, "priority must be 0 to 4")
    if "assigneeId" in input:
        draft.assignee = get_entity(store.users, input["assigneeId"], "User") if input["assigneeId"] else None
    if "parentId" in input:
        draft.parent = store.get_issue(input["parentId"]) if input["parentId"] else None
    if "projectId" in input:
        active_projects = {project.id: project for project in issue.team.projects if not project.trashed}
        draft.project = get_entity(active_projects, input["projectId"], "Project") if input["projectId"] else None
    if input.get("stateId") not in (None, issue.state.id):
        draft.state = get_entity(store.states, input["stateId"], "WorkflowState")
        draft.auto_closed_at = None
        draft.canceled_at = store.clock.now() if draft.state.type == "canceled" else None
        if draft.state.team is not issue.team:
            raise SandboxError("Discrepancy between issue team and state")
        if draft.state.type == "duplicate" and all(relation.type != "duplicate" for relation in issue.relations):
            raise SandboxError("Missing duplicate relation", "Mark the issue as a duplicate first.")
    return draft


def _apply_draft(store: Store, actor: Actor, issue: Issue, draft: Issue) -> None:
    """Copy `draft` into `issue`, record the differences in its history, and apply their side effects."""
    change = Entry(
        added_label_ids=[id for id in draft.label_ids if id not in issue.label_ids] or None,
        removed_label_ids=[id for id in issue.label_ids if id not in draft.label_ids] or None,
    )
    for name in ("state", "title", "priority", "assignee", "team"):
        if getattr(issue, name) != getattr(draft, name):
            setattr(change, f"from_{name}", getattr(issue, name))
            setattr(change, f"to_{name}", getattr(draft, name))
    if draft.description != issue.description:
        change.updated_description = True
        change.description_updated_by = [actor] if isinstance(actor, User) else None
        store.record_mentions(issue, actor, draft.description, issue.description)
    previous_description = issue.description
    vars(issue).update(vars(draft))
    store.record_change(issue, actor, change)
    for label in issue.labels:
        if label.id in (change.added_label_ids or ()):
            label.last_applied_at = issue.updated_at
            if store.quirks.use_bumps_label:
                label.updated_at = issue.updated_at
    if change.updated_description:
        _relate_referenced_issues(store, actor, issue, previous_description)
    if change.to_state:
        _auto_complete_parent(store, actor, issue)


def _auto_complete_parent(store: Store, closer: Actor, child: Issue) -> None:
    """Complete the parent of `child` if `Quirks.close_parents` is set and all its sub-issues are closed."""
    parent, attribution = child.parent, store.quirks.close_parents
    if not (attribution and parent) or parent.archived or parent.state.type in _CLOSED_STATE_TYPES:
        return
    if all(sibling.state.type in _CLOSED_STATE_TYPES for sibling in store.list_sub_issues(parent)):
        actor = closer if attribution == "closer" else store.automation
        _apply_draft(store, actor, parent, replace(parent, state=parent.team.get_state_by_type("completed")))


def _relate_referenced_issues(store: Store, actor: Actor, issue: Issue, previous_description: str | None) -> None:
    """Relate `issue` to each issue that its description newly references, and update their `updated_at`."""
    for identifier in sorted(
        find_referenced_identifiers(issue.description or "") - find_referenced_identifiers(previous_description or "")
    ):
        other = store.issues.get(store.issue_ids.get(identifier, ""))
        if other and other is not issue and not _find_relation(issue, other):
            create_relation(store, actor, {"issueId": issue, "relatedIssueId": other, "type": "related"})
            other.updated_at = store.clock.next_timestamp()


def _find_relation(issue: Issue, other: Issue) -> Relation | None:
    relations = issue.relations + issue.inverse_relations
    return next((relation for relation in relations if other in (relation.issue, relation.related_issue)), None)


def _remove_relation(store: Store, relation: Relation) -> None:
    del store.relations[relation.id]
    relation.issue.relations.remove(relation)
    relation.related_issue.inverse_relations.remove(relation)


def _record_relation_change(store: Store, actor: Actor, relation: Relation, change_code: str) -> None:
    """Record a relation change in the issue's history. `change_code` is "a" (added) or "r" (removed).

    Linear appends the initial of the relation type: "ad" means "added duplicate".
    """
    change = {"identifier": relation.related_issue.identifier, "type": change_code + relation.type[0]}
    store.record_change(relation.issue, actor, Entry(relation_changes=[change]))


def create_comment(store: Store, actor: Actor, input: Mapping[str, Any]) -> Comment:
    id = allocate_entity_id(input.get("id"), store.comments, "Comment")
    try:
        issue = store.get_issue(input.get("issueId") or "")
    except SandboxError:
        raise SandboxError("issue not found") from None
    _require_editable(issue)
    if not (input.get("body") or "").strip():
        raise errors.build_argument_error("body", input.get("body"), "body must not be empty")
    if (limit := store.quirks.comment_limit) is not None and len(input["body"]) > limit:
        raise errors.build_argument_error("body", None, f"body is over {limit} long")
    parent = get_entity(store.comments, input["parentId"], "Comment") if input.get("parentId") else None
    if parent and (parent.parent or parent.issue is not issue):
        raise SandboxError("incorrect parent", "The parent must be a top-level comment on the same issue.")

    timestamp = store.clock.next_timestamp()
    comment = Comment(id=id, issue=issue, body=input["body"], parent=parent, created_at=timestamp, updated_at=timestamp)
    if isinstance(actor, User):
        comment.user = actor
    else:
        comment.bot_actor = actor
    store.comments[id] = comment
    issue.comments.append(comment)
    if store.quirks.comment_bumps_issue:
        issue.updated_at = timestamp
    store.record_mentions(issue, actor, comment.body)
    return comment


def edit_comment(store: Store, actor: Actor, comment: Comment, body: str, *, silently: bool) -> None:
    """Replace the body of the actor's own comment. If `silently` is true, leave `edited_at` unchanged."""
    _require_editable(comment.issue)
    if actor not in (comment.user, comment.bot_actor):
        raise errors.build_forbidden_error("Only its author may edit a comment.")
    comment.body, comment.updated_at = body, store.clock.next_timestamp()
    if not silently:
        comment.edited_at = comment.updated_at


def delete_comment(store: Store, comment: Comment) -> None:
    """Delete `comment` and its replies."""
    for deleted_comment in [other for other in comment.issue.comments if comment in (other, other.parent)]:
        comment.issue.comments.remove(deleted_comment)
        del store.comments[deleted_comment.id]


def create_reaction(store: Store, user: User, input: Mapping[str, Any]) -> Reaction:
    """Add the user's reaction to a comment and return it, or return the identical existing reaction."""
    comment = get_entity(store.comments, input.get("commentId"), "Comment")
    _require_editable(comment.issue)
    emoji = EMOJI_NAMES.get(input["emoji"], input["emoji"])
    for reaction in comment.reactions:
        if (reaction.user, reaction.emoji) == (user, emoji):
            return reaction
    id = allocate_entity_id(input.get("id"), {reaction.id for reaction in comment.reactions}, "Reaction")
    comment.updated_at = timestamp = store.clock.next_timestamp()
    comment.reactions.append(Reaction(id=id, emoji=emoji, user=user, created_at=timestamp, updated_at=timestamp))
    return comment.reactions[-1]


def create_label(store: Store, actor: Actor, input: Mapping[str, Any]) -> Label:
    if isinstance(actor, User) and actor.app and not store.quirks.app_may_create_labels:
        raise errors.build_forbidden_error("This app may not manage labels.")
    label = Label(
        id=allocate_entity_id(input.get("id"), store.labels, "IssueLabel"),
        name=input["name"],
        color=input.get("color") or Label.color,
        description=input.get("description"),
        is_group=bool(input.get("isGroup")),
        parent=get_entity(store.labels, input["parentId"], "IssueLabel") if input.get("parentId") else None,
        team=store.get_team(input["teamId"]) if input.get("teamId") else None,
    )
    if label.parent and (label.is_group or not label.parent.is_group):
        raise SandboxError("invalid parent label", "Only a group holds labels, and groups do not nest.")
    if len(label.description or "") > 255:
        raise errors.build_argument_error("description", label.description, "description is over 255 characters")
    rename_label(store, label, label.name)
    label.created_at = label.updated_at
    store.labels[label.id] = label
    return label


def delete_label(store: Store, label: Label) -> None:
    del store.labels[label.id]
    for issue in store.issues.values():
        issue.labels = [other_label for other_label in issue.labels if other_label is not label]


def rename_label(store: Store, label: Label, name: str) -> None:
    if not 1 <= len(name) <= 80 or any(unicodedata.category(character) == "So" for character in name):
        raise errors.build_argument_error("name", name, "name must be 1 to 80 characters, with no emoji")
    if name.casefold() in _RESERVED_LABEL_NAMES:
        raise SandboxError("reserved label name", f"The name {name!r} is reserved.")
    for other in store.labels.values():
        shares_scope = other.team is None or label.team in (None, other.team)
        if other is not label and shares_scope and other.name.casefold() == name.casefold():
            raise SandboxError("duplicate label name", f"The label {name!r} already exists.")
    label.name, label.updated_at = name, store.clock.next_timestamp()


def _compute_labels(store: Store, issue: Issue, input: Mapping[str, Any]) -> list[Label]:
    """Return the labels that `issue` has after `input` is applied, or raise `SandboxError` if they are invalid."""
    added, removed = input.get("addedLabelIds") or [], input.get("removedLabelIds") or []
    ids = input.get("labelIds")
    if ids is None:
        if not set(removed) <= set(issue.label_ids):
            raise SandboxError("Label not on issue")
        ids = [id for id in issue.label_ids if id not in removed] + added
    elif added or removed:
        raise errors.build_argument_error("labelIds", ids, "labelIds excludes addedLabelIds and removedLabelIds")

    labels = [get_entity(store.labels, id, "IssueLabel") for id in dict.fromkeys(ids)]
    for label in labels:
        retired = label.retired_by or (label.parent and label.parent.retired_by)
        unusable = label.is_group or retired or label.team not in (None, issue.team)
        if unusable and label not in issue.labels:
            raise SandboxError("invalid label", f"{label.name!r} is a group, retired or another team's.")
    groups = [label.parent for label in labels if label.parent]
    if len(groups) != len(set(groups)):
        raise SandboxError("labelIds not exclusive child labels")
    return labels
