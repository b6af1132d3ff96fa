"""The status that each verdict produces from each status. "=" changes nothing, and "-" is refused."""

import pytest

from proposals.model import lifecycle
from proposals.model.content import Content
from proposals.model.enums import CauseCode, Verdict
from proposals.model.lifecycle import NotAllowedError
from proposals.model.proposal import (
    EXECUTION_TRANSITIONS,
    Cause,
    Execution,
    ExecutionState,
    JobKind,
    Proposal,
    Receipt,
    Status,
)

TABLE = """
status     approve   reject     deepen     defer     duplicate  reopen    done
awaiting   approved  rejected   deepening  deferred  duplicate  =         -
deepening  approved  rejected   deepening  deferred  duplicate  awaiting  -
deferred   approved  rejected   deepening  deferred  duplicate  awaiting  -
stale      approved  rejected   deepening  deferred  duplicate  awaiting  -
approved   =         rejected   deepening  deferred  duplicate  awaiting  applied
running    =         -          -          -         -          -         -
blocked    approved  abandoned  deepening  deferred  duplicate  -         applied
applied    =         applied    -          -         -          -         =
reverted   -         reverted   -          -         -          -         =
answered   -         -          -          -         -          -         -
rejected   approved  =          deepening  deferred  duplicate  awaiting  -
abandoned  approved  =          deepening  deferred  duplicate  awaiting  -
duplicate  -         rejected   -          -         duplicate  awaiting  -
lapsed     -         rejected   -          -         duplicate  awaiting  -
"""
(_, *VERDICTS), *ROWS = map(str.split, TABLE.strip().splitlines())
VERDICT_FUNCTIONS = {
    "approve": lambda *arguments: lifecycle.record_approval(*arguments, 30),
    "reject": lifecycle.record_rejection,
    "deepen": lambda *arguments: lifecycle.request_revision(*arguments, 2),
    "defer": lambda *arguments: lifecycle.record_deferral(*arguments, 30),
    "duplicate": lambda *arguments: lifecycle.record_duplicate(*arguments, "an issue", None),
    "reopen": lifecycle.reopen_proposal,
    "done": lifecycle.record_manual_completion,
}
EXECUTIONS = {
    "approved": Execution(JobKind.APPROVE, ExecutionState.PENDING),
    "running": Execution(JobKind.APPROVE, ExecutionState.CLAIMED),
    "blocked": Execution(JobKind.APPROVE, ExecutionState.FAILED, failure=Cause(CauseCode.STUCK)),
    "applied": Execution(JobKind.APPROVE, ExecutionState.SUCCEEDED),
    "reverted": Execution(JobKind.REVERT, ExecutionState.SUCCEEDED),
    "answered": Execution(JobKind.ANSWER, ExecutionState.CLAIMED),
}


def apply_verdict(status, verdict):
    review_status, execution = (None, EXECUTIONS[status]) if status in EXECUTIONS else (Status(status), Execution())
    proposal = Proposal("p-1", "p-1", "f", Content("Cache the tool list"), 0, 0, review_status, execution)
    try:
        transition = VERDICT_FUNCTIONS[verdict](
            proposal, Receipt(Verdict(verdict), "owner", "", "", "comment", None, 1, ""), 1
        )
    except NotAllowedError:
        return "-"
    return transition.proposal.status if transition else "="


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_status_by_verdict(row):
    assert [apply_verdict(row[0], verdict) for verdict in VERDICTS] == row[1:]


def test_table_has_every_filed_status():
    assert {row[0] for row in ROWS} == set(Status) - {Status.COLLECTING, Status.HELD}


@pytest.mark.parametrize(("kind", "state"), EXECUTION_TRANSITIONS)
def test_execution_record_is_stored_without_loss(harness, kind, state):
    is_answer = kind is JobKind.ANSWER
    content = Content("Which region?", kind="question") if is_answer else Content("Cache the tool list")
    failure = Cause(CauseCode.STUCK, "no access") if state is ExecutionState.FAILED else None
    execution = Execution(kind, state, claim_count=2, failure=failure, answer="west" if is_answer else None)
    proposal = Proposal("p-1", "p-1", "f", content, 0, 0, None, execution)
    with harness.ledger.write() as tx:
        tx.proposals.add([proposal])
        assert tx.proposals.get("p-1") == proposal
