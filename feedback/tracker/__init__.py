"""Selects the tracker adapter from the settings. No other package depends on which tracker is configured."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from feedback.settings import ForgeSettings, Settings
from feedback.tracker import forge, linear

if TYPE_CHECKING:
    from feedback.tracker.checks import ManagedTracker
    from feedback.tracker.protocol import TrackerTraits
    from proposals.ledger import Ledger


def open_tracker(
    settings: Settings, ledger: Ledger | None = None, *, sleep: Callable[[float], None] = time.sleep
) -> ManagedTracker:
    """Create the configured tracker's adapter. Use it as a context manager to close its connections.

    Without a `ledger`, it supports only `ManagedTracker`'s own methods and polls with `FAR_FUTURE` cursors.
    """
    # The adapters are imported lazily: they are slow to import, and `signoff status` does not need them.
    if isinstance(tracker_settings := settings.tracker, ForgeSettings):
        from feedback.tracker.forge.adapter import ForgeTracker
        from feedback.tracker.ledger_id_store import LedgerIdStore

        return ForgeTracker(tracker_settings, LedgerIdStore(ledger) if ledger else None, sleep)
    from feedback.tracker.linear.adapter import LinearTracker

    return LinearTracker(settings.linear, settings.verdicts.approve_state, sleep=sleep)


def get_tracker_traits(settings: Settings) -> TrackerTraits:
    """Return the configured tracker's `Tracker.traits` without importing its adapter."""
    tracker_settings = settings.tracker
    return (
        forge.build_traits(tracker_settings)
        if isinstance(tracker_settings, ForgeSettings)
        else linear.build_traits(tracker_settings)
    )


def prompt_connection_settings(settings: Settings) -> dict[str, object]:
    """Prompt for the missing owners, container and credential. Return the values by dotted setting name."""
    tracker_settings = settings.tracker
    if tracker_settings == type(settings.linear)():
        choices = click.Choice(["linear", "gitea", "github"], case_sensitive=False)
        tracker_settings = getattr(
            settings, click.prompt("Where will the owner answer?", type=choices, default="linear")
        )
    answers: dict[str, object] = {}
    account = f"login in {tracker_settings.name}" if isinstance(tracker_settings, ForgeSettings) else "email in Linear"
    if not settings.owners:
        owners = click.prompt(f"Who decides? Their {account} (commas between several)")
        answers["owners"] = owners.replace(",", " ").split()
    if isinstance(tracker_settings, ForgeSettings):
        from feedback.tracker.forge import prompts

        return answers | prompts.prompt_connection_settings(tracker_settings)
    return answers | linear.prompt_connection_settings(settings.linear)
