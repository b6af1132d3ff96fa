"""A simulated owner for tests. Every verdict is posted to the sandbox and evaluated by the real daemon."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from feedback.sandbox.harness import LiveHarness, open_live_harness
from proposals.client.results import Reply
from proposals.errors import InputError, SignoffError
from proposals.model.proposal import Status

Request = Reply | str  # a reply, a proposal's id or an issue's identifier
_POLL_SECONDS = 0.05


class Owner:
    """Performs the owner's actions on the sandbox.

    Each action returns after the daemon has processed it. Verdict methods return the proposal's new status.
    """

    def __init__(self, live: LiveHarness) -> None:
        self.url, self.linear = live.url, live.harness.linear
        self._live, self._harness = live, live.harness

    def approve(self, request: Request) -> str:
        return self.comment(request, "approve")

    def reject(self, request: Request, reason: str = "") -> str:
        return self.comment(request, f"reject\n\n{reason}".strip())

    def deepen(self, request: Request, guidance: str = "") -> str:
        return self.comment(request, f"deepen\n\n{guidance}".strip())

    def answer(self, request: Request, text: str) -> str:
        return self.comment(request, f"answer: {text}")

    def comment(self, request: Request, text: str) -> str:
        """Post `text` on the issue of `request` as the owner, and return the proposal's new status."""
        self.linear.owner.comment(self._get_issue_id(request), text)
        return self.status(request)

    def complete_step(self, request: Request, containing: str = "") -> str:
        """Complete the first open human step whose title or description includes `containing`.

        Return the proposal's new status. Raise `InputError` if no open step matches.
        """
        parent = self.linear.issue(self._get_issue_id(request))
        for step in self.linear.issues():
            text = f"{step.title}\n{step.description}"
            if step.parent is parent and step.state.type not in ("completed", "canceled") and containing in text:
                self.linear.owner.comment(step, "done")
                return self.status(request)
        raise InputError(f"{parent.identifier} has no such open step. Steps are filed once it is approved.")

    def next_request(self, timeout: float = 10) -> str:
        """Return the id of the oldest proposal that awaits a verdict.

        The agent may be running concurrently, so wait up to `timeout` seconds for one, then raise `SignoffError`.
        """
        deadline = time.monotonic() + timeout
        while not (awaiting := self._harness.operations.list_proposals([Status.AWAITING])):
            if time.monotonic() >= deadline:
                raise SignoffError(f"No proposal was awaiting a verdict within the timeout of {timeout:g} s.")
            time.sleep(_POLL_SECONDS)
        return str(awaiting[0]["id"])

    def let_pass(self, seconds: float) -> None:
        """Advance the clocks by `seconds`, and run a daemon cycle.

        Requests, deferrals and the leases of claimed jobs expire as they would in real time.
        """
        with self._live.cycle_lock:
            self._harness.advance_clock(seconds)
        self.poll()

    def status(self, request: Request) -> str:
        """Run a daemon cycle, and return the proposal's status."""
        return str(self.show(request)["status"])

    def show(self, request: Request) -> dict[str, Any]:
        """Run a daemon cycle, and return the proposal in the format of `signoff show --json`."""
        self.poll()
        return dict(self._harness.operations.show(request.id or "" if isinstance(request, Reply) else request))

    def poll(self) -> None:
        """Run one daemon cycle. Call this after changing the sandbox directly through `linear`."""
        self._live.poll()

    def _get_issue_id(self, request: Request) -> str:
        """Return the id of the proposal's issue, or raise `InputError` if it has not been filed."""
        proposal = self.show(request)
        if proposal["issue"] is None:
            raise InputError(
                f"{proposal['id']} is not before the owner: {proposal['status']}, {proposal['waiting_for']}."
            )
        return str(proposal["issue"]["id"])


@contextmanager
def playing_owner(settings: Mapping[str, Any] | None = None) -> Iterator[Owner]:
    """Start a sandbox and a daemon, as the pytest fixture does, and yield an `Owner`. Agents connect to its `url`."""
    with open_live_harness(settings or {}) as live:
        yield Owner(live)
