"""GitHub's dialect of the forge API: app authentication, API versions, and pagination by update time."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import httpx

from feedback.settings import GitHubSettings
from feedback.tracker.forge import responses
from feedback.tracker.forge.api import ForgeClient, UnsentError, build_since_filter
from feedback.tracker.id_store import IdStore
from feedback.tracker.protocol import CredentialError, DeclinedError, UnavailableError
from proposals.errors import InputError
from proposals.masking import register_secrets
from proposals.settings.layers import read_settings_text
from proposals.times import HOUR, MINUTE

_API_VERSION = "2026-03-10"
_FALLBACK_API_VERSION = "2022-11-28"  # for an Enterprise server that predates _API_VERSION
_VERSION_HEADER = "X-GitHub-Api-Version"


class GitHubDialect(ForgeClient):
    settings: GitHubSettings
    page_size_parameter, writers_endpoint = "per_page", "collaborators"
    edit_tolerance_seconds, records_close_reason = 1, True
    label_caveat = " A label that an app adds with an owner's authorization counts as the owner's."
    token_instructions = """
signoff needs an identity of its own, so that its writes never look like yours.
  1. Under Settings > Developer settings, create a GitHub App with no webhook, which can write to Issues.
  2. Install it on that repository alone, and generate a private key.
To use a machine user instead, add it as a collaborator, give it a classic token with `repo` and `read:org`,
and leave the app id empty."""

    def __init__(self, settings: GitHubSettings, sleep: Callable[[float], None], store: IdStore | None) -> None:
        super().__init__(settings, sleep, store)
        self.http.headers[_VERSION_HEADER] = _API_VERSION
        self._token, self._token_expires_at = "", 0.0

    @classmethod
    def prompt_credential(cls, settings: GitHubSettings) -> dict[str, object]:
        if not (app_id := settings.app_id or click.prompt("App id", default="", show_default=False).strip()):
            return super().prompt_credential(settings)
        key_path = click.prompt("The private key's file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
        return {"github.app_id": app_id, "github.private_key": read_settings_text(key_path)}

    def fetch_viewer(self) -> responses.User:
        """Return the authenticated user or, for an app, its bot user."""
        if self.settings.token:
            return super().fetch_viewer()
        self._get_access_token()  # called first: it reports a misconfigured app, and measures the clock skew
        app = self._parse_response(self._send_request("GET", "/app", self._create_app_jwt()), responses.App)
        return self.get_resource(f"/users/{app.slug}%5Bbot%5D", responses.User)

    def format_label_reference(self, label_id: str, name: str) -> str:
        return name

    def list_updated[Item: (responses.Issue, responses.StandaloneComment)](
        self, path: str, response_type: type[Item], after: float = 0, **query: Any
    ) -> list[Item]:
        # GitHub refuses a high page number with 422, so each page advances `since` instead wherever it can.
        items: list[Item] = []
        while True:
            # GitHub does not document whether `since` is inclusive.
            ordered = query | {"sort": "updated", "direction": "asc"} | build_since_filter(int(after))
            for page in self._iterate_pages(path, response_type, ordered):
                items += page.items
                times = [item.updated_at.timestamp() for item in page.items]
                if page.next_query and times and times == sorted(times) and after < times[-1] - 1:
                    after = times[-1] - 1
                    break
            else:
                return items

    def _list_timeline_entries(self, path: str) -> list[responses.TimelineEntry]:
        return self.list_all(path, responses.TimelineEntry)

    def _negotiate_version(self, response: httpx.Response) -> bool:
        is_unsupported = response.status_code == 400 and "version" in response.text.lower()
        if should_downgrade := is_unsupported and self.http.headers[_VERSION_HEADER] == _API_VERSION:
            self.http.headers[_VERSION_HEADER] = _FALLBACK_API_VERSION
        return should_downgrade

    def _send_authenticated(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Send a request with the current token. If an app's token is rejected, renew it and resend once."""
        if self.settings.token:
            return super()._send_authenticated(method, path, **request)
        credential = self._get_access_token()
        try:
            return self._send_request(method, path, credential, **request)
        except CredentialError:
            self._token_expires_at = 0  # it was revoked; the request was not processed, so a write is safe to resend
        return self._send_request(method, path, self._get_access_token(), **request)

    def _get_access_token(self) -> str:
        """Return the app's installation token, which is renewed shortly before it expires."""
        if time.time() >= self._token_expires_at:
            try:
                self._token, self._token_expires_at = self._create_installation_token(), time.time() + HOUR - 5 * MINUTE
            except UnavailableError as error:
                raise UnsentError(str(error)) from None
            except DeclinedError as error:  # must not be mistaken for a missing issue or a declined write
                raise CredentialError(
                    f"The app is not installed on {self.settings.repository}, or is suspended. {error}"
                ) from None
            register_secrets([self._token])
        return self._token

    def _create_installation_token(self) -> str:
        """Request an installation token that is valid for one hour and limited to this repository."""
        try:
            response = self._send_request("GET", "installation", self._create_app_jwt())
        except CredentialError:  # the local clock may be wrong; the error response has updated the clock skew
            response = self._send_request("GET", "installation", self._create_app_jwt())
        path = f"/app/installations/{self._parse_response(response, responses.ResourceId).id}/access_tokens"
        payload = {"repositories": [self.settings.repository.partition("/")[2]]}
        return str(
            self._parse_response(
                self._send_request("POST", path, self._create_app_jwt(), json=payload), responses.Token
            ).token
        )

    def _create_app_jwt(self) -> str:
        """Return a short-lived JWT signed with the app's private key."""
        try:
            from jwt import Key, PyJWTError, encode
        except ImportError:
            raise InputError("github.private_key needs the extra `github`: pip install 'signoff[github]'") from None
        assert self.settings.private_key
        claims = {
            "iss": self.settings.app_id,
            "iat": int(self.get_server_time()) - MINUTE,
            "exp": int(self.get_server_time()) + 5 * MINUTE,
        }
        try:
            token = encode(claims, Key.load(self.settings.private_key.get_secret_value(), "RS256"))
        except PyJWTError, ValueError, TypeError, AttributeError:
            raise CredentialError("github.private_key is not the text of an RSA private key in PEM form.") from None
        register_secrets([token])
        return token
