"""Pydantic models of Linear's responses.

Fields have no defaults: a response that omits `botActor` must not be interpreted as a human's action.
"""

from pydantic import AwareDatetime, BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class ResponseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class Node(ResponseModel):
    id: str


class PageInfo(ResponseModel):
    has_next_page: bool
    end_cursor: str | None


class NodeList[Item: ResponseModel](ResponseModel):
    nodes: list[Item]


class Page[Item: Node](NodeList[Item]):
    page_info: PageInfo


class NamedNode(Node):
    name: str


class Person(NamedNode):
    active: bool
    app: bool


class User(Person):
    email: str
    url: str


class Team(NamedNode):
    key: str


class TeamRules(ResponseModel):
    auto_close_parent_issues: bool | None
    auto_close_child_issues: bool | None
    group_issue_history: bool


class PolledUser(Node):
    active: bool


class PolledLabel(NamedNode):
    updated_at: AwareDatetime
    last_applied_at: AwareDatetime | None
    retired_by: Node | None


class Label(NamedNode):
    is_group: bool
    retired_by: Node | None
    team: Node | None
    parent: Node | None


class Project(NamedNode):
    trashed: bool | None


class State(NamedNode):
    type: str


class BoardState(State):
    position: float


class Workflow(ResponseModel):
    team: TeamRules
    workflow_states: Page[BoardState]


class RelationChange(ResponseModel):
    identifier: str


class Link(Node):
    identifier: str


class RelationType(ResponseModel):
    type: str


class Relation(Node, RelationType):
    related_issue: Link


class TimestampedNode(Node):
    updated_at: AwareDatetime


class CommentStamp(TimestampedNode):
    issue: Node | None


class LabelName(ResponseModel):
    name: str


class IssueHistoryEntry(TimestampedNode):
    created_at: AwareDatetime
    actor: Person | None
    bot_actor: ResponseModel | None
    added_label_ids: list[str] | None
    added_labels: list[LabelName] | None
    removed_label_ids: list[str] | None
    from_title: str | None
    to_title: str | None
    updated_description: bool | None
    description_updated_by: list[Node] | None
    to_state: State | None
    relation_changes: list[RelationChange] | None
    auto_closed: bool | None


class Reaction(ResponseModel):
    user: Node | None


class ReactionUser(ResponseModel):
    is_me: bool


class OwnReaction(ResponseModel):
    user: ReactionUser | None


class CommentReactions(ResponseModel):
    reactions: list[OwnReaction]


class ThreadInfo(ResponseModel):
    external_thread: ResponseModel | None


class BaseComment(ThreadInfo):
    """The comment fields that both the `Read` and the `Rejections` query select."""

    body: str
    created_at: AwareDatetime
    archived_at: AwareDatetime | None
    bot_actor: ResponseModel | None
    external_user: ResponseModel | None
    on_behalf_of: ResponseModel | None
    synced_with: list[ResponseModel] | None


class Comment(TimestampedNode, BaseComment):
    edited_at: AwareDatetime | None
    quoted_text: str | None
    parent: Node | None
    user: Person | None
    reactions: list[Reaction]


class BaseIssue(TimestampedNode, Link):
    """The issue fields that both the `Read` and the `Rejections` query select."""

    url: str
    title: str
    description: str | None
    label_ids: list[str]
    created_at: AwareDatetime
    auto_closed_at: AwareDatetime | None
    trashed: bool | None
    state: State


class Issue(BaseIssue):
    archived_at: AwareDatetime | None
    team: Node
    assignee: Node | None


class FullIssue(Issue):
    history: Page[IssueHistoryEntry]
    comments: Page[Comment]
    relations: Page[Relation]


class PastComment(BaseComment):
    user: Node | None
    parent: ThreadInfo | None


class PastIssue(BaseIssue):
    canceled_at: AwareDatetime | None
    relations: NodeList[RelationType]
    comments: NodeList[PastComment]


class Viewer(NamedNode):
    display_name: str


class Poll(ResponseModel):
    viewer: Viewer
    issues: Page[TimestampedNode]
    comments: Page[CommentStamp]
    issue_labels: Page[PolledLabel]
    users: Page[PolledUser]


class Identity(ResponseModel):
    viewer: Person
    organization: NamedNode


class MutationResult(ResponseModel):
    success: bool
    issue: Issue | None = None  # selected only by mutations of an issue's fields
