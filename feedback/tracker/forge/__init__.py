"""Traits of Gitea and GitHub Issues, which import quickly. Everything that needs a connection is in `adapter`."""

from feedback.settings import ForgeSettings
from feedback.tracker.protocol import TrackerTraits


def build_traits(settings: ForgeSettings) -> TrackerTraits:
    return TrackerTraits(
        name=settings.name,
        interval_seconds=settings.interval_seconds,
        quiet_seconds=0,
        unlogged_seconds=0,
        section=settings.name.lower(),
        container="repository",
        container_listed_as=settings.repository,
        shows_reactions=False,  # reading reactions would take one request per comment
        has_workflow_states=False,
        missing_read_retries=settings.missing_read_retries,
    )
