"""The interactive prompts of `setup` for Gitea and GitHub Issues."""

import click

from feedback.settings import ForgeSettings
from feedback.tracker.forge.adapter import DIALECTS

_REPOSITORY_INSTRUCTIONS = """
Approvals need a private repository of their own, to which only the owners and signoff can write:
any user with write access can edit an issue or an owner's comment. Create one, such as you/approvals."""


def prompt_connection_settings(forge: ForgeSettings) -> dict[str, object]:
    """Prompt for the missing URL, repository and credential. Return the values by dotted setting name."""
    answers: dict[str, object] = {}
    section = forge.name.lower()
    if not forge.url:
        answers[f"{section}.url"] = click.prompt(f"{forge.name}'s address, such as https://git.example.com").strip()
    if not forge.repository:
        click.echo(_REPOSITORY_INSTRUCTIONS)
        answers[f"{section}.repository"] = click.prompt("Repository").strip()
    if not forge.get_secrets():
        click.echo(DIALECTS[forge.name].token_instructions)
        answers |= DIALECTS[forge.name].prompt_credential(forge)
    return answers
