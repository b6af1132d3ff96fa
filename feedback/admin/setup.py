"""Validation of the settings against the tracker, and the interactive prompts of `signoff setup`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import tomlkit

from feedback.daemon import notify
from feedback.settings import Settings, find_config
from feedback.tracker import open_tracker, prompt_connection_settings
from feedback.tracker.protocol import CredentialError, TrackerError, UnavailableError
from feedback.tracker.workspace import Owner, Workspace
from feedback.tracker.workspace_checks import find_inactive_owners, load_workspace
from proposals.errors import InputError
from proposals.ledger import Ledger
from proposals.masking import mask_text, register_secrets, sanitize_line
from proposals.settings.layers import list_setting_keys
from proposals.settings.loading import load_settings_model

type Answers = dict[str, object]  # by dotted setting name

_CREDENTIAL_KEYS = {"api_key", "app_id", "client_id", "client_secret", "private_key", "token"}
_SHARED_ACCESS_PROMPT = (
    "Does any agent have an owner's access to the tracker (an API key, or a connector signed in as them)?"
)
_CODES_EXPLANATION = """
There, that agent looks exactly like the owner. So each approval will need a code, sent elsewhere.
Name a place that no agent can read, such as ntfys://ntfy.sh/a-long-secret-topic or mailtos://user:pass@host."""


def pin_configured_workspace(settings: Settings) -> tuple[Workspace, Sequence[Owner]]:
    """Validate `settings` against the tracker, and return the unsaved workspace and its inactive owners."""
    settings.require_tracker()
    notify.validate_urls(settings.notify)
    previous_workspace = None
    if Ledger(settings.database).backend.exists():
        with Ledger.create(settings.database) as ledger:
            previous_workspace = load_workspace(ledger)
    with open_tracker(settings) as tracker:
        workspace = tracker.pin_workspace(settings.owners, tracker.traits.container_listed_as, previous_workspace)
        return workspace, find_inactive_owners(tracker, workspace)


def prompt_and_save_settings(explicit_path: Path | None) -> None:
    """Prompt for missing settings until the tracker accepts them, and then add them to the settings file."""
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    path = explicit_path or find_config() or config_home / "signoff" / "config.toml"
    if needs_placeholder := explicit_path is not None and not explicit_path.exists():
        _write_private_file(path, "")  # an explicit path must exist to be loaded
    try:
        answers = _prompt_until_accepted(explicit_path)
        answers |= _prompt_for_codes(explicit_path, answers)
    except BaseException:
        if needs_placeholder:
            path.unlink(missing_ok=True)
        raise
    if answers:
        document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
        _write_private_file(path, tomlkit.dumps(_merge_answers(document, answers)))
        click.echo(f"Saved to {path}, which only you can read.")


def _prompt_until_accepted(path: Path | None) -> Answers:
    """Return connection settings that the tracker accepted. Raise an error that no other answer can fix."""
    answers: Answers = {}
    previous_message = None
    while answers := answers | prompt_connection_settings(_load_with_answers(path, answers)):
        try:
            pin_configured_workspace(_load_with_answers(path, answers))
        except (InputError, TrackerError) as error:
            if not (invalid_names := _find_invalid_answers(error, answers)):
                click.echo("Nothing was saved.", err=True)
                raise
            _print_error(error)
            # If an error repeats, its cause may be another answer, such as a token without access to the repository.
            is_repeated, previous_message = str(error) == previous_message, str(error)
            if is_repeated and not isinstance(error, CredentialError | UnavailableError):
                invalid_names = set(answers)
            answers = {name: value for name, value in answers.items() if name not in invalid_names}
        else:
            break
    return answers


def _find_invalid_answers(error: Exception, answers: Answers) -> set[str]:
    """Return the names of the `answers` that may have caused `error`: all, unless it identifies some settings."""
    mentioned_names = set(re.findall(r"\bowners(?=:| is not set)|\b\w+\.\w+", str(error)))
    keys = {key[-1] for key in list_setting_keys(Settings) if ".".join(key) in mentioned_names}
    if isinstance(error, UnavailableError):
        keys.add("url")
    if isinstance(error, CredentialError) or keys & _CREDENTIAL_KEYS:
        keys |= _CREDENTIAL_KEYS
    return {name for name in answers if not keys or name.rpartition(".")[2] in keys}


def _prompt_for_codes(path: Path | None, answers: Answers) -> Answers:
    """On the first setup, ask whether approvals need one-time codes, and for a valid URL to which to send them."""
    settings = _load_with_answers(path, answers)
    if Ledger(settings.database).backend.exists() or settings.notify.codes:
        return {}
    if not click.confirm(_SHARED_ACCESS_PROMPT, default=False):
        return {}
    if settings.notify.urls:
        return {"notify.codes": True}
    click.echo(_CODES_EXPLANATION)
    while True:
        url = click.prompt("Apprise address", hide_input=True).strip()
        code_answers: Answers = {"notify.codes": True, "notify.urls": [url]}
        try:
            notify.validate_urls(_load_with_answers(path, code_answers).notify)
        except InputError as error:
            _print_error(error)
        else:
            return code_answers


def _print_error(error: Exception) -> None:
    for line in mask_text(str(error)).splitlines():
        click.echo(sanitize_line(line, 1000), err=True)
    click.echo("Try again, or press Ctrl-C to stop without saving.", err=True)


def _load_with_answers(path: Path | None, answers: Answers) -> Settings:
    settings = load_settings_model(Settings, path, overrides=_merge_answers({}, answers))
    register_secrets(settings.get_secrets())
    return settings


def _merge_answers(document: dict[str, Any], answers: Mapping[str, object]) -> dict[str, Any]:
    """Set each of `answers` in its section of `document`, and return `document`."""
    for name, value in answers.items():
        section, _, key = name.rpartition(".")
        if section and section not in document:
            document[section] = {}
        (document[section] if section else document)[key] = value
    return document


def _write_private_file(path: Path, text: str) -> None:
    """Write `text` to `path` with mode 0600, creating parent directories."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.chmod(0o600)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
