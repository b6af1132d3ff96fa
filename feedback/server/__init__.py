"""Serve the agent's operations over HTTP, so that the agent needs no access to the ledger or to a credential."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from feedback.settings import Settings
    from proposals.operations import Operations


class ServerHandle(NamedTuple):
    """A handle to the running server."""

    wake: Callable[[], None] = lambda: None  # notifies long polls that a job may be ready; safe to call at any time
    urls: tuple[str, ...] = ()


@contextmanager
def run_server(
    operations: Operations,
    settings: Settings,
    metrics: Callable[[], str] = str,
    on_change: Callable[[], object] = lambda: None,
) -> Iterator[ServerHandle]:
    """Serve `operations` from background threads while the context is open.

    Those threads also call `metrics` and `on_change`. If there is no socket to listen on, nothing is started.
    """
    from feedback.server.listeners import open_listeners

    with open_listeners(settings.server) as listeners:
        if not listeners:
            yield ServerHandle()
            return
        from feedback.server.http import Routes, run_http_server

        with run_http_server(Routes(operations, settings.server, metrics, on_change), listeners) as wake:
            yield ServerHandle(wake, tuple(listener.url for listener in listeners))
