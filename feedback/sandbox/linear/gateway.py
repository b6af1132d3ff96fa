"""Turn a request body into a reply.

The stages are request recording, hooks, fault injection, authentication, rate limiting and GraphQL execution.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal, get_args
from urllib.parse import parse_qsl

import graphql

from feedback.sandbox.linear import errors
from feedback.sandbox.linear.access import ApiRateLimiter, Credentials
from feedback.sandbox.linear.errors import SandboxError
from feedback.sandbox.linear.model import User
from feedback.sandbox.linear.resolvers import DEFAULT_PAGE_SIZE, RootResolver, resolve_field
from feedback.sandbox.linear.store import Store
from proposals.errors import InputError

MAX_COMPLEXITY = 10_000

# "false_conflict" returns a duplicate-id error without creating the entity.
Fault = Literal["lost_reply", "bad_gateway", "rate_limited", "refused", "false_conflict"]


@cache
def load_graphql_schema() -> graphql.GraphQLSchema:
    return graphql.build_schema(files("feedback.sandbox.linear").joinpath("schema.graphql").read_text("utf-8"))


@dataclass(frozen=True)
class Operation:
    """A parsed and validated GraphQL query or mutation."""

    document: graphql.DocumentNode
    definition: graphql.OperationDefinitionNode
    fragments: Mapping[str, graphql.FragmentDefinitionNode]

    @property
    def name(self) -> str | None:
        return self.definition.name.value if self.definition.name else None

    @property
    def is_write(self) -> bool:
        return self.definition.operation is graphql.OperationType.MUTATION

    def compute_complexity(self, variables: Mapping[str, Any]) -> int:
        """Return the complexity by Linear's formula: 0.1 per scalar, 1 per object, and `nodes` times `first`."""
        defaults = {
            variable_definition.variable.name.value: graphql.value_from_ast_untyped(variable_definition.default_value)
            for variable_definition in self.definition.variable_definitions or ()
            if variable_definition.default_value
        }
        root = load_graphql_schema().get_root_type(self.definition.operation)
        return math.ceil(
            self._count_complexity_tenths(self.definition.selection_set, root, {**defaults, **variables}) / 10
        )

    def run(self, root: RootResolver, variables: dict[str, Any]) -> dict[str, Any]:
        """Execute the operation, and return the response body. Raise `SandboxError` for an error outside any field."""
        result = graphql.execute_sync(
            load_graphql_schema(), self.document, root, root, variables, self.name, field_resolver=resolve_field
        )
        if not result.errors:
            return {"data": result.data}
        if result.errors[0].path is None:
            raise _build_validation_error(result.errors[0].message)
        return {"errors": [_format_graphql_error(error) for error in result.errors], "data": result.data}

    def _count_complexity_tenths(
        self, selections: graphql.SelectionSetNode, parent_type: Any, variables: dict[str, Any], page_size: int = 1
    ) -> int:
        """Return the complexity of `selections` in tenths of a point. `page_size` multiplies a `nodes` field."""
        total = 0
        for node in selections.selections:
            if isinstance(node, graphql.FragmentSpreadNode):
                total += self._count_complexity_tenths(
                    self.fragments[node.name.value].selection_set, parent_type, variables, page_size
                )
            elif isinstance(node, graphql.FieldNode) and not node.name.value.startswith("__"):
                field = parent_type.fields[node.name.value]
                field_type = graphql.get_named_type(field.type)
                if node.selection_set is None:
                    total += 1
                elif "first" in field.args:
                    total += self._count_complexity_tenths(
                        node.selection_set, field_type, variables, _get_page_size(node, variables)
                    )
                else:
                    multiplier = page_size if node.name.value == "nodes" else 1
                    total += multiplier * (
                        10 + self._count_complexity_tenths(node.selection_set, field_type, variables)
                    )
        return total


@lru_cache(maxsize=256)
def parse_operation(query: str, name: str | None) -> Operation:
    """Parse and validate `query`, and return its operation `name`. Raise `SandboxError` if either is invalid."""
    try:
        document = graphql.parse(query, no_location=True)
    except graphql.GraphQLError as error:
        raise _build_validation_error(error.message) from error
    if validation_errors := graphql.validate(load_graphql_schema(), document):
        raise _build_validation_error(validation_errors[0].message)
    definition = graphql.get_operation_ast(document, name)
    if definition is None or load_graphql_schema().get_root_type(definition.operation) is None:
        raise _build_validation_error("The request must name one query or mutation of its document.")
    fragments = {
        node.name.value: node for node in document.definitions if isinstance(node, graphql.FragmentDefinitionNode)
    }
    return Operation(document, definition, fragments)


def _get_page_size(node: graphql.FieldNode, variables: dict[str, Any]) -> int:
    """Return the `first` argument of the field `node`, or the default page size if it has none."""
    for argument in node.arguments or ():
        if argument.name.value == "first":
            value = argument.value
            if isinstance(value, graphql.IntValueNode):
                return int(value.value)
            if isinstance(value, graphql.VariableNode) and isinstance(variables.get(value.name.value), int):
                return int(variables[value.name.value])
    return DEFAULT_PAGE_SIZE


def _build_validation_error(message: str) -> SandboxError:
    return SandboxError(message, kind="graphql error", code="GRAPHQL_VALIDATION_FAILED")


def _format_graphql_error(error: graphql.GraphQLError) -> dict[str, Any]:
    """Return `error` in Linear's JSON format. Any cause other than `SandboxError` becomes an internal error."""
    cause = error.original_error
    if not isinstance(cause, SandboxError):
        cause = SandboxError(error.message, kind="internal error", code="INTERNAL_SERVER_ERROR", status=500)
    return {**cause.body, "path": error.path}


@dataclass
class Request:
    """The record of one GraphQL request. `fault` and `errors` are set after it has executed."""

    operation: str | None = None
    is_write: bool = False
    variables: dict[str, Any] = field(default_factory=dict)
    complexity: int = 0
    fault: Fault | None = None
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reply:
    status: int
    body: dict[str, Any] | str  # a JSON object or an HTML document
    headers: dict[str, str] = field(default_factory=dict)


class Gateway:
    """Handles and records API requests, with hooks and fault injection. Set `down` to drop every connection."""

    def __init__(self, store: Store, credentials: Credentials) -> None:
        self.requests: list[Request] = []
        self.down = False
        # Hooks run outside the lock, so they can modify the workspace or wait for another process.
        self.before_request: Callable[[Request], object] | None = None
        self.after_request: Callable[[Request], object] | None = None
        self._store = store
        self._credentials = credentials
        self._rate_limiter = ApiRateLimiter(store)
        self._faults: list[tuple[Fault, str | None]] = []

    def fail(self, kind: Fault, *, operation: str | None = None, times: int = 1) -> None:
        """Inject the fault `kind` into the next `times` GraphQL requests, only those named `operation` if it is set."""
        if kind not in get_args(Fault):
            raise InputError(f"Unknown fault {kind!r}. Choose from: {', '.join(get_args(Fault))}.")
        with self._store.lock:
            self._faults += [(kind, operation)] * times

    def clear_faults(self) -> None:
        with self._store.lock:
            self._faults.clear()

    def handle_request(self, path: str, authorization: str, body: bytes) -> Reply | None:
        """Return the reply to a POST to `path`, or None if the connection must be dropped."""
        if path == "/graphql":
            return self._handle_graphql(authorization, body)
        if self.down:
            return None
        if path != "/oauth/token":
            return Reply(404, "<h1>404 Not Found</h1>")
        form = dict(parse_qsl(body.decode(errors="replace")))
        with self._store.lock:
            return Reply(*self._credentials.grant_token(form))

    def _handle_graphql(self, authorization: str, body: bytes) -> Reply | None:
        """Record and execute a GraphQL request between its hooks. Return None to drop the connection."""
        try:
            operation, variables = _parse_request_body(body)
        except SandboxError as error:
            self.requests.append(Request(errors=[str(error)]))
            return None if self.down else _build_error_reply(error)
        request = Request(operation.name, operation.is_write, variables, operation.compute_complexity(variables))
        self.requests.append(request)
        if before_hook := self.before_request:
            before_hook(request)
        if self.down:
            return None
        with self._store.lock:
            request.fault = self._pop_fault(request)
            reply = self._authenticate_and_execute(request, operation, authorization)
        if isinstance(reply.body, dict):
            request.errors = [error["message"] for error in reply.body.get("errors", ())]
        if after_hook := self.after_request:
            after_hook(request)
        return None if request.fault == "lost_reply" else reply

    def _pop_fault(self, request: Request) -> Fault | None:
        """Remove and return the first queued fault that applies to `request`, or None."""
        for index, (kind, operation) in enumerate(self._faults):
            if operation in (None, request.operation):
                del self._faults[index]
                return kind
        return None

    def _authenticate_and_execute(self, request: Request, operation: Operation, authorization: str) -> Reply:
        """Authenticate and execute `request`, converting errors to replies and adding rate-limit headers."""
        if request.fault == "bad_gateway":
            return Reply(502, "<html><body><h1>502 Bad Gateway</h1></body></html>")
        try:
            user = self._credentials.authenticate_user(authorization)
        except SandboxError as error:
            return _build_error_reply(error)
        try:
            reply = self._execute_operation(request, operation, user)
        except SandboxError as error:
            reply = _build_error_reply(error)
        reply.headers.update(self._rate_limiter.build_headers(user))
        return reply

    def _execute_operation(self, request: Request, operation: Operation, user: User) -> Reply:
        """Apply the injected fault and the rate and complexity limits, then execute `operation` as `user`."""
        self._rate_limiter.admit_request(user, is_exhausted=request.fault == "rate_limited")
        if request.complexity > MAX_COMPLEXITY:
            detail = f"Complexity: {request.complexity}. The most allowed is {MAX_COMPLEXITY}."
            raise SandboxError("Query too complex", detail)
        if request.fault == "refused":
            return Reply(200, {"errors": [SandboxError("The request was refused.").body], "data": None})
        if request.fault == "false_conflict":
            entity = (request.operation or "").removeprefix("Create")
            conflict = errors.build_duplicate_id_error(entity, request.variables.get("input", {}).get("id", ""))
            return Reply(200, {"errors": [conflict.body], "data": None})
        result = operation.run(RootResolver(self._store, user), request.variables)
        return Reply(200, result, {"X-Complexity": str(self._rate_limiter.charge_complexity(user, result["data"]))})


def _parse_request_body(body: bytes) -> tuple[Operation, dict[str, Any]]:
    """Return the operation and variables in the JSON `body`, or raise `SandboxError` if it is malformed."""
    try:
        payload = json.loads(body)
    except ValueError:
        raise SandboxError("The body is not JSON.") from None
    if isinstance(payload, dict):
        query, name, variables = payload.get("query"), payload.get("operationName"), payload.get("variables") or {}
        if isinstance(query, str) and isinstance(name, str | None) and isinstance(variables, dict):
            return parse_operation(query, name), variables
    raise SandboxError("The body must be an object with a query, and optionally a name and variables.")


def _build_error_reply(error: SandboxError) -> Reply:
    # Except for 401, Linear responds with HTTP 400 regardless of the error's `statusCode`, even when rate limiting.
    return Reply(401 if error.status == 401 else 400, {"errors": [error.body], "data": None})
