"""For Pydantic AI: a toolset whose calls are deferred until the owner has decided."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from proposals.adapters.payloads import apply_schema_defaults, serialize_signature_defaults, serialize_value
from proposals.adapters.tool_calls import FrameworkCall, ValidatedArguments, VerdictPending, When
from proposals.client.async_claims import hold_job, wait_for_verdicts
from proposals.client.calls import AnyAgent, GuardFields
from proposals.client.claims import RequestClaimer
from proposals.client.frameworks import CallSuspended
from proposals.client.results import Job, NotRun
from proposals.errors import SignoffError

_REQUIRES_APPROVAL = "signoff_requires_approval"  # a key in a tool definition's metadata


@dataclass
class GuardedToolset(WrapperToolset[Any]):
    """Wraps any toolset. The agent's `output_type` must include DeferredToolRequests."""

    agent: AnyAgent
    when: When | None = None
    fields: GuardFields = field(default_factory=GuardFields)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = {name: _route_approval(tool) for name, tool in (await super().get_tools(ctx)).items()}
        with suppress(SignoffError):  # the results are valid whether or not the ledger records them
            await self._finish_deferred_calls(ctx, tools)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        def validate_arguments(raw: dict[str, Any]) -> ValidatedArguments[dict[str, Any]]:
            value = tool.args_validator.validate_json(json.dumps(raw), context=ctx.validation_context)
            return _create_arguments(tool, raw, value)

        async def run_tool(job: Job) -> Any:
            approved = arguments.select_approved(job, validate_arguments)
            try:
                return await self.wrapped.call_tool(name, approved.value, replace(ctx, tool_call_approved=True), tool)
            except CallDeferred as deferral:
                raise CallSuspended from deferral

        if model_call := _find_model_call(ctx, ctx.tool_call_id):
            call_id, raw = model_call
        else:  # another tool makes this call
            response = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
            call_id, raw = _format_call_id(response, ctx.tool_call_id), serialize_value(tool_args)
        arguments = _create_arguments(tool, raw, tool_args)
        requires_approval = ctx.tool_call_approved or _REQUIRES_APPROVAL in (tool.tool_def.metadata or {})
        metadata = None
        if not requires_approval and not arguments.is_selected_by(self.when, name):
            try:
                return await self.wrapped.call_tool(name, arguments.value, ctx, tool)
            except ApprovalRequired as request:  # the tool itself asks
                metadata = request.metadata
        call = self._create_call(ctx, name, tool, arguments, call_id)
        while True:
            if details := await asyncio.to_thread(call.find_undecided_request):
                raise ApprovalRequired({**(metadata or {}), "signoff": details["id"]})
            try:
                result = await call.run_async(run_tool)
            except VerdictPending:
                continue
            except CallSuspended as suspension:
                raise suspension.__cause__ or suspension from None
            return str(result) if isinstance(result, NotRun) else result

    async def resume(self, requests: DeferredToolRequests, timeout: float | None = None) -> DeferredToolResults:
        """Wait for the verdicts on a paused run, and return its `deferred_tool_results`. Raises WaitTimeoutError."""
        request_ids = {call_id: data["signoff"] for call_id, data in requests.metadata.items() if "signoff" in data}
        await wait_for_verdicts(self.agent.client, request_ids.values(), timeout)
        # This lets the calls reach the guard, which runs nothing without a job.
        return DeferredToolResults(approvals=dict.fromkeys(request_ids, True))

    def _create_call(
        self, ctx: RunContext[Any], name: str, tool: ToolsetTool[Any], arguments: ValidatedArguments[Any], call_id: str
    ) -> FrameworkCall:
        callee = getattr(_find_function_schema(tool), "function", _find_source_tool(tool).toolset)
        fields = {"thread": ctx.conversation_id, **self.fields}
        return FrameworkCall(self.agent, name, callee, arguments, fields, call_id)

    async def _finish_deferred_calls(self, ctx: RunContext[Any], tools: dict[str, ToolsetTool[Any]]) -> None:
        """Finish each request whose tool raised CallDeferred, once the application has supplied the result."""
        returned_calls = []
        for part in ctx.messages[-1].parts if ctx.messages else ():
            if not (isinstance(part, ToolReturnPart) and part.outcome == "success" and part.tool_name in tools):
                continue
            if model_call := _find_model_call(ctx, part.tool_call_id):
                returned_calls.append((part.tool_name, *model_call))
        approved = await asyncio.to_thread(self.agent.client.list_proposals, ["approved"]) if returned_calls else []
        calls = [
            # Only the raw arguments identify a request.
            self._create_call(ctx, name, tools[name], ValidatedArguments(raw, raw, raw), call_id)
            for name, call_id, raw in returned_calls
            if any(summary.get("tool") == name for summary in approved)
        ]
        for request_id in filter(None, (call.find_request(approved) for call in calls)):
            async with hold_job(RequestClaimer(self.agent.client, request_id, 0, self.agent.lease_seconds)) as job:
                assert job is not None
                job.report("The application supplied the tool's result.")


def _route_approval(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """Send a `requires_approval` tool through `call_tool`. Pydantic AI would defer it before a request is filed."""
    if tool.tool_def.kind != "unapproved":
        return tool
    metadata = {**(tool.tool_def.metadata or {}), _REQUIRES_APPROVAL: True}
    return replace(tool, tool_def=replace(tool.tool_def, kind="function", metadata=metadata))


def _create_arguments(
    tool: ToolsetTool[Any], raw: dict[str, Any], value: dict[str, Any]
) -> ValidatedArguments[dict[str, Any]]:
    function_schema = _find_function_schema(tool)
    if name := getattr(function_schema, "single_arg_name", None):
        # A function's only parameter is a model, whose fields the tool's schema has at the top level.
        payload = serialize_value(value[name], raw)
        return ValidatedArguments(raw, value, payload if isinstance(payload, dict) else {name: payload})
    if value == raw:  # the validator of an MCP tool passes its input through, without the schema's defaults
        value = apply_schema_defaults(value, tool.tool_def.parameters_json_schema)
    context_count = int(getattr(function_schema, "takes_ctx", False))
    defaults = serialize_signature_defaults(getattr(function_schema, "function", None), value, context_count)
    return ValidatedArguments(raw, value, serialize_value(value, raw), defaults)


def _find_source_tool(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):  # from a combined toolset
        tool = tool.source_tool
    return tool


def _find_function_schema(tool: Any) -> Any:
    """Return the FunctionSchema behind a tool of a function toolset, or None for another kind of tool."""
    return getattr(getattr(_find_source_tool(tool), "call_func", None), "__self__", None)


def _find_model_call(ctx: RunContext[Any], tool_call_id: str | None) -> tuple[str, dict[str, Any]] | None:
    """Return a call's unique id and raw arguments."""
    for message in reversed(ctx.messages):
        for part in message.parts:
            if isinstance(part, ToolCallPart) and part.tool_call_id == tool_call_id:
                return _format_call_id(message, tool_call_id), part.args_as_dict()
    return None


def _format_call_id(message: ModelMessage | None, tool_call_id: str | None) -> str:
    """Qualify `tool_call_id`, which a model may repeat, with the run id and the time of the model's `message`."""
    if message is None:
        return str(tool_call_id)
    return f"{message.run_id} {message.timestamp and message.timestamp.timestamp()} {tool_call_id}"
