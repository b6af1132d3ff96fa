"""Names the callee of a guarded call. An approval is valid for that name only.

A function or class that its module, source file and qualified name identify has the same name in every process. Any
other object (an instance, a closure, a lambda, a shadowed definition) also gets a random token, valid for it alone.
"""

import hashlib
import inspect
import os
import secrets
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from proposals.model.fields import MAX_LABEL_LENGTH

_tokens: dict[int, str] = {}  # by the id() of a live object
_retained: list[object] = []  # objects without weak references, kept alive so that their id() is never reused
_first_definitions: dict[tuple[str, str | None], object] = {}  # by name and source file

os.register_at_fork(after_in_child=_tokens.clear)  # the child's objects are copies


def get_callee_name(function: Callable[..., Any]) -> str:
    """Return the name of a function or bound method, for a call's `tool` field."""
    if inspect.ismethod(function):
        name = f"{_get_identity(function.__func__)} on {_get_identity(function.__self__)}"
    else:
        name = _get_identity(function)
    full_name = name + format_source_files(function)
    if len(full_name) <= MAX_LABEL_LENGTH:
        return full_name
    max_length = MAX_LABEL_LENGTH - 20
    return f"{name if len(name) <= max_length else f'…{name[-max_length:]}'} ({_hash_text(full_name)})"


def split_callee(callee: object) -> tuple[object, ...]:
    """Return the function and the receiver of a bound method, or else `callee` alone."""
    return (callee.__func__, callee.__self__) if inspect.ismethod(callee) else (callee,)


def format_source_files(callee: Any) -> str:
    """Return " in FILE" for the project modules that define `callee` and its receiver, or else an empty string."""
    paths = dict.fromkeys(filter(None, map(_get_source_file, split_callee(callee))))
    return f" in {', '.join(paths)}" if paths else ""


def has_persistent_name(callee: Any) -> bool:
    """Return whether `callee` is a function or class method that its name identifies in another process."""
    return all(
        (inspect.isfunction(part) or isinstance(part, type)) and _is_identified_by_name(part)
        for part in split_callee(callee)
    )


def get_callee_label(function: Callable[..., Any]) -> str:
    """Return a short name for an issue's title. A receiver is named by its global variable or class."""
    if inspect.ismethod(function):
        return f"{_find_receiver_label(function.__self__)}.{function.__name__}"
    module = _get_module_name(function) or ""
    module = Path(module).stem if os.sep in module else module.rpartition(".")[2]
    return f"{module}.{function.__qualname__.rpartition('<locals>.')[2]}".removeprefix(".")


def get_qualified_name(definition: Any) -> str:
    """Return `module:qualname`. A script's module is its absolute path."""
    named = definition if hasattr(definition, "__qualname__") else type(definition)
    return f"{_get_module_name(named) or named.__module__}:{named.__qualname__}"


def is_receiver(function: Callable[..., Any], argument: object) -> bool:
    """Return whether `argument`, passed first to `function`, is the instance or class whose method it is."""
    owner_name = function.__qualname__.rpartition(".")[0]
    for base in (*type(argument).__mro__, *(argument.__mro__ if isinstance(argument, type) else ())):
        attribute = vars(base).get(function.__name__)
        if base.__qualname__ == owner_name or _is_wrapper_of(attribute, function):
            return not isinstance(attribute, staticmethod)
    return False


def _get_identity(target: object) -> str:
    if not (inspect.isfunction(target) or isinstance(target, type)):
        return f"{get_qualified_name(type(target))} instance #{_get_token(target)}"
    name = get_qualified_name(target)
    key = (name, _get_source_file(target))
    if _is_identified_by_name(target) and _first_definitions.setdefault(key, target) is target:
        return name
    return f"{name} #{_get_token(target)}"


def _is_identified_by_name(definition: Any) -> bool:
    """Return whether a restarted process would have the same code and captured state under this name."""
    qualname = definition.__qualname__
    if "<" in qualname or _get_module_name(definition) is None:  # <locals> or <lambda>
        return False
    if inspect.isfunction(definition):
        *_, innermost = layers = list(_iterate_wrapped(definition))
        if not inspect.isfunction(innermost) or "<" in innermost.__code__.co_qualname:
            return False
        if any(map(inspect.ismethod, layers)):
            return False
    first, *rest = qualname.split(".")
    current = _get_namespace(definition).get(first)
    for part in rest:
        current = inspect.getattr_static(current, part, None)
    # A framework's decorator may have replaced it with a tool object, which has no such name.
    return getattr(current, "__qualname__", None) != qualname or _is_wrapper_of(current, definition)


def _get_token(target: object) -> str:
    new_token = secrets.token_hex(6)
    token = _tokens.setdefault(id(target), new_token)
    if token is new_token:
        try:
            weakref.finalize(target, _tokens.pop, id(target), None).atexit = False
        except TypeError:
            _retained.append(target)
    return token


def _get_module_name(definition: Any) -> str | None:
    """Return the import name, script path or `-c` hash of the defining module. None if it has no lasting name."""
    namespace = _get_namespace(definition)
    if (spec := namespace.get("__spec__")) and spec.name != "__main__":
        return str(spec.name)
    if (path := Path(namespace.get("__file__") or "")).is_file():
        return str(path.resolve())
    if namespace.get("__name__") == "__main__" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        return f"command-{_hash_text(sys.orig_argv[-len(sys.argv)])}"
    return None


def _get_source_file(target: object) -> str | None:
    """Return the file of the imported module that defines `target` or its class. A script's name includes its file."""
    namespace = _get_namespace(target if hasattr(target, "__qualname__") else type(target))
    spec, path = namespace.get("__spec__"), namespace.get("__file__")
    return _resolve_project_file(path) if spec and spec.name != "__main__" and path else None


@cache
def _resolve_project_file(path: str) -> str | None:
    """Return `path` with symbolic links resolved, or None if it is in site-packages or the standard library."""
    resolved = Path(path).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(resolved.parts)
    if is_installed or resolved.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return None
    return str(resolved)


def _get_namespace(definition: Any) -> Mapping[str, Any]:
    if not isinstance(definition, type) and inspect.isfunction(innermost := inspect.unwrap(definition)):
        return innermost.__globals__
    return getattr(sys.modules.get(definition.__module__), "__dict__", {})


def _find_receiver_label(receiver: object) -> str:
    if isinstance(receiver, type):
        return receiver.__name__
    for module_name in ("__main__", type(receiver).__module__):
        for name, value in list(getattr(sys.modules.get(module_name), "__dict__", {}).items()):
            if value is receiver:
                return str(name)
    return type(receiver).__name__


def _is_wrapper_of(wrapper: object, function: object) -> bool:
    return any(layer is function for layer in _iterate_wrapped(wrapper))


def _iterate_wrapped(wrapper: object) -> Iterator[object]:
    """Yield `wrapper` and each object in its `__wrapped__` chain."""
    for _ in range(sys.getrecursionlimit()):
        if wrapper is None:
            return
        yield wrapper
        wrapper = getattr(wrapper, "__wrapped__", None)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
