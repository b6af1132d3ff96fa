"""The lease that marks a call as having a live caller, so that an identical call does not join it."""

import logging
import threading

from proposals.callers import CALLER_LEASE_SECONDS, create_caller_id
from proposals.client.client import Client
from proposals.errors import SignoffError

RENEWAL_SECONDS = CALLER_LEASE_SECONDS / 3

log = logging.getLogger("signoff.agent")


class CallerLease:
    """One invocation's lease. A thread renews it, because a claim or an event loop can block past its expiry."""

    def __init__(self, client: Client) -> None:
        self.caller_id = create_caller_id()
        self.proposal_id: str | None = None
        self._client = client
        self._released = threading.Event()
        self._lock = threading.Lock()  # prevents a renewal from arriving after the release

    def acquire(self, proposal_id: str) -> None:
        """Take the lease and keep it until `release`."""
        self.start_renewal(proposal_id)
        self._send_duration()

    def start_renewal(self, proposal_id: str) -> None:
        """Keep a lease that was taken by a submission with `caller_id`."""
        self.proposal_id = proposal_id
        threading.Thread(target=self._renew_until_released, daemon=True).start()

    def release(self) -> None:
        """Release the lease, so that a later identical call can join the request."""
        self._released.set()
        self._send_duration()

    def _renew_until_released(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            self._send_duration()

    def _send_duration(self) -> None:
        if self.proposal_id is None:
            return
        with self._lock:
            lease_seconds = 0 if self._released.is_set() else CALLER_LEASE_SECONDS
            try:
                self._client.attend(self.proposal_id, self.caller_id, lease_seconds)
            except SignoffError as error:  # the wait itself reports an outage
                log.debug("could not set the caller lease on %s to %s s: %s", self.proposal_id, lease_seconds, error)
