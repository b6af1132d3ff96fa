"""The client for Linear's GraphQL API: HTTP, authentication, retries, pagination and response validation."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import httpx
from gql import Client, GraphQLRequest
from gql.client import SyncClientSession
from gql.transport import Transport
from graphql import DocumentNode, ExecutionResult, get_introspection_query, parse, print_ast, separate_operations
from pydantic import BaseModel, ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_after_delay, wait_exponential

from feedback.settings import LinearSettings
from feedback.tracker.http import create_http_client
from feedback.tracker.linear.errors import INVALID_CREDENTIAL_MESSAGE, ExistsError, extract_response_data
from feedback.tracker.linear.rate_limits import RateLimitTracker
from feedback.tracker.linear.responses import CommentReactions, MutationResult, Node, NodeList, Page
from feedback.tracker.protocol import CredentialError, DeclinedError, RateLimitedError, UnavailableError
from proposals.masking import mask_text, register_secrets

SCOPE = "read,write"  # requesting a different scope revokes the app's existing tokens


def _parse_json(response: httpx.Response) -> object:
    try:
        return response.json()
    except ValueError, RecursionError:
        return None


_print_document = lru_cache(maxsize=64)(print_ast)


class LinearTransport(Transport):
    """A gql transport that authenticates requests, tracks rate limits and raises a `TrackerError` on failure."""

    def __init__(self, settings: LinearSettings, limits: RateLimitTracker) -> None:
        self._settings = settings
        self._limits = limits
        self._token: str | None = None
        self._http = create_http_client(settings.url, settings.get_secrets())

    def execute(self, request: GraphQLRequest, *args: Any, **kwargs: Any) -> ExecutionResult:
        authorization = self._get_authorization_header()
        try:
            return self._send_request(request, authorization)
        except CredentialError:
            if self._settings.api_key:
                raise
        # The token may have expired. The request was not processed, so even a mutation is safe to resend.
        self._token = None
        return self._send_request(request, self._get_authorization_header())

    def close(self) -> None:
        self._http.close()

    def _send_request(self, request: GraphQLRequest, authorization: str) -> ExecutionResult:
        query = _print_document(request.document)  # `request.payload` would print it again on every request
        payload = {"query": query, "operationName": request.operation_name, "variables": request.variable_values or {}}
        response = self._send_post("/graphql", json=payload, headers={"Authorization": authorization})
        self._limits.record_response(response.headers)
        wait_seconds = self._limits.compute_retry_delay(response.headers)
        return ExecutionResult(data=extract_response_data(response.status_code, _parse_json(response), wait_seconds))

    def _get_authorization_header(self) -> str:
        if self._settings.api_key:
            return self._settings.api_key.get_secret_value()
        self._token = self._token or self._request_access_token()
        return f"Bearer {self._token}"

    def _request_access_token(self) -> str:
        """Obtain an OAuth access token with the client credentials grant."""
        client_id, secret = self._settings.client_id, self._settings.client_secret
        if not client_id or not secret:
            raise CredentialError("Set linear.client_id and linear.client_secret, or linear.api_key.")
        form = {"grant_type": "client_credentials", "scope": SCOPE, "client_id": client_id}
        response = self._send_post("/oauth/token", data=form | {"client_secret": secret.get_secret_value()})
        status, body = response.status_code, _parse_json(response)
        if status == 429 or (status == 400 and "RATELIMITED" in response.text):
            raise RateLimitedError(
                "Linear is rate-limiting token requests.", self._limits.compute_retry_delay(response.headers)
            )
        if isinstance(body, dict):
            token = body.get("access_token")
            if status == 200 and isinstance(token, str) and re.fullmatch(r"[!-~]+", token):
                register_secrets([token])
                return token
            if status in (400, 401, 403):
                raise CredentialError(INVALID_CREDENTIAL_MESSAGE)
        raise UnavailableError(f"Linear returned no access token (HTTP {status}).")

    def _send_post(self, path: str, **request: Any) -> httpx.Response:
        try:
            return self._http.post(path, **request)
        except httpx.HTTPError as error:
            cause = mask_text(f"{type(error).__name__}: {error}")
            raise UnavailableError(f"No response from Linear at {self._settings.url} ({cause}).") from None


@cache
def load_operations() -> dict[str, DocumentNode]:
    """Return the operations in `operations.graphql` by name, each with the fragments that it uses."""
    text = files("feedback.tracker.linear").joinpath("operations.graphql").read_text(encoding="utf-8")
    return separate_operations(parse(text, no_location=True))


class LinearClient:
    def __init__(self, settings: LinearSettings, sleep: Callable[[float], None]) -> None:
        self.limits = RateLimitTracker()
        self._transport = LinearTransport(settings, self.limits)
        self._session = SyncClientSession(Client(transport=self._transport))
        # Retries are short, because the daemon retries again in its next cycle.
        self._retrying = Retrying(
            retry=retry_if_exception_type(UnavailableError),
            stop=stop_after_attempt(3) | stop_after_delay(15),
            wait=wait_exponential(multiplier=0.25),
            sleep=sleep,
            reraise=True,
        )

    def close(self) -> None:
        self._transport.close()

    def run_query[Response: BaseModel](
        self, name: str, response_type: type[Response], path: str = "", /, **variables: Any
    ) -> Response:
        """Run the query `name` with retries, and return the value at the dotted `path` as `response_type`."""
        return self._retrying(lambda: self._execute_operation(name, response_type, path, variables))

    def fetch_all_pages[Item: Node](
        self,
        name: str,
        response_type: type[Page[Item]],
        path: str,
        first_page: Page[Item] | None = None,
        /,
        **variables: Any,
    ) -> list[Item]:
        """Return the nodes of every page of the query `name`, continuing from `first_page` if it is already fetched."""
        page = first_page or self.run_query(name, response_type, path, **variables)
        items = {item.id: item for item in page.nodes}
        seen_cursors = set()
        while page.page_info.has_next_page:
            cursor = page.page_info.end_cursor
            if not cursor or cursor in seen_cursors:
                raise UnavailableError(f"Linear's pages for {name} do not advance.")
            seen_cursors.add(cursor)
            page = self.run_query(name, response_type, path, after=cursor, **variables)
            items |= {item.id: item for item in page.nodes}
        return list(items.values())

    def introspect_schema(self) -> Any:
        """Return Linear's introspection result. Deprecated fields still work, so they are included."""
        query = get_introspection_query(descriptions=False, input_value_deprecation=True)
        return self._retrying(self._session.execute, GraphQLRequest(query))

    def create_resource(self, kind: str, path: str, fields: dict[str, Any]) -> MutationResult | None:
        """Create a resource with retries. Return None if it already exists.

        `kind` is `Issue`, `Comment`, `Label` or `Reaction`, and `path` is the mutation's field in the response.
        """
        return self._retrying(self._create_once, kind, path, fields)

    def _create_once(self, kind: str, path: str, fields: dict[str, Any]) -> MutationResult | None:
        try:
            return self.run_mutation(f"Create{kind}", path, input=fields)
        except ExistsError:
            if self._resource_exists(kind, fields):
                return None
        raise UnavailableError(
            f"Linear reported that the new {kind.lower()} already exists, but a query does not return it."
        )

    def _resource_exists(self, kind: str, fields: dict[str, Any]) -> bool:
        if kind == "Reaction":  # identified by its comment and user, not by an id
            comment = self._execute_operation("Reactions", CommentReactions, "comment", {"id": fields["commentId"]})
            return any(reaction.user and reaction.user.is_me for reaction in comment.reactions)
        return bool(self._execute_operation(f"Has{kind}", NodeList[Node], "found", {"id": fields["id"]}).nodes)

    def run_mutation(self, name: str, path: str, /, **variables: Any) -> MutationResult:
        """Run the mutation `name` without retries. Raise `DeclinedError` if it reports no success."""
        result = self._execute_operation(name, MutationResult, path, variables)
        if not result.success:
            raise DeclinedError(f"Linear refused {path} without an error message.")
        return result

    def _execute_operation[Response: BaseModel](
        self, name: str, response_type: type[Response], path: str, variables: dict[str, Any]
    ) -> Response:
        request = GraphQLRequest(load_operations()[name], variable_values=variables, operation_name=name)
        data: object = self._session.execute(request)
        for field in filter(None, path.split(".")):
            data = data.get(field) if isinstance(data, dict) else None
        try:
            return response_type.model_validate(data)
        except ValidationError as error:
            location = ".".join(map(str, filter(None, (path, *error.errors()[0]["loc"]))))
            raise UnavailableError(f"Linear's response to {name} is malformed at {location}.") from None
