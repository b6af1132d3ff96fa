"""Recognises the context objects and control-flow exceptions of agent frameworks, without importing them."""

from collections.abc import Collection

_PACKAGES = ("langgraph", "agents", "pydantic_ai", "mcp", "fastmcp")
_CONTEXT_CLASSES = ("ToolRuntime", "RunContextWrapper", "RunContext", "Context")
_SUSPENDING_CLASSES = ("GraphBubbleUp", "ApprovalRequired")
# After these the function is not normally invoked again, so a remaining approval would run a different tool call.
_COMPLETION_SUMMARIES = {
    "ModelRetry": "The tool ran and asked the model to try again: {error}",
    "CallDeferred": "The tool ran and deferred its result to the application.",
    "SkipToolExecution": "The tool ran and supplied its result to the framework.",
    "ParentCommand": "The tool ran and passed control to the parent graph.",
}


class CallSuspended(Exception):
    """Raised by an adapter to keep the approval for a tool call that is identified by its id, and is unfinished."""


def is_framework_context(value: object) -> bool:
    """Return whether `value` is an object that a framework passes to a tool besides the model's arguments."""
    return _find_framework_class(value, _CONTEXT_CLASSES) is not None


def get_completion_summary(error: BaseException) -> str | None:
    """Return the job's summary if `error` ends a tool call without a failure."""
    class_name = _find_framework_class(error, _COMPLETION_SUMMARIES)
    return class_name and _COMPLETION_SUMMARIES[class_name].format(error=error)


def is_suspension(error: BaseException) -> bool:
    """Return whether `error` pauses a tool call, which the framework invokes again when the run resumes."""
    # LangGraph marks the error for an invalid resume value: the tool's `interrupt()` must be answered again.
    if isinstance(error, CallSuspended) or getattr(error, "_langgraph_invalid_resume", False):
        return True
    return _find_framework_class(error, _SUSPENDING_CLASSES) is not None and get_completion_summary(error) is None


def _find_framework_class(value: object, class_names: Collection[str]) -> str | None:
    for base in type(value).__mro__:
        if base.__name__ in class_names and base.__module__.partition(".")[0] in _PACKAGES:
            return base.__name__
    return None
