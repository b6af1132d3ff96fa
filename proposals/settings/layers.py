"""The pydantic-settings sources: the TOML file, systemd credentials and environment variables.

Files are read here because the library's TOML source skips a missing file and fails on a BOM, and its secrets source
decodes every file in the directory and accepts only one name prefix.
"""

import io
import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_settings import EnvSettingsSource, PydanticBaseSettingsSource, SettingsError

from proposals.errors import InputError
from proposals.settings.model import PREFIX, Settings

# Paths of a system installation. The systemd units are generated from these.
SYSTEM_CONFIG_PATH = "/etc/signoff/config.toml"
WORKER_CONFIG_DIRECTORY = "/etc/signoff-worker"  # separate, because agents have no access to the daemon's directory
SYSTEM_STATE_DIRECTORY = "/var/lib/signoff"
# The fallback credential text for a missing file, which systemd would report without its name.
MISSING_CREDENTIAL_TEXT = "absent"
MAX_FILE_BYTES = 2**20  # per settings file or credential

SettingKey = tuple[str, ...]


@cache
def list_setting_keys(model: type[BaseModel]) -> list[SettingKey]:
    """Return the key of every section and setting of `model`, such as ("promotion", "max_open")."""
    keys: list[SettingKey] = []
    for name, field in model.model_fields.items():
        keys.append((name,))
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [(name, *key) for key in list_setting_keys(field.annotation)]
    return keys


def is_ignored_setting(model: type[Settings], name: str) -> bool:
    """Return whether `model` ignores the top-level `name` as an owner-side setting.

    A name that resembles one of the model's own is not ignored, since it may be misspelt or in the wrong section.
    """
    # `gitea` is not a misspelling of `git`.
    own_names = [key[-1] for key in list_setting_keys(model) if key[-1] != "git"]
    return not model.declares_all_sections and not get_close_matches(name.lower(), own_names, cutoff=0.75)


class Layer(PydanticBaseSettingsSource):
    """A settings source whose `locate` returns the file line, variable or credential that set a key.

    `ignored_values` holds the owner-side settings that `model` does not declare, and `values` holds the rest.
    """

    def __init__(self, model: type[Settings], values: dict[str, Any], locate: Callable[[SettingKey], str]) -> None:
        super().__init__(model)
        self.ignored_values = {name: value for name, value in values.items() if is_ignored_setting(model, name)}
        self.values = {name: value for name, value in values.items() if name not in self.ignored_values}
        self.locate = locate

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        return self.values.get(field_name), field_name, False

    def __call__(self) -> dict[str, Any]:
        return self.values


def contains_key(values: object, key: SettingKey) -> bool:
    """Return whether the nested dictionary `values` contains the path `key`."""
    return not key or (isinstance(values, dict) and key[0] in values and contains_key(values[key[0]], key[1:]))


def get_original_path(path: Path) -> Path:
    """Return the source file of `path` if it is a systemd credential copy of the settings, or else `path`."""
    is_credential_copy = path.name == "config.toml" and str(path.parent) == os.environ.get("CREDENTIALS_DIRECTORY")
    if is_credential_copy and (worker := re.fullmatch(r"signoff-worker@(.+)\.service", path.parent.name)):
        return Path(WORKER_CONFIG_DIRECTORY, f"{worker[1]}.toml")
    return Path(SYSTEM_CONFIG_PATH) if is_credential_copy and path.parent.name == "signoff.service" else path


def read_file_layer(model: type[Settings], config_path: Path) -> Layer:
    """Read a TOML settings file, resolving relative paths against the directory of its source file."""
    path, text = get_original_path(config_path), read_settings_text(config_path)
    if path != config_path and text == MISSING_CREDENTIAL_TEXT:
        raise InputError(f"{path}: no such settings file")
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    _resolve_database_path(values, path.absolute().parent)
    _resolve_path(values, ("matching", "model"), path.absolute().parent)
    _resolve_path(values, ("handlers", "git", "repository"), path.absolute().parent)
    return Layer(model, values, lambda key: f"{path}, line {_find_line_number(text, key)}")


def read_environment_layer(model: type[Settings]) -> Layer:
    """Read the non-empty SIGNOFF_* environment variables."""
    texts = {name: text for name, text in os.environ.items() if text and name.upper().startswith(PREFIX)}
    return _build_flat_layer(model, texts, str)


def read_credentials_layer(model: type[Settings]) -> Layer:
    """Read the settings that systemd passed as files in CREDENTIALS_DIRECTORY."""
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    try:
        paths = sorted(Path(directory).iterdir()) if directory else []
    except OSError as error:
        raise InputError(f"CREDENTIALS_DIRECTORY: cannot read {directory}: {error.strerror}") from None
    # A unit may load other credentials too, binary ones included.
    setting_paths = [path for path in paths if _normalize_name(path.name) in model.model_fields or "__" in path.name]
    texts = {str(path): read_settings_text(path).strip() for path in setting_paths if path.is_file()}
    for path in paths:  # a credential may hold a whole owner-side section, including secrets
        if path not in setting_paths and is_ignored_setting(model, _normalize_name(path.name)) and path.is_file():
            with suppress(InputError):
                if (text := read_settings_text(path).strip()).startswith("{"):
                    texts[str(path)] = text
    return _build_flat_layer(model, {name: text for name, text in texts.items() if text}, _describe_credential)


def _describe_credential(credential_path: str) -> str:
    """Describe a credential for an error message. Only the unit file names its source, so refer to the unit."""
    path = Path(credential_path)
    if path.parent.suffix != ".service":
        return f"credential {path}"
    return f"credential {path.name} (`systemctl cat {path.parent.name}` shows its source file)"


def _normalize_name(name: str) -> str:
    """Return a variable or credential name in lowercase, without its directory or `PREFIX`."""
    return Path(name).name.upper().removeprefix(PREFIX).lower()


def _build_flat_layer(model: type[Settings], texts: Mapping[str, str], describe_source: Callable[[str], str]) -> Layer:
    """Build a layer from `texts`, whose keys are names like LINEAR__API_KEY, with or without `PREFIX`.

    Raise InputError for a misspelt name or invalid JSON.
    """
    known_names = ["__".join(key) for key in list_setting_keys(model)]
    ignored = {
        name: text for name, text in texts.items() if _is_ignored_variable(model, _normalize_name(name), known_names)
    }
    texts = {name: text for name, text in texts.items() if name not in ignored}
    locations = {_normalize_name(name): describe_source(name) for name in texts}
    for name in locations.keys() - known_names:
        # Variables such as SIGNOFF_CONFIG are not settings, so a name without "__" is an error only if it closely
        # resembles a setting.
        suggestions = get_close_matches(name, known_names, n=1, cutoff=0.6 if "__" in name else 0.85)
        if suggestions or "__" in name:
            hint = f"; did you mean {PREFIX}{suggestions[0].upper()}?" if suggestions else ""
            raise InputError(f"{locations[name]}: unknown setting{hint}")

    def locate(key: SettingKey) -> str:
        return locations.get("__".join(key)) or locations.get(key[0]) or f"{PREFIX}{'__'.join(key).upper()}"

    variables = {_normalize_name(name): text for name, text in texts.items()}
    for name, text in variables.items():  # parse each separately, because the library's error names only the section
        try:
            _parse_variables(model, {name: text})
        except SettingsError:
            expected_type = 'list, like ["a", "b"]' if "__" in name else "object"
            raise InputError(f"{locations[name]}: must be a JSON {expected_type}") from None
    return Layer(
        model,
        _parse_variables(model, variables)
        | {_normalize_name(name): _decode_json_or_text(text) for name, text in ignored.items()},
        locate,
    )


def _is_ignored_variable(model: type[Settings], name: str, known_names: list[str]) -> bool:
    """Return whether the flat `name` is an owner-side setting that `model` ignores."""
    return (
        is_ignored_setting(model, name)
        and is_ignored_setting(model, name.partition("__")[0])
        and not get_close_matches(name, known_names, cutoff=0.85)
    )


def _decode_json_or_text(text: str) -> object:
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            return json.loads(text)
    return text


def _parse_variables(model: type[Settings], variables: Mapping[str, str]) -> dict[str, Any]:
    """Convert flat `section__key` variables to a nested dictionary, decoding JSON where the field needs it."""
    source = EnvSettingsSource(model)
    source.env_vars = {PREFIX.lower() + name: text for name, text in variables.items()}
    return source()


def read_settings_text(path: Path) -> str:
    """Return the text of a settings or credential file. Raise InputError if it exceeds MAX_FILE_BYTES."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{get_original_path(path)}: the file exceeds the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except OSError as error:
        raise InputError(f"{get_original_path(path)}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{get_original_path(path)}, line {line}: not UTF-8 text") from None


def _resolve_database_path(values: dict[str, Any], directory: Path) -> None:
    """Make a relative SQLite path absolute, so that the ledger does not depend on the working directory."""
    if match := re.fullmatch(r"(sqlite(?:\+\w+)?:///)(?!:memory:)(.+)", str(values.get("database"))):
        path = match[2]
        values["database"] = f"{match[1]}{Path.home() / path[2:] if path[:2] == '~/' else directory / path}"


def _resolve_path(values: Any, key: SettingKey, directory: Path) -> None:
    """Resolve the path at `key` in `values` against `directory`, in place, expanding a leading `~/`."""
    for name in key[:-1]:
        values = values.get(name) if isinstance(values, dict) else None
    if isinstance(values, dict) and isinstance(path := values.get(key[-1]), str) and path:
        values[key[-1]] = str(Path.home() / path[2:] if path[:2] == "~/" else directory / path)


def _find_line_number(text: str, key: SettingKey) -> int:
    """Return the first line number of the TOML statement that defines `key`.

    tomllib records no positions, so this parses increasingly long prefixes of `text`.
    """
    lines = text.split("\n")
    start = 1
    for end in range(1, len(lines) + 1):
        try:
            values = tomllib.loads("\n".join(lines[:end]))
        except tomllib.TOMLDecodeError:
            continue  # the prefix ends inside a multi-line value
        if contains_key(values, key):
            break
        start = end + 1
    return start
