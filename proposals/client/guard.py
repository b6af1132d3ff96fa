"""The decorator that makes a function's calls require the owner's approval."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import wraps
from types import MethodType
from typing import Any, Self, Unpack, cast, overload

from proposals.client.arguments import BoundCall
from proposals.client.callees import get_callee_label, get_callee_name, is_receiver
from proposals.client.calls import AnyAgent, Call, GuardFields
from proposals.client.results import Job
from proposals.errors import InputError


@dataclass(frozen=True)
class Guard:
    """A decorator that requests approval before each call.

    `when` receives the arguments by name and returns whether approval is required. `hidden` lists the parameters
    that are omitted from the request.
    """

    agent: AnyAgent
    when: Callable[[dict[str, Any]], bool] | None = None
    timeout: float | None = None
    hidden: Collection[str] = ()
    fields: GuardFields = field(default_factory=GuardFields)

    @overload
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...

    @overload
    def __call__(
        self,
        /,
        *,
        when: Callable[[dict[str, Any]], bool] | None = None,
        timeout: float | None = None,
        hidden: Collection[str] = (),
        **fields: Unpack[GuardFields],
    ) -> Self: ...

    def __call__(
        self,
        function: Any = None,
        /,
        *,
        when: Callable[[dict[str, Any]], bool] | None = None,
        timeout: float | None = None,
        hidden: Collection[str] = (),
        **fields: Unpack[GuardFields],
    ) -> Any:
        if unknown := fields.keys() - GuardFields.__optional_keys__:
            raise InputError(f"guard: unknown option '{min(unknown)}'.")
        if inspect.iscoroutinefunction(when):
            raise InputError("guard: 'when' must be a synchronous function, not an async one.")
        if when or hidden or fields or timeout is not None or function is None:
            guard = Guard(self.agent, when, timeout, [hidden] if isinstance(hidden, str) else hidden, fields)
            return guard if function is None else guard(function)
        return self._wrap_function(function)

    def _wrap_function[Function: Callable[..., Any]](self, function: Function) -> Function:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise InputError("guard requires a function. Apply it directly above `def`, below any framework decorator.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"guard: {function.__name__} is a generator, which would run after its claim had ended.")
        signature, hidden = inspect.signature(function), list(self.hidden)
        if unknown := set(hidden) - signature.parameters.keys():
            raise InputError(
                f"guard: 'hidden' names '{min(unknown)}', which is not a parameter of {function.__name__}."
            )
        fields = {"evidence": [f"Not shown, and so not fixed by an approval: {', '.join(hidden)}"]} if hidden else {}

        def prepare_call(*args: Any, **kwargs: Any) -> tuple[Call, Callable[[Job], Any]] | None:
            """Return the request and the function to run on approval, or None if `when` exempts the call."""
            callee: Callable[..., Any] = function
            if args and not inspect.ismethod(function) and is_receiver(function, args[0]):
                callee, args = MethodType(function, args[0]), args[1:]
            callee_signature = signature if callee is function else inspect.signature(callee)
            bound = BoundCall(callee, callee_signature.bind(*args, **kwargs), hidden)
            if self.when and not self.when(bound.get_named_arguments()):
                return None
            name, label = get_callee_name(callee), get_callee_label(callee)
            return Call(self.agent, name, bound.create_payload(), fields | self.fields, label), bound.call_function

        @wraps(function)
        def call_guarded(*args: Any, **kwargs: Any) -> Any:
            if prepared := prepare_call(*args, **kwargs):
                return prepared[0].run(prepared[1], self.timeout)
            return function(*args, **kwargs)

        @wraps(function)
        async def call_guarded_async(*args: Any, **kwargs: Any) -> Any:
            if prepared := prepare_call(*args, **kwargs):
                return await prepared[0].run_async(prepared[1], self.timeout)
            return await function(*args, **kwargs)

        return cast(Function, call_guarded_async if inspect.iscoroutinefunction(function) else call_guarded)
