"""Traits and setup prompts for Linear, which import quickly. Everything that needs a connection is in `adapter`."""

import click

from feedback.settings import LinearSettings
from feedback.tracker.protocol import TrackerTraits

UNLOGGED_SECONDS = 180
_OAUTH_INSTRUCTIONS = """
signoff needs its own identity in Linear, so that its writes never look like yours.
  1. In Linear, open Settings > API > OAuth applications, and create one named "signoff".
  2. Give it any callback URL, such as http://localhost. It is never used.
  3. Turn on "Client credentials", and save.
  4. Copy its client id and client secret.
To use another member's API key instead, leave the client id empty."""


def build_traits(settings: LinearSettings) -> TrackerTraits:
    return TrackerTraits(
        name="Linear",
        interval_seconds=settings.interval_seconds,
        quiet_seconds=settings.quiet_seconds,
        unlogged_seconds=UNLOGGED_SECONDS,
        section="linear",
        container="team",
        container_listed_as=settings.team,
    )


def prompt_connection_settings(linear: LinearSettings) -> dict[str, object]:
    """Prompt for the missing team and credential. Return the values by dotted setting name."""
    answers: dict[str, object] = {}
    if not linear.team:
        answers["linear.team"] = click.prompt("In which team are issues filed? Its key, such as ENG").strip()
    if not linear.api_key and not (linear.client_id and linear.client_secret):
        click.echo(_OAUTH_INSTRUCTIONS)
        if client_id := linear.client_id or click.prompt("Client id", default="", show_default=False).strip():
            answers["linear.client_id"] = client_id
            if not linear.client_secret:
                answers["linear.client_secret"] = click.prompt("Client secret", hide_input=True).strip()
        else:
            answers["linear.api_key"] = click.prompt("API key", hide_input=True).strip()
    return answers
