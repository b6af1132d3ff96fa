"""The agent-side settings, with their defaults and limits."""

import os
import re
from pathlib import Path
from typing import ClassVar, Literal
from urllib.parse import parse_qs, unquote

from pydantic import Field, PrivateAttr, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from proposals.model.policy import GatePolicy, PromotionPolicy, RequestPolicy, SettingsSection, VerdictPolicy
from proposals.settings.handlers import HandlerSettings

PREFIX = "SIGNOFF_"


def get_state_directory() -> Path:
    """Return systemd's STATE_DIRECTORY if it is set, or else signoff's XDG state directory."""
    directory = os.environ.get("STATE_DIRECTORY", "").split(":")[0]
    if not directory:
        directory = f"{os.environ.get('XDG_STATE_HOME') or Path.home() / '.local/state'}/signoff"
    return Path(directory).absolute()


def get_default_database_url() -> str:
    """Return the URL of the SQLite ledger in the state directory."""
    return f"sqlite:///{get_state_directory() / 'ledger.db'}"


class Matching(SettingsSection):
    lookalikes: bool = True
    embeddings: bool = True
    model: Path | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        hide_input_in_errors=True,
    )

    # Whether the model declares every section. If not, the loader ignores sections that it does not declare.
    declares_all_sections: ClassVar[bool] = False
    _ignored_secrets: tuple[str, ...] = PrivateAttr(default=())

    database: str = Field(default_factory=get_default_database_url, repr=False)  # may hold a password
    log_format: Literal["text", "json"] = "text"
    promotion: PromotionPolicy = Field(default_factory=PromotionPolicy)
    verdicts: VerdictPolicy = Field(default_factory=VerdictPolicy)
    gates: GatePolicy = Field(default_factory=GatePolicy)
    requests: RequestPolicy = Field(default_factory=RequestPolicy)
    matching: Matching = Field(default_factory=Matching)
    handlers: HandlerSettings = Field(default_factory=HandlerSettings)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # Only the loader reads the environment, so the demo's Settings(...) never picks up a real credential.
        return (init_settings,)

    @field_validator("database")
    @classmethod
    def _validate_database_url(cls, url: str) -> str:
        if not re.match(r"sqlite(\+\w+)?:///(?!:memory:)[^\0]+$|postgres(ql)?(\+\w+)?://", url):
            raise ValueError("must be a URL like sqlite:///ledger.db or postgresql://host/name")
        return url

    def get_secrets(self) -> list[str]:
        """Return the secret values to keep out of logs, error messages and handler environments."""
        passwords = parse_qs(self.database.partition("?")[2]).get("password", [])
        if match := re.match(r"[\w+]+://[^:/]*:(.+)@", self.database):
            passwords += [match[1], unquote(match[1])]
        return list(dict.fromkeys([*self._ignored_secrets, *self.handlers.get_secrets(), *passwords]))
