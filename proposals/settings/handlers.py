"""The settings under [handlers]."""

import base64
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationError, ValidatorFunctionWrapHandler, field_validator

from proposals.model.policy import SettingsSection
from proposals.wire import is_loopback


def validate_url(url: str) -> str:
    """Return `url` if a secret can be sent to it and it contains none. Raise ValueError otherwise."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url) or set("@?#\\") & set(url):
        raise ValueError("must be a URL like https://host/path, without a password or query")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise ValueError("must use https: plain http is allowed only on loopback")
    return url


def _validate_credential(secret: SecretStr | None) -> SecretStr | None:
    """Return `secret` stripped, or None if it is blank. Raise ValueError unless it is ASCII without spaces."""
    value = secret.get_secret_value().strip() if secret else ""
    if not re.fullmatch(r"[!-~]*", value):
        raise ValueError("must be ASCII, without spaces or a 'Bearer' prefix")
    return SecretStr(value) if value else None


def decode_signing_key(secret: SecretStr) -> bytes:
    """Decode a base64 webhook secret with an optional `whsec_` prefix. Raise ValueError below 24 bytes."""
    text = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < 24:
        raise ValueError("must be 24 or more bytes in base64; try `echo whsec_$(openssl rand -base64 32)`")
    return key


Url = Annotated[str, AfterValidator(validate_url)]
Credential = Annotated[SecretStr | None, AfterValidator(_validate_credential)]
Command = Annotated[list[str], Field(min_length=1)]


class WebhookSettings(SettingsSection):
    url: Url | None = None
    secret: Credential = None
    timeout_seconds: float = Field(default=30, gt=0, le=86400)

    @field_validator("secret")
    @classmethod
    def _validate_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret:
            decode_signing_key(secret)
        return secret


class DeepenerSettings(SettingsSection):
    url: Url | None = None
    model: str | None = None
    api_key: Credential = None
    response_format: Literal["json_schema", "json_object", "text"] = "json_schema"
    max_tokens: int | None = Field(default=None, ge=1)
    attempts: int = Field(default=3, ge=1, le=10)
    timeout_seconds: float = Field(default=120, gt=0, le=86400)  # total for all attempts


class EvaluationSettings(SettingsSection):
    command: Command
    paths: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1)
    lower_is_better: list[str] = Field(default_factory=list)


class GitSettings(SettingsSection):
    repository: str | None = None
    branch: str = "main"
    check: Command | None = None
    evaluation: EvaluationSettings | None = None


class HandlerSettings(SettingsSection):
    approve: Command | Literal["webhook", "git"] | None = None
    suppress: Command | Literal["webhook"] | None = None
    deepen: Command | Literal["webhook", "deepener"] | None = None
    answer: Command | Literal["webhook"] | None = None
    revert: Command | Literal["webhook", "git"] | None = None  # defaults to "git" if approve = "git"
    preflight: Command | Literal["webhook", "git"] | None = None  # defaults to "git" if approve = "git"
    timeout_seconds: float = Field(default=3600, gt=0)
    lease_seconds: float = Field(default=60, gt=0, le=86400)
    git: GitSettings = GitSettings()
    webhook: WebhookSettings = WebhookSettings()
    deepener: DeepenerSettings = DeepenerSettings()

    @field_validator("approve", "suppress", "deepen", "answer", "revert", "preflight", mode="wrap")
    @classmethod
    def _validate_handler(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Raise one error for an invalid handler, instead of one per member of the union type."""
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(
                'must be a command as a JSON list, like ["./apply.sh"], or "webhook", or (for deepen) "deepener", '
                'or (for approve, revert and preflight) "git"'
            ) from None

    def get_secrets(self) -> list[str]:
        """Return the webhook secret and the deepener's API key, for masking."""
        webhook_secret, api_key = (
            s.get_secret_value() if s else "" for s in (self.webhook.secret, self.deepener.api_key)
        )
        # The webhook secret is also valid without its prefix and padding, so include that form.
        return [
            secret for secret in (webhook_secret, webhook_secret.removeprefix("whsec_").rstrip("="), api_key) if secret
        ]
