"""Find the settings file, validate the layers, and report the source location of each invalid setting."""

import os
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from proposals.errors import InputError
from proposals.settings.layers import (
    SYSTEM_CONFIG_PATH,
    Layer,
    SettingKey,
    contains_key,
    list_setting_keys,
    read_credentials_layer,
    read_environment_layer,
    read_file_layer,
)
from proposals.settings.model import Settings

SYSTEM_CONFIG = Path(SYSTEM_CONFIG_PATH)
# Ignored sections have no model, so their secrets are recognised by name.
_SECRET_NAME = re.compile(r"(?:\w*_)?(?:api_key|private_key|secret|password|tokens?|urls)(?:__.+)?")


def find_config(path: Path | None = None, *, only_readable: bool = False) -> Path | None:
    """Return `path`, SIGNOFF_CONFIG or the first default settings file that exists, or else None.

    Raise InputError if an explicit path does not exist. `only_readable` skips default files that this user cannot read.
    """
    if explicit_path := path or os.environ.get("SIGNOFF_CONFIG"):
        try:
            Path(explicit_path).stat()
        except FileNotFoundError, NotADirectoryError:
            source = "--config" if path else "SIGNOFF_CONFIG"
            raise InputError(f"{explicit_path}: no such settings file (named by {source})") from None
        except OSError as error:
            raise InputError(f"{explicit_path}: cannot be read: {error.strerror}") from None
        return Path(explicit_path)
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    default_paths = (Path("signoff.toml").absolute(), config_home / "signoff/config.toml", SYSTEM_CONFIG)
    # A directory that this user cannot access holds another user's settings, so it is skipped.
    return next(
        (candidate for candidate in default_paths if os.access(candidate, os.R_OK if only_readable else os.F_OK)), None
    )


def load_settings(path: Path | None = None, *, only_readable: bool = False) -> Settings:
    """Load the agent-side settings. From owner-side sections, keep only the secrets, for masking."""
    return load_settings_model(Settings, path, only_readable=only_readable)


def load_settings_model[Model: Settings](
    model: type[Model], path: Path | None, *, only_readable: bool = False, overrides: dict[str, Any] | None = None
) -> Model:
    """Merge all layers and validate them as `model`.

    Raise InputError for unknown or invalid settings. `only_readable` is for an agent that has no permission to read the
    daemon's settings file. `overrides` are unsaved values that take precedence over every other layer.
    """
    config_path = find_config(path, only_readable=only_readable)
    file_layers = [read_file_layer(model, config_path)] if config_path else []
    override_layers = [Layer(model, overrides, lambda _: "input")] if overrides else []
    # Highest precedence first.
    layers = (*override_layers, read_environment_layer(model), read_credentials_layer(model), *file_layers)
    valid_keys = list_setting_keys(model)
    if messages := list(_describe_misplaced_keys(valid_keys, layers)):
        raise InputError("\n".join(messages))
    try:
        settings = model(_build_sources=(layers, {}))
    except ValidationError as error:
        messages = [_describe_validation_error(valid_keys, layers, details) for details in error.errors()]
        raise InputError("\n".join(dict.fromkeys(messages))) from None
    settings._ignored_secrets = tuple(_find_secrets([layer.ignored_values for layer in layers]))
    return settings


def _describe_misplaced_keys(valid_keys: list[SettingKey], layers: Sequence[Layer]) -> Iterator[str]:
    """Yield an error for each top-level setting inside an ignored section.

    Ignoring a misplaced `database` would open a second ledger.
    """
    for layer in layers:
        for section, values in layer.ignored_values.items():
            keys = [(section, name) for name in values if (name,) in valid_keys] if isinstance(values, dict) else []
            yield from (f"{layer.locate(key)}: {_describe_unknown_key(valid_keys, key)}" for key in keys)


def _find_secrets(value: object, is_secret: bool = False) -> Iterator[str]:
    """Yield the whitespace-separated strings nested under any key that matches `_SECRET_NAME`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _find_secrets(item, is_secret or bool(_SECRET_NAME.fullmatch(name.lower())))
    elif isinstance(value, list):
        for item in value:
            yield from _find_secrets(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield from value.split()


def _describe_unknown_key(valid_keys: list[SettingKey], key: SettingKey) -> str:
    """Return the error message for an unknown `key`, with the closest valid key."""
    # Match on the last component, to find keys in the wrong section too. On a tie, prefer the same section.
    key_by_name = {
        valid_key[-1]: valid_key for valid_key in sorted(valid_keys, key=lambda valid_key: valid_key[:-1] == key[:-1])
    }
    suggestions = get_close_matches(key[-1].lower(), key_by_name, n=1)
    if suggestions:
        hint = f"did you mean {'.'.join(key_by_name[suggestions[0]])}?"
    else:
        hint = "valid keys: " + ", ".join(valid_key[-1] for valid_key in valid_keys if valid_key[:-1] == key[:-1])
    return f"unknown setting {'.'.join(key)}; {hint}"


def _describe_validation_error(valid_keys: list[SettingKey], layers: Sequence[Layer], details: ErrorDetails) -> str:
    """Return the message for an unknown key or invalid value, prefixed with the first of `layers` that sets it."""
    key = tuple(map(str, details["loc"]))
    if details["type"] == "extra_forbidden" and key[:-1] in ((), *valid_keys):
        message = _describe_unknown_key(valid_keys, key)
    else:
        while key and key not in valid_keys:
            key = key[:-1]
        message = f"{'.'.join(key)}: {details['msg'].removeprefix('Value error, ')}"
    locations = (layer.locate(key) for layer in layers if key and contains_key(layer.values, key))
    return f"{next(locations, 'settings')}: {message}"
