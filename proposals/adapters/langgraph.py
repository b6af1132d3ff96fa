"""For LangGraph: a tool node that interrupts the graph until the owner has decided."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, Unpack

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Interrupt, interrupt

from proposals.adapters.payloads import apply_schema_defaults, serialize_signature_defaults, serialize_value
from proposals.adapters.tool_calls import FrameworkCall, ValidatedArguments, VerdictPending, When
from proposals.client.callees import has_persistent_name
from proposals.client.calls import AnyAgent, GuardFields
from proposals.client.results import CallAborted, Job, NotRun

_Arguments = ValidatedArguments[dict[str, Any]]


class GuardedToolNode(ToolNode):
    """Use it in place of ToolNode, with a checkpointer. Resume with `graph.invoke(None, config)`."""

    def __init__(
        self,
        agent: AnyAgent,
        tools: Sequence[Any],
        when: When | None = None,
        *,
        options: dict[str, Any] | None = None,
        **fields: Unpack[GuardFields],
    ) -> None:
        super().__init__(
            tools, wrap_tool_call=self._guard_call, awrap_tool_call=self._guard_call_async, **options or {}
        )
        self._agent, self._when, self._fields = agent, when, fields

    def _guard_call(self, request: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]) -> Any:
        def run_tool(job: Job) -> Any:
            return _check_result(execute(self._apply_approval(request, arguments, job, is_async=False)))

        arguments, call = self._prepare_call(request, request.tool_call, is_async=False)
        while True:
            while request_ids := self._find_undecided_requests(request, call, is_async=False):
                interrupt({"signoff": request_ids})
            if call is None:
                return execute(_pin_arguments(request, arguments))
            with suppress(VerdictPending):
                return _convert_result(request, call.run(run_tool))

    async def _guard_call_async(
        self, request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        async def run_tool(job: Job) -> Any:
            return _check_result(await execute(self._apply_approval(request, arguments, job, is_async=True)))

        arguments, call = self._prepare_call(request, request.tool_call, is_async=True)
        while True:
            while request_ids := await asyncio.to_thread(self._find_undecided_requests, request, call, is_async=True):
                interrupt({"signoff": request_ids})
            if call is None:
                return await execute(_pin_arguments(request, arguments))
            with suppress(VerdictPending):
                return _convert_result(request, await call.run_async(run_tool))

    def _prepare_call(
        self, request: ToolCallRequest, tool_call: ToolCall, *, is_async: bool
    ) -> tuple[_Arguments | Exception, FrameworkCall | None]:
        """Return the validated arguments or the validation error, and the call if the owner must be asked."""
        try:
            arguments = self._validate_arguments(request, tool_call, tool_call["args"], is_async=is_async)
        except Exception as error:  # noqa: BLE001 - raised again inside the tool, where LangGraph handles it
            return error, None
        if not arguments.is_selected_by(self._when, name := tool_call["name"]):
            return arguments, None
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        fields = self._fields if thread is None else {"thread": str(thread), **self._fields}
        tool = self.tools_by_name[name]
        callee = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool
        call_id = f"{self._get_turn_id(request, callee)} {tool_call['id']}"
        return arguments, FrameworkCall(self._agent, name, callee, arguments, fields, call_id)

    def _get_turn_id(self, request: ToolCallRequest, callee: object) -> str:
        """Return an id for the model's turn, since a model may use the same call id in every turn.

        A message's id survives `update_state`, but two runs can share it. Only a checkpoint's id is always unique.
        """
        message_id = getattr(self._find_model_message(request), "id", None)
        execution = request.runtime.execution_info
        if execution is None or (message_id and has_persistent_name(callee)):
            return str(message_id)
        return f"{message_id} {execution.checkpoint_id}"

    def _validate_arguments(
        self, request: ToolCallRequest, tool_call: ToolCall, raw: dict[str, Any], *, is_async: bool
    ) -> _Arguments:
        tool = self.tools_by_name[tool_call["name"]]
        tool_input = deepcopy(raw)
        if not isinstance(tool.args_schema, type):
            tool_input = apply_schema_defaults(tool_input, tool.args_schema or {"properties": tool.args})
        injected_call = self._inject_tool_args({**tool_call, "args": tool_input}, request.runtime, tool)
        value = tool._parse_input(injected_call["args"], tool_call["id"])
        assert isinstance(value, dict)
        injected = self._injected_args[tool.name].all_injected_keys
        payload = serialize_value({name: item for name, item in value.items() if name not in injected}, raw)
        function = _get_function(tool, is_async=is_async)
        supplied_names = {*value, *injected, "callbacks", "run_manager", _get_runnable_config_param(function) or ""}
        # A `Tool` passes its only input by position.
        defaults = serialize_signature_defaults(function, supplied_names, int(isinstance(tool, Tool)))
        return ValidatedArguments(raw, value, payload, defaults)

    def _apply_approval(
        self, request: ToolCallRequest, arguments: _Arguments | Exception, job: Job, *, is_async: bool
    ) -> ToolCallRequest:
        assert not isinstance(arguments, Exception)
        approved = arguments.select_approved(
            job, partial(self._validate_arguments, request, request.tool_call, is_async=is_async)
        )
        return _pin_arguments(request.override(tool_call={**request.tool_call, "args": job.payload}), approved)

    def _find_model_message(self, request: ToolCallRequest) -> Any:
        """Return the message that contains the request's tool call, or None."""
        messages = request.state
        if isinstance(messages, dict):
            messages = messages.get(self._messages_key)
        elif not isinstance(messages, list):
            messages = getattr(messages, self._messages_key, None)
        for message in reversed(messages or ()):
            if any(call["id"] == request.tool_call["id"] for call in getattr(message, "tool_calls", ())):
                return message
        return None

    def _find_undecided_requests(
        self, request: ToolCallRequest, own_call: FrameworkCall | None, *, is_async: bool
    ) -> list[str]:
        """Return the undecided requests of the whole turn. An interrupted node restarts, so no tool may run yet."""
        request_ids = []
        for tool_call in getattr(self._find_model_message(request), "tool_calls", [request.tool_call]):
            is_own = tool_call["id"] == request.tool_call["id"] and tool_call["args"] == request.tool_call["args"]
            call = own_call if is_own else self._prepare_call(request, tool_call, is_async=is_async)[1]
            details = call.find_undecided_request() if call else None
            # The calls of a turn run concurrently, so another one may already have started or failed.
            if details and (is_own or details["status"] not in ("running", "blocked")):
                request_ids.append(details["id"])
        return request_ids


def requests(interrupts: Iterable[Interrupt]) -> list[str]:
    """Return the ids that a paused graph waits for, from `graph.get_state(config).interrupts`."""
    id_lists = (each.value.get("signoff", ()) for each in interrupts if isinstance(each.value, dict))
    return list(dict.fromkeys(request_id for request_ids in id_lists for request_id in request_ids))


def _get_function(tool: BaseTool, *, is_async: bool) -> Callable[..., Any]:
    """Return the function that receives the arguments of `tool`."""
    if isinstance(tool, StructuredTool | Tool) and (function := (is_async and tool.coroutine) or tool.func):
        return function
    return tool._arun if is_async and type(tool)._arun is not BaseTool._arun else tool._run


def _pin_arguments(request: ToolCallRequest, arguments: _Arguments | Exception) -> ToolCallRequest:
    """Make the tool reuse the outcome of the guard's validation. A second validation could give other values."""
    if request.tool is None:
        return request

    def get_validated_input(*_: object) -> dict[str, Any]:
        if isinstance(arguments, Exception):
            raise arguments
        return arguments.value

    tool = request.tool.model_copy()
    # `_run` and `_arun` stay bound to the original, which a stateful tool mutates.
    vars(tool).update(_parse_input=get_validated_input, _run=request.tool._run, _arun=request.tool._arun)
    return request.override(tool=tool)


def _check_result(result: Any) -> Any:
    if isinstance(result, ToolMessage) and result.status == "error":
        raise CallAborted(result, str(result.content))
    return result


def _convert_result(request: ToolCallRequest, result: Any) -> Any:
    if not isinstance(result, NotRun):
        return result
    return ToolMessage(str(result), name=request.tool_call["name"], tool_call_id=request.tool_call["id"])
