"""Builds months of ledger history from real lifecycle transitions, inserted in bulk."""

import random
from dataclasses import replace

from proposals.ledger.events import Event
from proposals.ledger.tables import issues
from proposals.model import lifecycle
from proposals.model.content import Content
from proposals.model.enums import CauseCode
from proposals.model.proposal import Cause, JobKind, Proposal, Receipt, Status
from proposals.times import DAY, HOUR, format_iso_time

NOW = 1_798_977_600.0  # Sunday 2027-01-03, noon in UTC
# Each category's probability of approval at the start and at the end of the period.
APPROVAL_PROBABILITIES = {
    "caching": (0.9, 0.99),
    "prompts": (0.3, 0.9),
    "tools": (0.35, 0.8),
    "access": (0.1, 0.3),
    "": (0.4, 0.7),
}
TITLE_TEMPLATES = {
    "caching": "Cache the results of {} between turns",
    "prompts": "Shorten the instructions for {}",
    "tools": "Retry {} once after a timeout",
    "access": "Let {} run without confirmation",
    "": "Log every call to {}",
}
TOOLS = ("search", "fetch_page", "run_tests", "read_file", "send_mail", "deploy", "summarise")
REASONS = ("Too risky without a review.", "We tried this, and it was slower.", "Not worth the upkeep.", "")


class History:
    """A builder of one proposal and its events. Each method takes the event's time as `at`."""

    def __init__(self, number, at, what="Cache the tool list", earlier=None, **fields):
        proposal_id = f"p-{number:08x}"
        content = Content(what, **fields)
        idea, earlier_id = (earlier.idea_id, earlier.id) if earlier else (proposal_id, None)
        self.proposal = Proposal(proposal_id, idea, content.fingerprint, content, at, at, predecessor_id=earlier_id)
        self.number, self.events = number, []
        self.add_sighting(at)

    def add_sighting(self, at):
        self.proposal = replace(self.proposal, sightings=self.proposal.sightings + 1)
        return self.append_event(
            at, "suppressed" if self.proposal.suppresses_resubmission else "seen", fingerprint=self.proposal.fingerprint
        )

    def file_issue(self, at):
        return self.apply_transition(lifecycle.mark_filed(self.proposal, at, self.proposal.sightings), at)

    def record_approval(self, at):
        return self.apply_transition(
            lifecycle.record_approval(self.proposal, self.build_receipt("approve", at), at, 0), at
        )

    def record_rejection(self, at, reason=""):
        if reason:
            self.apply_transition(lifecycle.add_owner_note(self.proposal, reason, "owner-id"), at)
        return self.apply_transition(
            lifecycle.record_rejection(self.proposal, self.build_receipt("reject", at), at, reason or ""), at
        )

    def record_revision(self, at):
        self.apply_transition(lifecycle.request_revision(self.proposal, self.build_receipt("deepen", at), at, 2), at)
        self.apply_transition(
            lifecycle.stage_requested_revision(self.proposal, replace(self.proposal.content, how="In two steps.")), at
        )
        return self.apply_transition(lifecycle.publish_revision(self.proposal, at, "how"), at)

    def record_application(self, at):
        return self.apply_transition(lifecycle.record_job_start(self.proposal, at), at).apply_transition(
            lifecycle.record_job_success(self.proposal, JobKind.APPROVE, at), at
        )

    def record_outcome(self, at, event):
        """Record the owner's assessment of the applied change. `event` is helped, hurt or reverted."""
        receipt = self.build_receipt("hurt", at)
        self.apply_transition(
            lifecycle.record_assessment(self.proposal, receipt, at, event == "helped", "It got slower."), at
        )
        if event == "reverted":
            self.start_revert(at).apply_transition(lifecycle.record_job_success(self.proposal, JobKind.REVERT, at), at)
        return self

    def start_revert(self, at):
        self.apply_transition(
            lifecycle.record_revert_request(self.proposal, self.build_receipt("revert", at), at, 0), at
        )
        return self.apply_transition(lifecycle.record_job_start(self.proposal, at), at)

    def mark_blocked(self, at, code="handler_failed"):
        return self.apply_transition(lifecycle.mark_blocked(self.proposal, Cause(CauseCode(code), "exit 1"), at), at)

    def record_refusal(self, at, code="stranger"):
        user_action = {"verdict": "approve", "by": "stranger-id", "name": "Stranger", "means": "label"}
        self.events.append(
            Event(
                self.proposal.id, at, "refused", user_action | {"at": format_iso_time(at), "code": code, "revision": 1}
            )
        )
        return self

    def build_receipt(self, verdict, at):
        name, proposal = f"ENG-{self.number}", self.proposal
        issue = {"id": f"issue-{self.number}", "identifier": name, "url": f"https://linear.example/{name}"}
        return Receipt(
            verdict,
            "owner-id",
            "Owner",
            format_iso_time(at),
            "label",
            issue,
            proposal.revision,
            proposal.content.digest,
        )

    def apply_transition(self, transition, at):
        self.proposal = transition.proposal
        self.events.append(Event(self.proposal.id, at, transition.event, transition.data))
        return self

    def append_event(self, at, event_type, **data):
        self.events.append(Event(self.proposal.id, at, event_type, data))
        return self


def store_histories(ledger, histories):
    with ledger.write() as tx:
        tx.proposals.add([history.proposal for history in histories])
        tx.events.add(sorted((event for history in histories for event in history.events), key=lambda event: event.at))
    return histories


def populate_ledger(ledger, verdict_count, *, seed=0, now=NOW, days=180):
    """Store `verdict_count` decided proposals, at about 8.5 events each, and some undecided ones."""
    rng, histories = random.Random(seed), []

    def start_history(at, category, earlier=None):
        tool = rng.choice(TOOLS)
        what = earlier.content.what if earlier else TITLE_TEMPLATES[category].format(f"{tool}_{len(histories)}")
        labels = {"category": category, "scope": tool, "source": rng.choice(("builder", "reviewer"))}
        histories.append(History(len(histories) + 1, at, what, earlier, thread=f"run-{rng.randrange(999)}", **labels))
        return histories[-1]

    for progress in sorted(rng.random() for _ in range(verdict_count)):
        category, decided_at = rng.choice(list(APPROVAL_PROBABILITIES)), now - HOUR - (1 - progress) * days * DAY
        filed_at = decided_at - min(rng.lognormvariate(10, 1.2), 20 * DAY)
        history = (
            start_history(filed_at - 2 * DAY, category)
            .add_sighting(filed_at - DAY)
            .add_sighting(filed_at)
            .file_issue(filed_at)
        )
        if rng.random() < 0.06:
            history.record_refusal(filed_at + 1, rng.choice(("stranger", "edited_comment")))
        if rng.random() < 0.15:
            history.record_revision((filed_at + decided_at) / 2)
        initial_probability, final_probability = APPROVAL_PROBABILITIES[category]
        if rng.random() >= initial_probability + (final_probability - initial_probability) * progress:
            history.record_rejection(decided_at, rng.choice(REASONS))
            for _ in range(min(int(rng.paretovariate(1.2)) - 1, 60)):
                history.add_sighting(rng.uniform(decided_at, now))
        elif rng.random() < 0.03:
            history.record_approval(decided_at).mark_blocked(decided_at + 60)
        else:
            history.record_approval(decided_at).record_application(decided_at + 60)
            if (sample := rng.random()) > 0.7:
                history.record_outcome(decided_at + 90, "helped" if sample < 0.98 else rng.choice(("hurt", "reverted")))
            elif sample < 0.05:
                start_history(rng.uniform(decided_at + 60, now), category, history.proposal)
    for number in range((verdict_count + 1) // 2):
        at = now - rng.uniform(HOUR, (10 if number < 6 else days) * DAY)
        history = start_history(at, rng.choice(list(APPROVAL_PROBABILITIES)))
        if number < 6:
            history.file_issue(at)
        elif number % 10 == 0:
            history.proposal = replace(history.proposal, review_status=Status.HELD)
    store_histories(ledger, histories)
    issue_rows = [
        history.build_receipt("approve", now).issue
        | {"proposal_id": history.proposal.id, "role": "card", "failures": 0, "sync_state": {}}
        for history in histories
        if history.proposal.filed_at
    ]
    if issue_rows:
        with ledger.write() as tx:
            tx.db.execute(issues.insert(), issue_rows)
    return histories
