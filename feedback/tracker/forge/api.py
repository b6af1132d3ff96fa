"""The client for a forge's REST API: errors, rate limits, conditional requests and pagination."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from math import ceil
from typing import Any, ClassVar

import click
import httpx
from pydantic import TypeAdapter, ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from feedback.settings import ForgeSettings
from feedback.tracker.forge import responses
from feedback.tracker.forge.pacing import WritePacer, compute_backoff
from feedback.tracker.http import create_http_client
from feedback.tracker.id_store import IdStore
from feedback.tracker.protocol import (
    CredentialError,
    DeclinedError,
    MissingError,
    RateBudget,
    RateLimitedError,
    UnavailableError,
    WriteDeferredError,
)
from proposals.masking import mask_text, sanitize_line
from proposals.times import HOUR, MINUTE, format_iso_time

MAX_EMPTY_PAGES = 50  # consecutive empty pages after which pagination stops
_PAGE_SIZE = 100
_MAX_CACHED_RESPONSES = 50

_get_type_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class UnsentError(UnavailableError):
    """The request was never sent, so it had no effect."""


class MovedError(DeclinedError):
    """The response is a redirect: the issue was transferred, or the repository was renamed."""


class _UntimedLimitError(RateLimitedError):
    """A rate-limit response that gives no time to retry at."""


@dataclass(frozen=True, slots=True)
class Page[Item]:
    items: list[Item]
    next_query: dict[str, str | int] | None  # the paging parameters of the `next` link
    total_count: int  # 0 if not reported


class ForgeClient(ABC):
    """A REST client for one repository. A `path` is relative to the repository unless it starts with a slash.

    `GiteaDialect` and `GitHubDialect` implement everything in which the two APIs differ.
    """

    page_size_parameter: ClassVar[str]  # the name of the query parameter for the page size
    writers_endpoint: ClassVar[str]  # the repository endpoint that lists the users with write access
    token_instructions: ClassVar[str]  # printed by `setup`
    issue_filter: ClassVar[Mapping[str, str]] = {}  # query parameters that exclude pull requests
    edit_tolerance_seconds: ClassVar[float] = 0  # the maximum difference between an unedited comment's two timestamps
    records_close_reason: ClassVar[bool] = False
    label_caveat: ClassVar[str] = ""  # appended to the `labels` finding of `doctor`

    def __init__(self, settings: ForgeSettings, sleep: Callable[[float], None], store: IdStore | None) -> None:
        self.settings, self._sleep = settings, sleep
        self._response_cache: dict[str, httpx.Response] = {}  # by path and query, for conditional requests
        self._clock_skew = 0.0
        self._rate_limit_counts = Counter[str]()  # consecutive rate-limit responses, by path
        self.budget, self.pacer = RateBudget(), WritePacer(settings, sleep, store)
        self.http = create_http_client(settings.api_url, settings.get_secrets(), {"Accept": "application/json"})

    @abstractmethod
    def list_updated[Item: (responses.Issue, responses.StandaloneComment)](
        self, path: str, response_type: type[Item], after: float = 0, **query: Any
    ) -> list[Item]:
        """Return the items updated later than `after`. An item can occur more than once."""

    @abstractmethod
    def format_label_reference(self, label_id: str, name: str) -> str | int:
        """Return the value that identifies a label in a request that adds or removes it."""

    @abstractmethod
    def _list_timeline_entries(self, path: str) -> list[responses.TimelineEntry]:
        """Return the timeline at `path`, as far as it can be paginated without the issue's fields."""

    @classmethod
    def prompt_credential(cls, settings: Any) -> dict[str, object]:
        """Prompt for the credential, and return the values by dotted setting name."""
        return {f"{settings.name.lower()}.token": click.prompt("Token", hide_input=True).strip()}

    def verify_writers(self, logins: Sequence[str]) -> tuple[Sequence[str], str]:
        """Return the `logins` from `writers_endpoint` that may have write access, and a caveat if that is uncertain."""
        return logins, ""

    def read_timeline(self, number: int) -> tuple[responses.Issue, list[responses.TimelineEntry]]:
        """Return issue `number` and its complete timeline.

        The issue is read last: a label added between the two reads then waits for its entry, instead of losing it.
        """
        path = f"issues/{number}"
        try:
            entries = self._list_timeline_entries(f"{path}/timeline")
        except DeclinedError, UnavailableError:
            # Raises MissingError for a deleted issue, whose timeline can answer 500.
            self.get_resource(path, responses.Issue)
            raise
        issue, entries = self._complete_timeline(path, entries)
        if sum(entry.is_comment for entry in entries) < issue.comments:
            known_ids = {entry.id for entry in entries if entry.is_comment}
            comments = self.list_all(f"{path}/comments", responses.TimelineEntry)
            entries += [comment for comment in comments if comment.id not in known_ids]
        return issue, entries

    def _complete_timeline(
        self, path: str, entries: list[responses.TimelineEntry]
    ) -> tuple[responses.Issue, list[responses.TimelineEntry]]:
        """Read the issue at `path`, and return it with `entries` and any entries that its fields show to be missing."""
        return self.get_resource(path, responses.Issue), entries

    def get_server_time(self) -> float:
        """Return the server's current time, estimated from the `Date` header of its last response."""
        return time.time() + self._clock_skew

    def fetch_viewer(self) -> responses.User:
        """Return the user that the credential authenticates."""
        return self.get_resource("/user", responses.User)

    def get_resource[Result](self, path: str, response_type: type[Result]) -> Result:
        result: Result = self._parse_response(self._get_with_cache(path, {}), response_type)
        return result

    def get_page[Item](self, path: str, response_type: type[Item], query: Mapping[str, Any]) -> Page[Item]:
        """Read one page, without its `null` items."""
        response = self._get_with_cache(path, {**query, self.page_size_parameter: _PAGE_SIZE})
        items = self._parse_response(response, list[response_type | None] | None) or []  # type: ignore[valid-type]
        next_query: dict[str, str | int] | None = None
        if link := response.links.get("next"):
            # Only the paging parameters are used: following the URL could send the credential to another host.
            parameters = httpx.QueryParams(link["url"].partition("?")[2])
            next_query = {name: parameters[name] for name in ("page", "after") if name in parameters}
        return Page(
            [item for item in items if item is not None], next_query, _parse_int_header(response, "x-total-count", 0)
        )

    def list_all[Item](self, path: str, response_type: type[Item], **query: Any) -> list[Item]:
        return [item for page in self._iterate_pages(path, response_type, query) for item in page.items]

    def list_issues(self, after: float = 0) -> list[responses.Issue]:
        """Return the issues updated later than `after`, in order of number."""
        issues = self.list_updated("issues", responses.Issue, after, state="all", **self.issue_filter)
        by_number = {issue.number: issue for issue in issues if issue.pull_request is None}
        return [by_number[number] for number in sorted(by_number)]

    def _iterate_pages[Item](self, path: str, response_type: type[Item], query: dict[str, Any]) -> Iterator[Page[Item]]:
        paging: dict[str, str | int] = {"page": 1}
        item_count = empty_page_count = 0
        while empty_page_count < MAX_EMPTY_PAGES:
            yield (page := self.get_page(path, response_type, query | paging))
            item_count += len(page.items)
            empty_page_count = 0 if page.items else empty_page_count + 1
            if page.next_query is None and not (page.items and item_count < page.total_count):
                return
            paging = page.next_query or {"page": int(paging.get("page", 1)) + 1}
        raise UnavailableError(f"{self.settings.name} returned {MAX_EMPTY_PAGES} consecutive empty pages of {path}.")

    def send_write(self, method: str, path: str, body: Any, response_type: Any = Any) -> Any:
        """Send one write, paced and without retries."""
        self.pacer.wait_for_slot(creates_issue=path == "issues")
        response = None
        try:
            response = self._send_authenticated(method, path, json=body)
        except _UntimedLimitError as error:
            raise WriteDeferredError(str(error), self.pacer.record_refusal()) from None
        finally:
            self.pacer.record_write(succeeded=response is not None)
        return None if response_type is Any else self._parse_response(response, response_type)

    def _get_with_cache(self, path: str, query: dict[str, Any]) -> httpx.Response:
        """Send a conditional GET, with retries. On GitHub, a 304 response consumes no rate-limit quota."""
        cached = self._response_cache.pop(key := f"{path} {query}", None)
        retrying = Retrying(
            retry=retry_if_exception_type(UnavailableError),
            stop=stop_after_attempt(3),
            wait=wait_exponential(0.25),
            sleep=self._sleep,
            reraise=True,
        )
        conditional_headers = {"If-None-Match": cached.headers["etag"]} if cached else {}
        try:
            response: httpx.Response = retrying(
                self._send_authenticated, "GET", path, params=query, headers=conditional_headers
            )
        except _UntimedLimitError as error:
            self._rate_limit_counts[path] += 1
            raise RateLimitedError(str(error), compute_backoff(self._rate_limit_counts[path])) from None
        del self._rate_limit_counts[path]
        if cached and response.status_code == 304:
            response = cached
        # A full last page keeps its ETag when another page is added after it, so full pages are not cached.
        if "etag" in response.headers and not (
            query and len(self._parse_response(response, list[Any] | None) or ()) >= _PAGE_SIZE
        ):
            self._response_cache[key] = response
            if len(self._response_cache) > _MAX_CACHED_RESPONSES:
                del self._response_cache[next(iter(self._response_cache))]
        return response

    def _send_authenticated(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Send a request with the configured token."""
        assert self.settings.token
        return self._send_request(method, path, self.settings.token.get_secret_value(), **request)

    def _send_request(
        self, method: str, path: str, credential: str, headers: dict[str, str] | None = None, **request: Any
    ) -> httpx.Response:
        """Send one request, update the clock skew and rate budget, and raise a `TrackerError` for an error status."""
        name, repository = self.settings.name, self.settings.repository
        full_path = path if path.startswith("/") else f"/repos/{repository}/{path}".rstrip("/")
        try:
            response = self.http.request(
                method, full_path, headers={"Authorization": f"Bearer {credential}", **(headers or {})}, **request
            )
        except httpx.HTTPError as error:
            error_class = (
                UnsentError if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else UnavailableError
            )
            raise error_class(
                mask_text(f"No response from {name} at {self.settings.url} ({type(error).__name__}: {error}).")
            ) from None
        with suppress(TypeError, ValueError):
            self._clock_skew = parsedate_to_datetime(response.headers.get("date")).timestamp() - time.time()
        if (remaining := _parse_int_header(response, "x-ratelimit-remaining", -1)) >= 0:
            self.budget = RateBudget(remaining, _parse_int_header(response, "x-ratelimit-limit", remaining))
        if response.status_code == 204 and method == "GET":  # Gitea's response for a timeline entry that is no comment
            raise MissingError(f"{name} has no {full_path}.")
        if response.is_success or response.status_code == 304:
            return response
        status, error_text = response.status_code, ""
        with suppress(ValidationError):
            error_text = sanitize_line(responses.Error.model_validate_json(response.content).text, 300)
        if self._negotiate_version(response):
            return self._send_request(method, path, credential, headers, **request)
        if (
            status == 429
            or (
                status == 403
                and (remaining == 0 or "retry-after" in response.headers or "rate limit" in error_text.lower())
            )
            or (status == 422 and "too quickly" in error_text)
        ):
            reset_at = _parse_int_header(response, "x-ratelimit-reset", 0) if remaining == 0 else 0
            wait_seconds = _parse_int_header(
                response, "retry-after", max(0, ceil(reset_at - self.get_server_time())) if reset_at else -1
            )
            if wait_seconds < 0:
                raise _UntimedLimitError(f"{name} is rate-limiting requests.", MINUTE)
            raise RateLimitedError(f"{name} is rate-limiting requests.", min(HOUR, max(1, wait_seconds)))
        if status == 401:
            raise CredentialError(f"{name} refuses the credential under [{name.lower()}]: it is wrong or revoked.")
        if status >= 500 or status == 408:
            raise UnavailableError(f"{name} returned HTTP {status}.")
        if status in (404, 410):
            raise MissingError(f"{name} has no {full_path}, or signoff cannot read it.")
        message = f"{name} declined {method} {full_path} (HTTP {status}). {error_text}".strip()
        if response.is_redirect:
            raise MovedError(f"{message} Check {name.lower()}.url, and whether {repository} was renamed.")
        raise DeclinedError(message)

    def _negotiate_version(self, response: httpx.Response) -> bool:
        """Switch to another API version if `response` rejects the current one. Return whether to resend the request."""
        return False

    def _parse_response(self, response: httpx.Response, response_type: Any) -> Any:
        """Validate the JSON body as `response_type`. Raise `UnavailableError` if it does not match."""
        try:
            return _get_type_adapter(response_type).validate_json(response.content)
        except ValidationError as error:
            first_error = error.errors(include_input=False)[0]
            location = f"{response.request.url.path} {'.'.join(map(str, first_error['loc']))}".strip()
            raise UnavailableError(
                f"{self.settings.name}'s response is malformed ({location}: {first_error['type']})."
            ) from None


def build_since_filter(seconds: float) -> dict[str, str]:
    return {"since": format_iso_time(seconds).replace("+00:00", "Z")} if seconds > 0 else {}


def _parse_int_header(response: httpx.Response, header: str, default: int) -> int:
    value = response.headers.get(header, "")
    return int(value) if value.isascii() and value.isdigit() else default
