"""Executes operations directly on the ledger, for the daemon's server and for a client without a daemon."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import create_model

from proposals.client.client import Client
from proposals.declarations import OPERATIONS, Operation, OperationRegistry
from proposals.errors import InputError, NotFoundError
from proposals.ledger import Ledger
from proposals.masking import register_secrets, sanitize_line
from proposals.model.field_types import resolve_annotations
from proposals.model.proposal import JobKind
from proposals.model.submission import StrictModel, validate_input
from proposals.operations import Operations
from proposals.settings import load_settings
from proposals.wire import CALL_OPTIONS, Call, decode_arguments


@cache
def build_arguments_model(operation: Operation) -> type[StrictModel]:
    """Return the pydantic model of the JSON arguments of `operation`."""
    types = resolve_annotations(operation.function, JobKind=JobKind)
    definitions: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(operation.function).parameters.items())[1:]:
        if name not in CALL_OPTIONS:
            definitions[name] = (types[name], ... if parameter.default is parameter.empty else parameter.default)
        if name == "submissions":
            definitions["places"] = (list[str], ())
    return create_model(operation.name, __base__=StrictModel, **definitions)


def parse_call(call: Call, offered: OperationRegistry) -> tuple[Operation, dict[str, Any]]:
    """Return the operation in `offered` that `call` names, and the validated keyword arguments of its function."""
    if (operation := offered.get(call.name)) is None:
        raise NotFoundError(f"Unknown operation '{sanitize_line(call.name, 40)}'. Choose from {', '.join(offered)}.")
    arguments = dict(validate_input(build_arguments_model(operation), decode_arguments(call.body), call.name))
    if (submissions := arguments.get("submissions")) is not None:
        locations = arguments.pop("places") or [f"submission {n}" for n in range(1, len(submissions) + 1)]
        if len(locations) != len(submissions):
            raise InputError(
                f"field 'places': expected {len(submissions)} entries, one per submission, got {len(locations)}"
            )
        arguments["submissions"] = list(zip(locations, submissions, strict=True))
    options = {name: getattr(call, name) for name in CALL_OPTIONS if name in operation.function.__annotations__}
    return operation, arguments | options


def execute_call(operations: Operations, call: Call, offered: OperationRegistry) -> Any:
    """Validate `call`, and return the result of the method of `operations` that implements it.

    An operation that is declared outside `AgentOperations` is implemented by its own function.
    """
    operation, arguments = parse_call(call, offered)
    return getattr(operations, operation.function.__name__, partial(operation.function, operations))(**arguments)


@dataclass(frozen=True)
class _LocalTransport:
    operations: Operations
    offered: OperationRegistry

    def send(self, call: Call) -> Any:
        return execute_call(self.operations, call, self.offered)

    def close(self) -> None:
        """Do nothing: the code that opened the ledger closes it."""


def create_local_client(operations: Operations, offered: OperationRegistry = OPERATIONS) -> Client:
    """Return a client that calls `operations` in this process."""
    return Client(_LocalTransport(operations, offered))


@contextmanager
def open_client(config: Path | None) -> Iterator[Client]:
    """Load the settings from `config`, open their ledger, and yield a local client for it."""
    settings = load_settings(config)
    register_secrets(settings.get_secrets())
    with Ledger.open(settings.database) as ledger:
        yield create_local_client(Operations(ledger, settings))
