"""The policy of each submission kind. Other modules test a capability in this table, and not the kind."""

from dataclasses import dataclass

from proposals.model.content import Kind


@dataclass(frozen=True, slots=True)
class KindPolicy:
    """The capabilities of one kind of submission."""

    # It is an idea: matched by wording, filed by promotion, and a valid target for `duplicate` and `same_as`.
    is_idea: bool = False
    # Once applied, it stays in effect, so that the owner can reject it, revert it or undo a `done`.
    is_reversible: bool = False
    # An agent is suspended until it gets a job. It has a deadline, is filed at once, and cannot reopen after a lapse.
    blocks_agent: bool = False
    # Its content is shown in comments, and not in the description.
    is_shown_in_comments: bool = False
    # A live invocation waits for it under a caller lease, so `defer` refuses the attempt instead of postponing it.
    has_caller: bool = False
    # The owner answers it instead of approving it. Nothing is applied, so it has no gates or assessments.
    takes_answer: bool = False


KIND_POLICIES: dict[str, KindPolicy] = {
    Kind.PROPOSAL: KindPolicy(is_idea=True, is_reversible=True),
    Kind.CALL: KindPolicy(blocks_agent=True, is_shown_in_comments=True, has_caller=True),
    Kind.QUESTION: KindPolicy(blocks_agent=True, is_shown_in_comments=True, takes_answer=True),
}

# For queries
IDEA_KINDS = [kind for kind, policy in KIND_POLICIES.items() if policy.is_idea]
REQUEST_KINDS = [kind for kind, policy in KIND_POLICIES.items() if not policy.is_idea]
CALL_KINDS = [kind for kind, policy in KIND_POLICIES.items() if policy.has_caller]
