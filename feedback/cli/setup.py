"""The `setup` command."""

import sys
from dataclasses import asdict

import click

from feedback.cli.options import get_config_path, json_option, load_cli_settings
from feedback.cli.output import print_json, print_lines
from proposals.masking import escape_hidden_characters


@click.command()
@json_option
def setup(as_json: bool) -> None:
    """Set up the ledger, labels, owners and embedding model.

    On a terminal it prompts for missing settings, and saves them once the tracker
    accepts them. It is idempotent. Run it again after changing
    the owners, the team or the credential's user.

    \b
    Examples:
      signoff setup
      signoff setup --config /etc/signoff/config.toml
    """
    from feedback.admin.setup import pin_configured_workspace, prompt_and_save_settings
    from feedback.tracker import get_tracker_traits
    from feedback.tracker.workspace_checks import save_workspace
    from proposals.ledger import Ledger
    from proposals.matching.model_files import ModelError, diagnose_runtime
    from proposals.settings.matching import install_model, should_use_embeddings

    if sys.stdin.isatty() and not as_json:
        prompt_and_save_settings(get_config_path())
    loaded_settings = load_cli_settings()
    traits = get_tracker_traits(loaded_settings)
    workspace, inactive = pin_configured_workspace(loaded_settings)
    for owner in inactive:
        click.echo(
            f"Warning: {escape_hidden_characters(owner.listed_as)} is deactivated or gone, so the other owners decide.",
            err=True,
        )
    # Create the ledger only after the tracker has accepted the settings, so that invalid settings leave no files.
    with Ledger.create(loaded_settings.database) as ledger:
        save_workspace(ledger, workspace)
        try:
            if sys.stderr.isatty() and should_use_embeddings(loaded_settings):
                click.echo("Preparing the embedding model…", err=True)
            model = install_model(loaded_settings, ledger)
        except ModelError as error:
            model = None
            click.echo(
                f"Warning: {escape_hidden_characters(str(error))} `signoff doctor` says how to get the model.", err=True
            )
    if loaded_settings.matching.lookalikes and loaded_settings.matching.embeddings and (missing := diagnose_runtime()):
        click.echo(f"Embeddings are off: {missing.cause}. {missing.remedy} to turn them on.", err=True)
    if as_json:
        pinned = {name.replace("container_", "team_"): value for name, value in asdict(workspace).items()}
        print_json([{"ledger": ledger.name, "model": str(model) if model else None} | pinned])
        return
    print_lines(
        [
            f"Ledger: {ledger.name}",
            f"{traits.container.capitalize() + ':':7} {workspace.container_listed_as}",
            *(f"Owner:  {owner.name} ({owner.listed_as})" for owner in workspace.owners),
            f"Labels: {', '.join(label.name for label in workspace.labels)}",
            *([f"Model:  {model}"] if model else []),
            "Ready. Start the daemon with `signoff run`.",
        ]
    )
