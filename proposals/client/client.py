"""A typed client for the agent operations, over a remote or local transport. Imports only the standard library."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Protocol, Self

from proposals.declarations import OPERATIONS, AgentOperations, Operation
from proposals.wire import CALL_OPTIONS, Call, encode_arguments


class Transport(Protocol):
    def send(self, call: Call) -> Any: ...

    def close(self) -> None: ...


class Client(AgentOperations):
    """A thread-safe client. Each method of `AgentOperations` sends its arguments through the transport."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @classmethod
    def connect(cls, url: str, token: str | None = None) -> Self:
        from proposals.client.remote import RemoteTransport  # deferred: http.client is slow to import

        return cls(RemoteTransport(url, token))

    def call(self, name: str, arguments: Mapping[str, Any], **options: Any) -> Any:
        """Send the operation `name` with JSON `arguments`, and return its result. `options` are fields of `Call`."""
        return self._transport.send(Call(name, encode_arguments(arguments), **options))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _create_client_method(operation: Operation) -> Callable[..., Any]:
    """Return a method with the signature of `operation`, which sends its arguments and returns the result."""
    signature = inspect.signature(operation.function)

    @wraps(operation.function)
    def send_operation(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        client, repeatable = arguments.pop("self"), operation.read_only or operation.idempotent
        options = {name: arguments.pop(name, None) for name in CALL_OPTIONS}
        if (pairs := arguments.get("submissions")) is not None:
            arguments |= {"submissions": [value for _, value in pairs], "places": [location for location, _ in pairs]}
            repeatable |= all(isinstance(value, dict) and value.get("request_id") for _, value in pairs)
        return client.call(operation.name, arguments, repeatable=repeatable, **options)

    return send_operation


for _operation in OPERATIONS.values():
    setattr(Client, _operation.function.__name__, _create_client_method(_operation))
