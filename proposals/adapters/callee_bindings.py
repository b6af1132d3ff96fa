"""Binds each framework call to the object that makes it in this process.

A resumed run may have a new instance or closure, so an object's identity cannot be part of a request id. Instead,
the live objects that make the same call get consecutive indexes, and each index has its own request.
"""

import gc
import threading
import weakref
from collections.abc import Callable

from proposals.client.callees import split_callee

_lock = threading.RLock()


class _CalleeReference:
    """A weak reference to a callee. A bound method is created on each access, so its two parts are referenced."""

    def __init__(self, callee: object) -> None:
        self._references = [_create_reference(part) for part in split_callee(callee)]

    def is_alive(self) -> bool:
        return all(reference() is not None for reference in self._references)

    def refers_to(self, callee: object) -> bool:
        return [id(reference()) for reference in self._references] == list(map(id, split_callee(callee)))


_bindings: dict[str, list[_CalleeReference]] = {}  # by call key


def bind_callee(call_key: str, callee: object) -> int:
    """Return the index of `callee` for this call. It reuses the index of an object that has been collected."""
    with _lock:
        if call_key not in _bindings:
            _remove_dead_bindings()
        references = _bindings.setdefault(call_key, [])
        for index, reference in enumerate(references):
            if reference.refers_to(callee):
                return index
        if any(reference.is_alive() for reference in references):
            gc.collect()  # a discarded agent or graph is usually in a reference cycle
        index = next((index for index, each in enumerate(references) if not each.is_alive()), len(references))
        references[index : index + 1] = [_CalleeReference(callee)]
        return index


def _remove_dead_bindings() -> None:
    for call_key, references in list(_bindings.items()):
        if not any(reference.is_alive() for reference in references):
            del _bindings[call_key]


def _create_reference(target: object) -> Callable[[], object]:
    try:
        return weakref.ref(target)
    except TypeError:  # its lifetime cannot be observed, so it stays alive
        return lambda: target
