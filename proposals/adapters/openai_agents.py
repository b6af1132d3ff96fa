"""For OpenAI Agents: tools that interrupt the run until the owner has decided."""

import asyncio
import copy
import inspect
import json
import secrets
from typing import Any, Unpack

from agents import FunctionTool, ModelBehaviorError, RunContextWrapper, RunState, ToolApprovalItem
from agents.run_context import _ToolInvocationRecord
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from proposals.adapters.payloads import apply_schema_defaults, serialize_value
from proposals.adapters.tool_calls import FrameworkCall, ValidatedArguments, When
from proposals.client.async_claims import wait_for_verdicts
from proposals.client.calls import AnyAgent, GuardFields
from proposals.client.results import CallAborted, Job, NotRun

_Arguments = ValidatedArguments[Any]  # the value is the SDK's prepared arguments, or None without a validator


class Guard:
    """A decorator for function tools, which goes above `@function_tool`."""

    def __init__(self, agent: AnyAgent, when: When | None = None, **fields: Unpack[GuardFields]) -> None:
        self._agent, self._when, self._fields = agent, when, fields
        self._tools: list[_GuardedTool] = []

    def __call__(self, tool: FunctionTool) -> FunctionTool:
        self._tools.append(wrapper := _GuardedTool(self._agent, tool, self._when, self._fields))
        guarded = copy.copy(tool)
        guarded.needs_approval, guarded.on_invoke_tool = wrapper.needs_approval, wrapper.invoke
        return guarded

    async def resume(self, state: RunState[Any], timeout: float | None = None) -> RunState[Any]:
        """Wait for the verdicts on a paused run, and return its state for `Runner.run`. Raises WaitTimeoutError."""
        guarded = [(item, tool) for item in state.get_interruptions() if (tool := self._find_tool(item))]
        request_ids = [await tool.find_undecided_request(state, item) for item, tool in guarded]
        await wait_for_verdicts(self._agent.client, filter(None, request_ids), timeout)
        for item, _ in guarded:
            state.approve(item)  # lets the call reach the guard, which runs nothing without a job
        return state

    def _find_tool(self, item: ToolApprovalItem) -> _GuardedTool | None:
        """Return None if an unguarded tool has the item's name: approving it would run it, whatever the verdict."""
        invokers = [
            tool.on_invoke_tool
            for tool in item.agent.tools
            if isinstance(tool, FunctionTool) and tool.qualified_name == item.qualified_name
        ]
        tools = [next((tool for tool in self._tools if tool.invoke == invoker), None) for invoker in invokers]
        return tools[-1] if tools and all(tools) else None


class _GuardedTool:
    def __init__(self, agent: AnyAgent, tool: FunctionTool, when: When | None, fields: GuardFields) -> None:
        self._agent, self._tool, self._when, self._fields = agent, tool, when, fields
        # The SDK would turn an exception into a result before the job could be failed.
        self._raising_tool = set_function_tool_failure_error_function(copy.copy(tool), None)
        self._function = getattr(tool, "__wrapped__", None)
        if self._function is not None:
            # The SDK has no public access to the validator of a `function_tool`.
            invoker: Any = tool.on_invoke_tool
            self._prepare_arguments = invoker.prepare_arguments("", tool.name).owner
            self._schema = inspect.getclosurevars(self._prepare_arguments).nonlocals["schema"]

    async def needs_approval(self, context: RunContextWrapper[Any], raw: dict[str, Any], call_id: str) -> bool:
        try:
            arguments = self._validate_arguments(raw)
        except Exception:  # noqa: BLE001 - `invoke` reports it to the model
            return False
        if not await self._is_selected(context, arguments, call_id):
            return False
        await asyncio.to_thread(self._create_call(context, arguments, call_id).find_undecided_request)
        return True

    async def find_undecided_request(self, state: RunState[Any], item: ToolApprovalItem) -> str | None:
        try:
            arguments = self._validate_arguments(_parse_arguments(item.arguments))
        except Exception:  # noqa: BLE001 - `invoke` reports it to the model
            return None
        owning_state, _ = state._find_nested_approval_state(item) or (state, item)  # an agent tool has its own state
        assert owning_state._context is not None
        call = self._create_call(owning_state._context, arguments, item.call_id)
        details = await asyncio.to_thread(call.find_undecided_request)
        return details["id"] if details else None

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        async def run_tool(job: Job) -> Any:
            approved = arguments.select_approved(job, self._validate_arguments)
            try:
                return await _invoke_tool(self._raising_tool, context, approved)
            except Exception as error:
                result = await self._format_error(context, error)
                raise CallAborted(result, f"{type(error).__name__}: {error}") from error

        try:
            arguments = self._validate_arguments(_parse_arguments(text))
        except Exception as error:  # noqa: BLE001 - handled like any exception of the tool
            return await self._format_error(context, error)
        was_paused = context.is_tool_approved(self._tool.name, context.tool_call_id)
        if not was_paused and not await self._is_selected(context, arguments, context.tool_call_id):
            return await _invoke_tool(self._tool, context, arguments)
        result = await self._create_call(context, arguments, context.tool_call_id).run_async(run_tool)
        return str(result) if isinstance(result, NotRun) else result

    def _validate_arguments(self, raw: dict[str, Any]) -> _Arguments:
        if self._function is None:
            return ValidatedArguments(raw, None, apply_schema_defaults(raw, self._tool.params_json_schema))
        prepared = self._prepare_arguments(json.dumps(raw), self._tool.name)
        context_slots = [None] if self._schema.takes_context else []
        bound = self._schema.signature.bind(*context_slots, *prepared.args, **prepared.kwargs)
        named = dict(list(bound.arguments.items())[len(context_slots) :])
        return ValidatedArguments(raw, prepared, serialize_value(named, raw))

    async def _is_selected(self, context: RunContextWrapper[Any], arguments: _Arguments, call_id: str) -> bool:
        """Return whether `when` or the tool's own `needs_approval` selects the call."""
        if arguments.is_selected_by(self._when, self._tool.name):
            return True
        policy = self._tool.needs_approval
        selected = policy(context, arguments.raw | arguments.payload, call_id) if callable(policy) else policy
        return bool(await selected if inspect.isawaitable(selected) else selected)

    def _create_call(
        self, context: RunContextWrapper[Any], arguments: _Arguments, call_id: str | None
    ) -> FrameworkCall:
        callee = self._tool.on_invoke_tool if self._function is None else self._function
        nonce = _get_or_create_nonce(context, call_id)
        return FrameworkCall(self._agent, self._tool.name, callee, arguments, self._fields, nonce, can_pause=False)

    async def _format_error(self, context: ToolContext[Any], error: Exception) -> Any:
        """Return the tool's text for `error`, or raise it if the tool has no `failure_error_function`."""
        result = await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=context, error=error
        )
        if result is None:
            raise error
        return result


def _get_or_create_nonce(context: RunContextWrapper[Any], call_id: str | None) -> str:
    """Return a random id for this run's call, since the SDK has no run id and a model may repeat its call ids.

    It is stored as an extra entry of the run's invocation records, which `RunState` saves whatever the user's context.
    """
    nonce = secrets.token_hex(32)
    record = _ToolInvocationRecord(invocation_type="function_call", approval_scope=nonce, fingerprint=nonce)
    return context._tool_invocations.setdefault(f"signoff:{call_id}", record).fingerprint


async def _invoke_tool(tool: FunctionTool, context: ToolContext[Any], arguments: _Arguments) -> Any:
    """Invoke `tool` with arguments that are already validated. A second validation could give other values."""
    if (prepared := arguments.value) is None:
        return await tool.on_invoke_tool(context, json.dumps(arguments.payload))
    context._function_tool_arguments = prepared
    return await tool.on_invoke_tool(context, prepared.arguments)


def _parse_arguments(text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ModelBehaviorError("The tool's arguments are not a JSON object.")
    return value
