"""Authentication by API key or OAuth token, and per-user rate limits on requests and query complexity."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from secrets import token_hex

from feedback.sandbox.linear import errors
from feedback.sandbox.linear.errors import SandboxError
from feedback.sandbox.linear.model import User
from feedback.sandbox.linear.store import Clock, Store

TOKEN_LIFETIME = timedelta(days=30)

SECONDS_PER_HOUR = 3600


class Credentials:
    """The workspace's API keys, and the client credentials and access tokens of the OAuth user `app`."""

    def __init__(self, app: User, clock: Clock) -> None:
        self.client_id = token_hex(16)
        self.client_secret = token_hex(16)
        self.tokens: dict[str, datetime] = {}  # access token -> expiry time
        self.revoked: set[User] = set()
        self._users_by_api_key: dict[str, User] = {}
        self._scopes: set[str] = set()
        self._app = app
        self._clock = clock

    def create_api_key(self, user: User) -> str:
        key = f"lin_api_{token_hex(20)}"
        self._users_by_api_key[key] = user
        return key

    def authenticate_user(self, authorization: str) -> User:
        """Return the user that the `authorization` header authenticates.

        Raise `SandboxError` if the credential is unknown, revoked or expired, or if the user is inactive.
        """
        user = self._users_by_api_key.get(authorization)
        if authorization.startswith("Bearer "):
            token, now = authorization.removeprefix("Bearer "), self._clock.now()
            if token in self._users_by_api_key:
                raise SandboxError("An API key is sent without the Bearer prefix.")
            user = self._app if self.tokens.get(token, now) > now else None
        if user is None or not user.active or user in self.revoked:
            raise SandboxError(
                "Authentication required, not authenticated",
                kind="authentication error",
                code="AUTHENTICATION_ERROR",
                status=401,
            )
        return user

    def grant_token(self, form: Mapping[str, str]) -> tuple[int, dict[str, object]]:
        """Handle an OAuth client-credentials request, and return the HTTP status and JSON body."""
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        credentials = form.get("client_id"), form.get("client_secret")
        if self._app in self.revoked or credentials != (self.client_id, self.client_secret):
            return 401, {"error": "invalid_client", "error_description": "Invalid client credentials"}
        if not form.get("scope"):
            return 400, {"error": "invalid_scope", "error_description": "A scope is required"}
        scopes = set(form["scope"].split(","))
        if scopes != self._scopes:  # requesting different scopes revokes all existing tokens
            self.tokens.clear()
            self._scopes = scopes
        token = f"lin_oauth_{token_hex(20)}"
        self.tokens[token] = self._clock.now() + TOKEN_LIFETIME
        return 200, {
            "access_token": token,
            "token_type": "Bearer",
            "expires_in": int(TOKEN_LIFETIME.total_seconds()),
            "scope": " ".join(sorted(scopes)),
        }


@dataclass
class _Bucket:
    """A leaky bucket. `used` drains by `limit` per hour, and `updated_at` is in epoch seconds."""

    limit: int = 0
    used: float = 0
    updated_at: float = 0


class ApiRateLimiter:
    """Linear's hourly limits on each user's request count and query complexity."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._buckets: defaultdict[tuple[str, str], _Bucket] = defaultdict(_Bucket)

    def admit_request(self, user: User, is_exhausted: bool) -> None:
        """Count one request by `user`, or raise `SandboxError` if a limit is reached or `is_exhausted` is forced."""
        for name in ("Requests", "Complexity"):
            bucket = self._refresh_bucket(user, name)
            if is_exhausted or bucket.used + 1 > bucket.limit:
                raise errors.build_rate_limit_error(bucket.limit)
        self._refresh_bucket(user, "Requests").used += 1

    def charge_complexity(self, user: User, data: object) -> int:
        """Charge `user` for the complexity of the response `data`, and return the points charged.

        Linear charges far less than its formula estimates, so only the returned data is counted.
        """
        points = max(1, _count_complexity_tenths(data) // 10)
        self._refresh_bucket(user, "Complexity").used += points
        return points

    def build_headers(self, user: User) -> dict[str, str]:
        """Return the `X-RateLimit-*` response headers for `user`."""
        headers = {}
        for name in ("Requests", "Complexity"):
            bucket = self._refresh_bucket(user, name)
            reset_at = bucket.updated_at + SECONDS_PER_HOUR * bucket.used / max(bucket.limit, 1)
            headers[f"X-RateLimit-{name}-Limit"] = str(bucket.limit)
            headers[f"X-RateLimit-{name}-Remaining"] = str(max(0, int(bucket.limit - bucket.used)))
            headers[f"X-RateLimit-{name}-Reset"] = str(round(reset_at * 1000))
        return headers

    def _refresh_bucket(self, user: User, name: str) -> _Bucket:
        """Return the user's "Requests" or "Complexity" bucket, updated for the elapsed time and current limit."""
        quirks, now = self._store.quirks, self._store.clock.now().timestamp()
        if name == "Requests":
            configured_limit, default_limit = quirks.request_limit, 5_000 if user.app else 2_500
        else:
            configured_limit, default_limit = quirks.complexity_limit, 2_000_000 if user.app else 3_000_000
        bucket = self._buckets[user.id, name]
        bucket.limit = default_limit if configured_limit is None else configured_limit
        refill = max(0, now - bucket.updated_at) * bucket.limit / SECONDS_PER_HOUR
        bucket.used, bucket.updated_at = max(0, min(bucket.used, bucket.limit) - refill), now
        return bucket


def _count_complexity_tenths(data: object) -> int:
    """Return the complexity of `data` in tenths of a point: 10 per object and 1 per scalar."""
    if isinstance(data, dict):
        return 10 + sum(map(_count_complexity_tenths, data.values()))
    return sum(map(_count_complexity_tenths, data)) if isinstance(data, list) else 1
