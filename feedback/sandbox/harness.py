"""Test harnesses that run a real ledger and daemon against the sandbox, stepped manually or by a thread."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from feedback.daemon.cycle import Daemon
from feedback.sandbox import Sandbox
from feedback.server import ServerHandle, run_server
from feedback.settings import Settings
from feedback.tracker import open_tracker
from feedback.tracker.workspace_checks import save_workspace
from proposals.errors import SignoffError
from proposals.ledger import Ledger
from proposals.logs import log_event
from proposals.operations import Operations


class Harness:
    """A ledger, the agent operations and a daemon, connected to a sandbox. The caller runs each daemon cycle."""

    def __init__(self, linear: Sandbox, /, directory: Path, database: str | None = None, **sections: Any) -> None:
        self.linear = linear
        connection = {"team": linear.team_key, "url": linear.url, "api_key": linear.api_key, "quiet_seconds": 0}
        owners = [linear.owner.email, linear.second_owner.email]
        self.connect_tracker(directory, database, {"owners": owners, "linear": connection}, sections)

    def connect_tracker(
        self, directory: Path, database: str | None, tracker_settings: dict[str, Any], sections: dict[str, Any]
    ) -> None:
        """Create the ledger, pin the tracker's workspace in it, and build the daemon.

        `tracker_settings` holds `owners` and one tracker's section. `sections` overrides other settings. If `database`
        is None, the ledger is a SQLite file in `directory`.
        """
        self.directory, self.clock_offset_seconds = directory, 0.0
        self.config: dict[str, Any] = {
            **tracker_settings,
            "database": database or f"sqlite:///{directory}/ledger.db",
            "promotion": {"max_open": 1000, "max_per_day": 1000},
            "verdicts": {"hold_seconds": 0},
            "matching": {"lookalikes": False},
        }
        self.ledger = Ledger.create(self.config["database"])
        self.tracker = open_tracker(Settings(**self.config), sleep=lambda _: None)
        save_workspace(
            self.ledger,
            self.tracker.pin_workspace(self.config["owners"], self.tracker.traits.container_listed_as, None),
        )
        self.configure(**sections)

    def configure(self, **sections: Any) -> None:
        """Merge `sections` into the settings, and rebuild the tracker, the operations and the daemon."""
        for name, values in sections.items():
            self.config[name] = self.config.get(name, {}) | values if isinstance(values, dict) else values
        self.settings = Settings(**self.config)  # the constructor reads no file or environment variable
        self.tracker.close()
        self.tracker = open_tracker(self.settings, self.ledger, sleep=lambda _: None)
        self.operations = Operations(self.ledger, self.settings, self.now)
        self.daemon = Daemon(self.ledger, self.tracker, self.settings, self.now, self.operations.matcher)

    def close(self) -> None:
        self.tracker.close()
        self.ledger.close()

    def now(self) -> float:
        """Return the ledger's time in epoch seconds: the system time plus the simulated offset."""
        return time.time() + self.clock_offset_seconds

    def advance_clock(self, seconds: float) -> None:
        """Advance the ledger's clock and the sandbox's clock by `seconds`, without sleeping."""
        self.clock_offset_seconds += seconds
        self.linear.advance(seconds)

    def poll(self, times: int = 1) -> None:
        """Run `times` daemon cycles."""
        for _ in range(times):
            self.daemon.run_cycle()


@contextmanager
def open_temporary_harness(**sections: Any) -> Iterator[Harness]:
    """Yield a harness with its own sandbox and temporary directory. `sections` overrides settings."""
    # Not pytest's `tmp_path`, which can exceed the length limit of a Unix socket path.
    with (
        TemporaryDirectory(prefix="signoff-") as directory,
        Sandbox() as linear,
        closing(Harness(linear, Path(directory), **sections)) as harness,
    ):
        yield harness


class LiveHarness:
    """A harness with a running agent API server at `url`, whose daemon cycles are serialised by a lock."""

    def __init__(self, harness: Harness, server: ServerHandle) -> None:
        self.harness, self.url = harness, server.urls[0]
        self.cycle_lock = threading.Lock()  # hold this lock to block daemon cycles
        self._server = server

    def poll(self) -> None:
        """Run one daemon cycle, then wake the server's waiting requests."""
        with self.cycle_lock:
            self.harness.poll()
        self._server.wake()


@contextmanager
def open_live_harness(settings: Mapping[str, Any]) -> Iterator[LiveHarness]:
    """Yield a harness that serves agents on a Unix socket and runs daemon cycles in a background thread.

    `promotion.min_sightings` is 1 unless `settings` overrides it.
    """
    changed, stop = threading.Event(), threading.Event()
    with open_temporary_harness(promotion={"min_sightings": 1}) as harness:
        harness.configure(server={"socket": f"{harness.directory}/s"})
        harness.configure(**settings)
        harness.daemon.serve_claims()
        harness.poll()
        with run_server(harness.operations, harness.settings, on_change=changed.set) as server:
            live = LiveHarness(harness, server)
            daemon_thread = threading.Thread(
                target=_poll_until_stopped, args=(live, changed, stop), name="signoff-daemon", daemon=True
            )
            daemon_thread.start()
            try:
                yield live
            finally:
                stop.set()
                changed.set()
                daemon_thread.join()


def _poll_until_stopped(live: LiveHarness, changed: threading.Event, stop: threading.Event) -> None:
    """Run a daemon cycle after each polling interval, or as soon as `changed` is set, until `stop` is set."""
    while not stop.is_set():
        changed.wait(live.harness.settings.linear.interval_seconds)
        changed.clear()
        try:
            if not stop.is_set():
                live.poll()
        except SignoffError as error:
            log_event("cycle_failed", logging.WARNING, error=str(error))
