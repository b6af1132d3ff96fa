"""The complete settings model: the agent-side settings extended with the owner-side sections."""

import json
import re
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, StringConstraints, field_validator
from pydantic_settings import NoDecode

from proposals.errors import InputError
from proposals.model.policy import SettingsSection
from proposals.settings import (
    PREFIX,
    Settings as AgentSettings,
    find_config,
    get_default_database_url,
    get_state_directory,
)
from proposals.settings.handlers import Credential, Url
from proposals.settings.loading import load_settings_model
from proposals.wire import is_loopback

__all__ = [
    "PREFIX",
    "ForgeSettings",
    "GitHubSettings",
    "GiteaSettings",
    "LinearSettings",
    "NotifySettings",
    "ServerSettings",
    "Settings",
    "TimeZoneName",
    "find_config",
    "get_default_database_url",
    "get_state_directory",
    "load_settings",
    "split_address",
]

NonBlankString = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def split_address(listen: str) -> tuple[str, int]:
    """Parse `host:port` or `[IPv6]:port` into (host, port). Raise ValueError if it is malformed."""
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", listen, re.ASCII)
    if not match or int(match[3]) > 65_535:
        raise ValueError("must be a host and a port, like 127.0.0.1:8750 or [::]:8750")
    return match[1] or match[2], int(match[3])


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError("must be an IANA time zone in this system's database, such as Europe/Berlin or UTC") from None
    return name


TimeZoneName = Annotated[str, Field(max_length=100), AfterValidator(_validate_time_zone)]


def _build_list_parser(separator: str | None) -> BeforeValidator:
    """Return a validator that parses a string as a JSON list, or else splits it at `separator` (None: whitespace)."""

    def parse_list(value: object) -> object:
        if not isinstance(value, str):
            return value
        return json.loads(value) if value.lstrip().startswith("[") else list(filter(str.strip, value.split(separator)))

    return BeforeValidator(parse_list)


def _parse_owners(owners: object) -> object:
    """Parse a string as one owner, a comma-separated list or a JSON list. No owner contains a quote or a space."""
    return re.findall(r"""[^\s,\[\]"]+""", owners) if isinstance(owners, str) else owners


class LinearSettings(SettingsSection):
    team: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    url: Url = "https://api.linear.app"
    client_id: str | None = None
    client_secret: Credential = None
    api_key: Credential = None
    interval_seconds: float = Field(default=10, gt=0, le=86_400)
    quiet_seconds: float = Field(default=190, ge=0, le=86_400)
    project: Annotated[str, StringConstraints(strip_whitespace=True)] | None = None
    labels: Annotated[list[NonBlankString], NoDecode, _build_list_parser(",")] = Field(default=[])

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        return url.rstrip("/").removesuffix("/graphql")

    def get_secrets(self) -> list[str]:
        return [secret.get_secret_value() for secret in (self.client_secret, self.api_key) if secret]

    def list_problems(self) -> list[str]:
        """Return an error message for each missing or conflicting setting."""
        problems = []
        if not self.team:
            problems.append('linear.team is not set: write team = "ENG" under [linear] or set SIGNOFF_LINEAR__TEAM')
        if self.api_key and self.client_secret:
            problems.append("linear.api_key and linear.client_secret are both set: keep one of them")
        elif not self.api_key and not (self.client_id and self.client_secret):
            problems.append(
                "the Linear credential is incomplete: set both linear.client_id and linear.client_secret "
                "(SIGNOFF_LINEAR__CLIENT_ID, SIGNOFF_LINEAR__CLIENT_SECRET), "
                "or linear.api_key (SIGNOFF_LINEAR__API_KEY)"
            )
        return problems


class ForgeSettings(SettingsSection):
    name: ClassVar[str]
    lag_seconds: ClassVar[float]  # how long a create with no response is searched for before it is retried
    missing_read_retries: ClassVar[int] = 1
    write_interval_seconds: ClassVar[float] = 0
    writes_per_hour: ClassVar[int | None] = None

    url: Url | None = None
    repository: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    token: Credential = None
    interval_seconds: float = Field(default=10, gt=0, le=86_400)

    @field_validator("repository")
    @classmethod
    def _validate_repository(cls, repository: str) -> str:
        if repository and not re.fullmatch(r"\w[\w.-]*/(?!\.+$)[\w.-]+", repository, re.ASCII):
            raise ValueError('must be an owner and a name, like "you/approvals"')
        return repository.removesuffix(".git")

    @property
    def api_url(self) -> str:
        return f"{self.url}".rstrip("/").removesuffix("/api/v1") + "/api/v1"

    def get_secrets(self) -> list[str]:
        return [self.token.get_secret_value()] if self.token else []

    def list_problems(self) -> list[str]:
        """Return an error message for each missing setting."""
        section = self.name.lower()
        missing = {"url": not self.url, "repository": not self.repository, "token": not self.get_secrets()}
        return [
            f"{section}.{key} is not set: write it under [{section}] or set {PREFIX}{section.upper()}__{key.upper()}"
            for key, is_missing in missing.items()
            if is_missing
        ]


class GiteaSettings(ForgeSettings):
    name, lag_seconds = "Gitea", 30


class GitHubSettings(ForgeSettings):
    name, lag_seconds, missing_read_retries = "GitHub", 300, 3
    write_interval_seconds, writes_per_hour = 1, 500  # the interval also satisfies the limit of 80 a minute

    url: Url | None = "https://api.github.com"
    app_id: Annotated[str | None, BeforeValidator(lambda id_: str(id_) if isinstance(id_, int) else id_)] = None
    private_key: SecretStr | None = None

    @property
    def api_url(self) -> str:
        """The REST API base URL. `url` may also be the web URL of github.com or of an Enterprise server."""
        parts = urlsplit(url := f"{self.url}".rstrip("/"))
        if parts.hostname == "github.com" or (parts.hostname or "").endswith(".ghe.com"):
            return f"https://api.{parts.netloc.removeprefix('api.')}"
        is_api_url = parts.path or parts.netloc.startswith("api.") or is_loopback(parts.hostname or "")
        return url if is_api_url else f"{url}/api/v3"

    def get_secrets(self) -> list[str]:
        return [*super().get_secrets(), *([self.private_key.get_secret_value()] if self.private_key else [])]

    def list_problems(self) -> list[str]:
        if self.token and self.private_key:
            return ["github.token and github.private_key are both set: keep one of them"]
        if bool(self.app_id) != bool(self.private_key) and not self.token:
            return [
                "the GitHub credential is incomplete: set both github.app_id and github.private_key, or github.token"
            ]
        return super().list_problems()


class ServerSettings(SettingsSection):
    socket: Path | None = None
    group: NonBlankString | Annotated[int, Field(ge=0, lt=2**32)] | None = None
    listen: str | None = None
    tokens: dict[Annotated[NonBlankString, Field(max_length=200)], SecretStr] = Field(default={})  # source -> token
    tls_cert: Path | None = None
    tls_key: Path | None = None
    requests_per_second: int = Field(default=2000, ge=1)

    @field_validator("listen")
    @classmethod
    def _validate_listen_address(cls, listen: str | None) -> str | None:
        if listen:
            split_address(listen)
        return listen

    @field_validator("tokens")
    @classmethod
    def _validate_tokens(cls, tokens: dict[str, SecretStr]) -> dict[str, SecretStr]:
        values = [token.get_secret_value() for token in tokens.values()]
        if not all(re.fullmatch(r"[!-~]{16,}", value) for value in values):
            raise ValueError("each token needs 16 or more ASCII characters and no spaces; try `openssl rand -hex 24`")
        if len(set(values)) < len(values):
            raise ValueError("two sources have the same token; each token must be unique")
        return tokens


class NotifySettings(SettingsSection):
    urls: Annotated[list[SecretStr], NoDecode, _build_list_parser(None)] = Field(default=[])
    codes: bool = False
    # Empty means every category, since the agent chooses the category.
    code_categories: list[NonBlankString] = Field(default=[])


class ReportSettings(SettingsSection):
    timezone: TimeZoneName = "UTC"
    weekly: bool = False


class Settings(AgentSettings):
    declares_all_sections: ClassVar[bool] = True

    owners: Annotated[list[NonBlankString], NoDecode, BeforeValidator(_parse_owners)] = Field(default=[])
    linear: LinearSettings = Field(default_factory=LinearSettings)
    gitea: GiteaSettings = Field(default_factory=GiteaSettings)
    github: GitHubSettings = Field(default_factory=GitHubSettings)
    server: ServerSettings = Field(default_factory=ServerSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    reports: ReportSettings = Field(default_factory=ReportSettings)

    @property
    def tracker(self) -> LinearSettings | ForgeSettings:
        """The settings of the configured tracker, or Linear's if none is configured."""
        return (self._list_configured_trackers() or [self.linear])[0]

    def _list_configured_trackers(self) -> list[LinearSettings | ForgeSettings]:
        forges = [forge for forge in (self.gitea, self.github) if forge != type(forge)()]
        return [*forges, *([self.linear] if self.linear.team else [])]

    def require_tracker(self) -> None:
        """Raise InputError unless the owner, tracker and notification settings suffice for `setup` and `run`."""
        problems = []
        if not self.owners:
            problems.append('owners is not set: write owners = ["you@example.com"] or set SIGNOFF_OWNERS')
        if len(self._list_configured_trackers()) > 1:
            problems.append("more than one of [linear], [gitea] and [github] is set: keep one of them")
        if self.verdicts.approve_state and isinstance(self.tracker, ForgeSettings):
            problems.append(
                "verdicts.approve_state is supported only on Linear: closing a forge issue never approves it"
            )
        problems += self.tracker.list_problems()
        if (self.notify.codes or self.notify.code_categories) and not self.notify.urls:
            problems.append("notify.codes needs notify.urls, through which one-time codes are sent to the owner")
        if problems:
            raise InputError("\n".join([*problems, "On a terminal, `signoff setup` prompts for the missing settings."]))

    def get_secrets(self) -> list[str]:
        """Return the secret values to keep out of logs, error messages and handler environments."""
        other_secrets = (secret.get_secret_value() for secret in (*self.notify.urls, *self.server.tokens.values()))
        return list(
            dict.fromkeys(
                [
                    *self.linear.get_secrets(),
                    *self.gitea.get_secrets(),
                    *self.github.get_secrets(),
                    *super().get_secrets(),
                    *other_secrets,
                ]
            )
        )


def load_settings(path: Path | None = None, *, only_readable: bool = False) -> Settings:
    """Load and validate every section. `only_readable` skips default files that this user cannot read."""
    return load_settings_model(Settings, path, only_readable=only_readable)
