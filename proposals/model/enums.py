"""The enums that the ledger stores: verdicts, events, causes and reply codes."""

from enum import StrEnum, auto


class Verdict(StrEnum):
    """An owner's decision, as recorded in a receipt."""

    APPROVE = auto()
    REJECT = auto()
    DEEPEN = auto()
    DEFER = auto()
    DUPLICATE = auto()
    REOPEN = auto()
    DONE = auto()
    ANSWER = auto()
    HELPED = auto()
    HURT = auto()
    REVERT = auto()

    # For a request that ended without a decision
    EXPIRED = auto()
    LAPSED = auto()


class EventType(StrEnum):
    """The type of an event in a proposal's history."""

    # Before filing
    SEEN = auto()
    SUPPRESSED = auto()
    HELD = auto()
    RELEASED = auto()
    LISTED = auto()
    ASKED_FOR = auto()
    FILED = auto()

    # Owner actions
    APPROVED = auto()
    REJECTED = auto()
    ABANDONED = auto()
    DEEPENED = auto()
    DEFERRED = auto()
    DUPLICATE = auto()
    REOPENED = auto()
    ANSWERED = auto()
    HELPED = auto()
    HURT = auto()
    REVERT_ASKED = auto()
    NOTED = auto()
    STEP_ADDED = auto()
    STEP_OPEN = auto()
    STEP_DONE = auto()
    STEP_SKIPPED = auto()
    STEP_CANCELED = auto()
    REFUSED = auto()

    # Daemon, agent and worker events
    ASKED = auto()
    WOKE = auto()
    WITHDRAWN = auto()
    LAPSED = auto()
    REVISED = auto()
    PUBLISHED = auto()
    DEEPEN_FAILED = auto()
    STARTED = auto()
    ANSWER_CLAIMED = auto()
    APPLIED = auto()
    REVERT_STARTED = auto()
    REVERTED = auto()
    BLOCKED = auto()
    JOB_CLAIMED = auto()
    JOB_DONE = auto()
    JOB_FAILED = auto()
    JOB_RELEASED = auto()
    JOB_CANCELED = auto()  # by an owner's note; the approval is kept
    UNDELIVERED = auto()  # a `suppress` job failed on every attempt
    RESTORED = auto()
    PREFLIGHT_REQUESTED = auto()  # the agent revised a checked proposal that is unfiled, or repeated a failed revision
    PREFLIGHT_PASSED = auto()
    PREFLIGHT_FAILED = auto()
    PREFLIGHT_INCOMPLETE = auto()  # no worker could check it


class CauseCode(StrEnum):
    """The reason that a proposal needs review, is blocked or is closed."""

    # Reasons for a review request
    NEW = auto()
    REPOSTED = auto()
    REOPENED = auto()
    WOKE = auto()
    REVISED = auto()
    EDITED = auto()
    LABEL_GONE = auto()
    COMMENT_GONE = auto()
    CONTRADICTED = auto()
    OBJECTION = "doubted"
    COMPLETED = auto()
    AGED = auto()
    EXPOSED = auto()
    DEEPEN_FAILED = auto()
    DEEPEN_UNCLAIMED = auto()
    PREFLIGHT_PASSED = auto()  # a recheck of a stale proposal passed
    BLOCKED = auto()

    # Reasons for a blocked proposal or a failed job
    STUCK = auto()
    STEP_CANCELED = auto()
    NEED_FAILED = auto()
    RESTORED_BACKUP = auto()
    HANDLER_FAILED = auto()
    LEASE_EXPIRED = auto()
    BAD_REVISION = auto()
    REVERT_UNCLAIMED = auto()

    # Reasons for a lapse, in addition to `completed`, `need_failed` and `restored_backup`
    AUTO_CLOSED = auto()
    ARCHIVED = auto()
    DELETED = auto()
    EXPIRED = auto()
    REFUSED = auto()
    CLOSED = auto()
    WITHDRAWN = auto()  # by the agent
    STALE = auto()  # it was `stale` for seven days

    # Other notices
    DEFERRED = auto()
    BY_HAND = auto()
    RESULT = auto()
    PREFLIGHT_FAILED = auto()  # the notice of a `stale` proposal; the detail is the worker's reason
    UNDELIVERED = auto()


class ReplyCode(StrEnum):
    """Identifies the reply to a user action: the reason that it was refused, or an informational message."""

    # The actor is not authorised or cannot be verified
    NON_OWNER = "stranger"
    BOT = auto()
    UNPROVEN = auto()
    AMBIGUOUS = auto()
    CLOSING = auto()
    COVERED = auto()
    LABELS_CHANGED = auto()
    EDITED_COMMENT = auto()
    SYNCED = auto()
    ANOTHER_OWNER = auto()

    # The action is ambiguous or invalid, or applies to outdated content
    UNCLEAR = auto()
    EDITED = auto()
    STALE = auto()
    CORRECTED = auto()
    TOO_EARLY = auto()
    NOT_SHOWN = auto()
    ORDER = auto()
    NOT_AN_OPTION = auto()
    CODE_NEEDED = auto()
    CODE_WRONG = auto()
    CODE_LOCKED = auto()
    UNKNOWN_ORIGINAL = auto()
    CIRCULAR = auto()
    STEP_TOO_LONG = auto()

    # The proposal's status does not allow the action
    RUNNING = auto()
    APPLIED = auto()
    ANSWERED = auto()
    BLOCKED = auto()
    LAPSED = auto()
    DUPLICATE = auto()
    CLOSED = auto()
    EXPIRED = auto()
    REPLACED = auto()
    QUESTION = auto()
    REQUEST = auto()
    NO_MORE_ROUNDS = auto()
    NOT_APPROVED = auto()
    NOT_BLOCKED = auto()
    MOVED = auto()
    MOVED_CLOSED = auto()
    STEP_OPEN = auto()
    REVERTING = auto()
    REVERTED = auto()
    IRREVERSIBLE = auto()

    # Informational replies
    HURT = auto()
    REVERT_ASKED = auto()
    REVERT_WITHDRAWN = auto()
    HINT = auto()
    CANCELED = auto()
    INEXACT_REJECTION = auto()
    JOB_CANCELED = auto()
    CLOSE_IGNORED = auto()
    LATE_NO = auto()
    APPROVED_REVISION = auto()
    OPTION_TAKEN = auto()

    # Replies on a human step's issue
    STEP_REFUSED = auto()
    STEP_HINT = auto()
    STEP_OBJECTION = "step_doubted"
    STEP_IDLE = auto()
