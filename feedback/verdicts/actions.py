"""The authorization rules, and one record type for all user actions so that they can be sorted and evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto

from feedback.tracker.snapshot import Actor, IssueReference
from proposals.model.content import Content, normalise_label
from proposals.model.enums import CauseCode, ReplyCode, Verdict
from proposals.model.policy import VerdictPolicy
from proposals.times import format_iso_time

UNKNOWN_ACTOR = Actor(None)
TIMESTAMP_TOLERANCE = 0.05  # maximum difference, in seconds, between the timestamps of one change


class ActionType(StrEnum):
    """The type of an action that does not correspond directly to a verdict."""

    # Approve blocked work again, skip a human step, or add a human step.
    RETRY = auto()
    SKIP = auto()
    HUMAN = auto()

    # Remarks: free text, a malformed approval, a pleasantry or agreement, and a comment with the "note:" prefix.
    NOTE = auto()
    UNCLEAR = auto()
    AGREE = auto()
    ASIDE = auto()

    # Issue state changes, and the invalidation of an approval.
    COMPLETE = auto()
    MOVED = auto()
    LAPSE = auto()
    WITHDRAW = auto()


class ActionChannel(StrEnum):
    """The tracker feature through which an action was made."""

    LABEL = auto()
    COMMENT = auto()
    STATE = auto()


# These cancel an unclaimed approval.
OPPOSING_VERDICTS = (Verdict.REJECT, Verdict.DEEPEN, Verdict.DEFER, Verdict.DUPLICATE, Verdict.REOPEN)
ASSESSMENTS = (Verdict.HELPED, Verdict.HURT, Verdict.REVERT)  # verdicts on an applied change; otherwise remarks
OBJECTIONS = (ActionType.NOTE, ActionType.UNCLEAR)  # remarks that cancel an unclaimed approval
# The history entry is missing, delayed or ambiguous.
ATTRIBUTION_ERRORS = (ReplyCode.UNPROVEN, ReplyCode.AMBIGUOUS, ReplyCode.CLOSING)


class ActorRole(Enum):
    OWNER = auto()
    DAEMON = auto()
    BOT = auto()
    NON_OWNER = auto()


@dataclass(frozen=True, slots=True)
class VerdictRules:
    """The settings and workspace data that determine which actions are authorized."""

    owners: frozenset[str]
    daemon_ids: frozenset[str]  # the daemon's own user ids
    labels: Mapping[str, Verdict]  # verdict label id to verdict
    policy: VerdictPolicy
    are_labels_trusted: bool = True  # false while a verdict label's name does not match its pinned id
    label_edits: Mapping[str, float] = field(default_factory=dict)
    mention_names: frozenset[str] = frozenset()  # the names by which the daemon can be mentioned
    codes_enabled: bool = False
    code_categories: frozenset[str] = frozenset()  # case-folded; empty means all

    def needs_code(self, content: Content) -> bool:
        return self.codes_enabled and (
            not self.code_categories or normalise_label(content.category) in self.code_categories
        )

    def get_role(self, actor: Actor) -> ActorRole:
        if actor.id in self.daemon_ids:
            return ActorRole.DAEMON
        if actor.bot:
            return ActorRole.BOT
        return ActorRole.OWNER if actor.id in self.owners and actor.active else ActorRole.NON_OWNER

    def is_owner(self, actor: Actor) -> bool:
        return self.get_role(actor) is ActorRole.OWNER


@dataclass(frozen=True, slots=True)
class UserAction:
    """One user action on an issue: a comment, a label change or a state change."""

    action_type: Verdict | ActionType
    channel: ActionChannel
    actor: Actor
    start: float
    end: float
    authorization_error: ReplyCode | None = None  # why the action is invalid, regardless of its actor
    text: str = ""
    cause: CauseCode | None = None  # of a withdrawal or a lapse
    body: str = ""  # all of the author's own text in a comment
    verbatim: str = ""  # the comment as an answer to a question
    is_blocked_only: bool = False  # a verdict if the proposal is blocked, and otherwise a note
    skips_grace_period: bool = False  # the approval skips the grace period
    is_inexact: bool = False  # the verdict was inferred from a common phrase, and not from a leading keyword
    days: int | None = None
    identifier: str | None = None  # of the original issue, for a duplicate
    original: IssueReference | None = None
    code: str | None = None
    label_id: str | None = None
    source_id: str | None = None  # the id of the comment or history entry
    is_newest: bool = False  # known to be later than every processed verdict

    @property
    def timestamp(self) -> float:
        """The time by which the action is ordered.

        A reaction updates a comment's `end`, so an unedited comment uses `start`. All other actions use `end`.
        """
        return (
            self.start
            if self.channel is ActionChannel.COMMENT and self.authorization_error is not ReplyCode.EDITED_COMMENT
            else self.end
        )

    def to_note(self) -> UserAction:
        """Return this comment as a note that contains all of its text."""
        return replace(self, action_type=ActionType.NOTE, text=self.body)

    def to_audit_data(self) -> dict[str, str | None]:
        """Return the action type, actor, time and channel as data for an audit event."""
        actor_fields = {"by": self.actor.id, "name": self.actor.name}
        return {
            "verdict": self.action_type,
            **actor_fields,
            "at": format_iso_time(self.timestamp),
            "means": self.channel,
        }


@dataclass(frozen=True, slots=True)
class Refusal:
    """A refused action, with the reply `code` that gives the reason."""

    action: UserAction
    code: ReplyCode
    may_be_owner: bool = False  # the actor is an owner, or could not be determined
