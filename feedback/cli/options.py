"""Options that all commands share, and helpers for settings, clients and signal handling."""

import atexit
import gc
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from proposals.client.client import Client
from proposals.client.connection import connect, get_daemon_url
from proposals.masking import register_secrets

if TYPE_CHECKING:
    from feedback.settings import Settings
    from proposals.ledger import Ledger

_CONFIG_META_KEY = "signoff.config"

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

# Speed up exit: otherwise the final garbage collection traverses every object of every imported library.
atexit.register(gc.freeze)


def _store_config_path(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        ctx.meta[_CONFIG_META_KEY] = path


# Accepted both before and after the subcommand name.
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, dir_okay=False),
    expose_value=False,
    callback=_store_config_path,
    help="The settings file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def get_input_name(file: IO[bytes]) -> str:
    """Return the name of the input `file` for error messages."""
    name = getattr(file, "name", "<stdin>")
    return "standard input" if name == "<stdin>" else name


def get_config_path() -> Path | None:
    """Return the path from --config or SIGNOFF_CONFIG, or None if neither is set."""
    path = click.get_current_context().meta.get(_CONFIG_META_KEY) or os.environ.get("SIGNOFF_CONFIG")
    return Path(path) if path else None


def load_cli_settings(*, only_readable: bool = False) -> Settings:
    """Load the settings for the current command, and register their secrets for masking."""
    from feedback.settings import load_settings

    loaded_settings = load_settings(get_config_path(), only_readable=only_readable)
    register_secrets(loaded_settings.get_secrets())
    return loaded_settings


def open_ledger(loaded_settings: Settings) -> Ledger:
    """Open the configured ledger, and close it when the current command ends."""
    from proposals.ledger import Ledger

    return click.get_current_context().with_resource(Ledger.open(loaded_settings.database))


def connect_client() -> Client:
    """Return a client of the daemon at SIGNOFF_URL or, if that is unset, a client that opens the ledger directly."""
    if get_daemon_url():
        return click.get_current_context().with_resource(connect())
    from feedback.server.declarations import OPERATIONS
    from proposals.client.local import create_local_client
    from proposals.operations import Operations

    loaded_settings = load_cli_settings()
    return create_local_client(Operations(open_ledger(loaded_settings), loaded_settings), OPERATIONS)


def install_stop_handlers() -> threading.Event:
    """Return an event that is set on SIGTERM, SIGINT or SIGHUP."""
    stop = threading.Event()
    for signal_number in (*_STOP_SIGNALS, signal.SIGHUP):
        # Keep ignoring SIGHUP under nohup.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: stop.set())
    return stop


def install_shutdown_timer(timeout_seconds: float, on_signal: Callable[[], None]) -> threading.Event:
    """Return an event that is set on SIGTERM or SIGINT, after `on_signal` is called.

    The process exits with status 0 `timeout_seconds` later, so its work must be safe to abort. A thread receives the
    signal, because Python runs no signal handler while blocked on a DNS lookup or a database lock.
    """
    stop = threading.Event()
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)

    def wait_for_signal() -> None:
        while os.read(read_fd, 1)[0] not in _STOP_SIGNALS:
            pass
        on_signal()
        stop.set()
        time.sleep(timeout_seconds)
        os._exit(0)

    threading.Thread(target=wait_for_signal, name="signals", daemon=True).start()
    return stop
