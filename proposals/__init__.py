"""The agent API and the proposal database. This package does not depend on any tracker.

The public names are imported lazily, so that importing one submodule does not load the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proposals.client.agent import Agent
    from proposals.client.async_agent import AsyncAgent
    from proposals.client.repeats import repeat_prompt
    from proposals.client.results import Job, NotRun, RefusedError, Reply, Stuck, WaitTimeoutError
    from proposals.errors import InputError, SignoffError
    from proposals.model.replies import Similar
else:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'proposals' has no attribute '{name}'")
        return getattr(import_module(f"proposals.{_MODULES_BY_NAME.get(name, 'client.results')}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Agent",
    "AsyncAgent",
    "InputError",
    "Job",
    "NotRun",
    "RefusedError",
    "Reply",
    "SignoffError",
    "Similar",
    "Stuck",
    "WaitTimeoutError",
    "repeat_prompt",
]
_MODULES_BY_NAME = {
    "Agent": "client.agent",
    "AsyncAgent": "client.async_agent",
    "InputError": "errors",
    "SignoffError": "errors",
    "Similar": "model.replies",
    "repeat_prompt": "client.repeats",
}
