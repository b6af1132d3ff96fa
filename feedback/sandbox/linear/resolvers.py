"""GraphQL field resolvers. Connections are filtered, sorted newest first and paginated."""

import operator
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

from graphql import GraphQLResolveInfo

from feedback.sandbox.linear import errors, mutations
from feedback.sandbox.linear.model import URL_KEY, Comment, Issue, Node, User, get_attribute_name
from feedback.sandbox.linear.store import Store, get_entity, get_visible_history

Predicate = Callable[[Any], bool]

_COMPARATORS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "in": lambda value, operand: value in operand,
    "nin": lambda value, operand: value not in operand,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "eqIgnoreCase": lambda value, operand: value.casefold() == operand.casefold(),
    "contains": operator.contains,
    "startsWith": str.startswith,
}

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 250

Arguments = Mapping[str, Any]


def compile_filter(filter: Mapping[str, Any], *, parse_dates: bool = False) -> Predicate:
    """Compile a GraphQL `filter` into a predicate. If `parse_dates` is true, operands are ISO 8601 dates."""
    predicates = [_compile_clause(key, operand, parse_dates) for key, operand in filter.items() if operand is not None]
    return predicates[0] if len(predicates) == 1 else lambda value: all(predicate(value) for predicate in predicates)


def _compile_clause(key: str, operand: Any, parse_dates: bool) -> Predicate:
    """Compile one filter entry into a predicate. `key` is a comparator, a combinator or a field name."""
    if key == "null":
        return lambda value: (value is None) is operand
    if key in _COMPARATORS:
        compare, parse = _COMPARATORS[key], _parse_date if parse_dates else lambda item: item
        parsed_operand = {parse(item) for item in operand} if key in ("in", "nin") else parse(operand)
        return lambda value: value is not None and compare(value, parsed_operand)
    combine = all if key in ("and", "every") else any
    if key in ("and", "or"):
        parts = [compile_filter(part) for part in operand]
        return lambda value: combine(part(value) for part in parts)
    nested_predicate = compile_filter(operand, parse_dates=key.endswith("At"))
    if key in ("some", "every"):
        return lambda values: combine(nested_predicate(value) for value in values)
    name = get_attribute_name(key)
    return lambda node: node is not None and nested_predicate(getattr(node, name))


def _parse_date(text: object) -> datetime:
    try:
        timestamp = datetime.fromisoformat(str(text))
    except ValueError:
        raise errors.build_argument_error("filter", text, "the sandbox takes dates in ISO 8601 only") from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def paginate_nodes(nodes: Iterable[Node], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return one page of `nodes` as a GraphQL connection, filtered and ordered according to `arguments`."""
    first = DEFAULT_PAGE_SIZE if arguments.get("first") is None else arguments["first"]
    if not 1 <= first <= MAX_PAGE_SIZE:
        raise errors.build_argument_error("first", first, f"first must be between 1 and {MAX_PAGE_SIZE}")
    if not arguments.get("includeArchived"):
        nodes = (node for node in nodes if node.archived_at is None)
    if arguments.get("filter"):
        nodes = filter(compile_filter(arguments["filter"]), nodes)
    # A cursor is a sort key, not a snapshot: a node whose key moves past it between requests is skipped.
    sort_key = attrgetter(get_attribute_name(arguments.get("orderBy") or "createdAt"), "id")
    if arguments.get("after"):
        cursor = _decode_cursor(arguments["after"])
        nodes = (node for node in nodes if sort_key(node) < cursor)
    sorted_nodes = sorted(nodes, key=sort_key, reverse=True)
    page_nodes = sorted_nodes[:first]
    end_cursor = _encode_cursor(*sort_key(page_nodes[-1])) if page_nodes else None
    return {"nodes": page_nodes, "pageInfo": {"hasNextPage": len(sorted_nodes) > first, "endCursor": end_cursor}}


def _encode_cursor(timestamp: datetime, id: str) -> str:
    return urlsafe_b64encode(f"{timestamp:%Y-%m-%dT%H:%M:%S.%f} {id}".encode()).decode()


def _decode_cursor(cursor: str) -> tuple[datetime, str]:
    try:
        timestamp, id = urlsafe_b64decode(cursor).decode().split(" ")
        return datetime.fromisoformat(timestamp + "Z"), id
    except ValueError:
        raise errors.build_argument_error("after", cursor, "after must be a cursor") from None


@dataclass(frozen=True)
class RootResolver:
    """The Query and Mutation resolvers for the authenticated `user`. Method names mirror the schema's fields.

    A connection resolver returns all candidate nodes, which are filtered and paginated afterwards.
    """

    store: Store
    user: User

    def viewer(self, _: Arguments) -> User:
        return self.user

    def organization(self, _: Arguments) -> object:
        return {"id": self.store.id, "name": "Sandbox", "urlKey": URL_KEY}

    def users(self, arguments: Arguments) -> object:
        return [user for user in self.store.users.values() if user.active or arguments.get("includeDisabled")]

    def team(self, arguments: Arguments) -> object:
        return self.store.get_team(arguments["id"])

    def teams(self, _: Arguments) -> object:
        return [team for team in self.store.teams.values() if not (team.hidden_from_apps and self.user.app)]

    def workflow_states(self, _: Arguments) -> object:
        return self.store.states.values()

    def issue_labels(self, _: Arguments) -> object:
        return self.store.labels.values()

    def issue(self, arguments: Arguments) -> Issue:
        return self.store.get_issue(arguments["id"])

    def issues(self, _: Arguments) -> object:
        return self.store.issues.values()

    def comment(self, arguments: Arguments) -> Comment:
        return get_entity(self.store.comments, arguments.get("id"), "Comment")

    def comments(self, arguments: Arguments) -> object:
        candidates: Iterable[Comment] = self.store.comments.values()
        if not arguments.get("includeArchived"):
            candidates = (comment for comment in candidates if not comment.issue.archived)
        if _has_issue_filter(arguments.get("filter") or {}):
            # An inline comment belongs to the description document, so an `issue` filter does not match it.
            candidates = (comment for comment in candidates if comment.document_content_id is None)
        return candidates

    def issue_create(self, arguments: Arguments) -> object:
        return {"success": True, "issue": mutations.create_issue(self.store, self.user, arguments["input"])}

    def issue_update(self, arguments: Arguments) -> object:
        mutations.update_issue(self.store, self.user, self.issue(arguments), arguments["input"])
        return {"success": True, "issue": self.issue(arguments)}

    def issue_archive(self, arguments: Arguments) -> object:
        mutations.archive_issue(self.store, self.user, self.issue(arguments), trash=bool(arguments.get("trash")))
        return {"success": True, "entity": self.issue(arguments)}

    def issue_unarchive(self, arguments: Arguments) -> object:
        mutations.unarchive_issue(self.store, self.user, self.issue(arguments))
        return {"success": True, "entity": self.issue(arguments)}

    def comment_create(self, arguments: Arguments) -> object:
        return {"success": True, "comment": mutations.create_comment(self.store, self.user, arguments["input"])}

    def reaction_create(self, arguments: Arguments) -> object:
        return {"success": True, "reaction": mutations.create_reaction(self.store, self.user, arguments["input"])}

    def issue_label_create(self, arguments: Arguments) -> object:
        return {"success": True, "issueLabel": mutations.create_label(self.store, self.user, arguments["input"])}

    def issue_relation_create(self, arguments: Arguments) -> object:
        return {"success": True, "issueRelation": mutations.create_relation(self.store, self.user, arguments["input"])}

    def issue_relation_delete(self, arguments: Arguments) -> object:
        mutations.delete_relation(
            self.store, self.user, get_entity(self.store.relations, arguments["id"], "IssueRelation")
        )
        return {"success": True, "entityId": arguments["id"]}


_COMPUTED_FIELDS: dict[str, Callable[[Any, RootResolver], object]] = {
    "isMe": lambda user, root: user is root.user,
    "autoCloseChildIssues": lambda _, root: False,
    "autoCloseParentIssues": lambda _, root: root.store.quirks.close_parents is not None,
    "groupIssueHistory": lambda _, root: root.store.quirks.merge_seconds > 0,
    "addedLabels": lambda entry, root: [*filter(None, map(root.store.labels.get, entry.added_label_ids or ()))] or None,
    "history": lambda issue, root: get_visible_history(issue, root.store.clock.now(), root.store.quirks),
}


def resolve_field(source: Any, info: GraphQLResolveInfo[RootResolver], **arguments: Any) -> Any:
    """Return the value of the field `info.field_name` of `source`, serialising dates and paginating connections."""
    name, root = info.field_name, info.context
    if isinstance(source, dict):
        return source.get(name)
    if source is root:
        value = getattr(root, get_attribute_name(name))(arguments)
    elif name in _COMPUTED_FIELDS:
        value = _COMPUTED_FIELDS[name](source, root)
    else:
        value = getattr(source, get_attribute_name(name))

    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if "first" not in info.parent_type.fields[name].args:
        return value
    if isinstance(source, Issue) and name == "comments":
        arguments["orderBy"] = "createdAt"  # Linear ignores the requested order here
    return paginate_nodes(value, arguments)


def _has_issue_filter(filter: Arguments) -> bool:
    """Return whether `filter` has an `issue` clause, directly or nested in `and` or `or`."""
    parts = [*(filter.get("and") or ()), *(filter.get("or") or ())]
    return bool(filter.get("issue")) or any(_has_issue_filter(part) for part in parts)
