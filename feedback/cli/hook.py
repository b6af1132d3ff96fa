"""`signoff hook`. A coding agent may run the tool if its hook crashes or is too slow, so every failure here denies."""

import json
import os
import re
import select
import signal
import sys
import threading

import click

from feedback.cli.options import get_config_path
from proposals.masking import mask_text

_GRACE_SECONDS = 5
_WITHDRAW_SECONDS = 3
_MAX_INPUT_BYTES = 2**24  # above the limit for an event, so that an oversized event can still be identified
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_RETRY_ADVICE = "Make exactly the same call again later."


@click.command()
@click.option(
    "--wait",
    type=click.FloatRange(0, 86400),
    default=50,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the owner. Keep it ten seconds under the hook's timeout.",
)
def hook(wait: float) -> None:
    """Ask the owner before a coding agent's tool runs.

    Reads a PermissionRequest or PreToolUse event on standard input, and prints the
    decision. Any error denies.

    \b
    Examples:
      signoff hook --wait 590 < event.json
    """

    event_data = bytearray()
    try:
        _answer_event(event_data, wait)
    except BaseException as error:  # noqa: BLE001
        try:
            reason = mask_text(f"Not run: the approval hook is broken ({error}). Tell the user.")
            click.echo(reason, err=True)
            click.echo(_format_decision(event_data, False, reason))
        finally:
            sys.exit(2)  # the only status that blocks the tool


def _format_decision(event_data: bytearray, allowed: bool, reason: str) -> str:
    """Return the reply to the event in `event_data`, which may be incomplete or invalid.

    An unidentified event gets the `PreToolUse` format, because only that event runs the tool after an invalid reply.
    """
    behavior = "allow" if allowed else "deny"
    output: dict[str, object]
    if _is_permission_request(event_data):
        decision = {"behavior": behavior} | ({} if allowed else {"message": reason})
        output = {"hookEventName": "PermissionRequest", "decision": decision}
    else:
        output = {"hookEventName": "PreToolUse", "permissionDecision": behavior, "permissionDecisionReason": reason}
    return json.dumps({"hookSpecificOutput": output})


def _is_permission_request(event_data: bytearray) -> bool:
    try:
        event = json.loads(event_data)
    except ValueError, RecursionError:
        prefix = event_data.partition(b'"tool_input"')[0]  # the model controls the keys inside `tool_input`
        return re.search(rb'"hook_event_name"\s*:\s*"PermissionRequest"', prefix) is not None
    return isinstance(event, dict) and event.get("hook_event_name") == "PermissionRequest"


def _answer_event(event_data: bytearray, wait_seconds: float) -> None:
    """Read standard input into `event_data`, and print the decision."""

    def format_denial(cause: object, advice: str) -> str:
        reason = f"Not run: the owner could not be asked ({cause}). {advice} Do not work around it."
        return _format_decision(event_data, False, mask_text(reason))

    def exit_with_denial(*_: object) -> None:
        try:
            os.write(1, f"{format_denial('signoff did not answer in time', _RETRY_ADVICE)}\n".encode())
        finally:
            os._exit(0)  # an exception would run cleanup that waits for the unresponsive daemon

    def cancel_wait(*_: object) -> None:
        _ignore_stop_signals()
        signal.setitimer(signal.ITIMER_REAL, _WITHDRAW_SECONDS)
        raise KeyboardInterrupt  # withdraws the request as it propagates

    signal.signal(signal.SIGALRM, exit_with_denial)
    try:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, cancel_wait)
        threading.Thread(target=_stop_when_output_closes, daemon=True).start()
        signal.setitimer(signal.ITIMER_REAL, wait_seconds + _GRACE_SECONDS)
        while len(event_data) < _MAX_INPUT_BYTES and (chunk := os.read(0, 2**16)):
            event_data += chunk
        # The imports follow the read, so that their failure is reported in the event's format. They are not timed.
        remaining_seconds, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        from proposals.client.agent import Agent
        from proposals.client.hook import MAX_EVENT_BYTES, decide_event
        from proposals.model.parsing import parse_json

        signal.setitimer(signal.ITIMER_REAL, remaining_seconds)
        if len(event_data) > MAX_EVENT_BYTES:
            output = format_denial("the call is too large to show", "Split it into smaller calls.")
        else:
            event = parse_json(event_data.decode("utf-8-sig"), "the event")
            with Agent(config=get_config_path()) as agent:
                output = _format_decision(event_data, *decide_event(agent, event, wait_seconds))
        _ignore_stop_signals()
    except KeyboardInterrupt:
        output = format_denial("the hook was stopped", _RETRY_ADVICE)
    except ImportError:
        raise
    except Exception as error:  # noqa: BLE001
        _ignore_stop_signals()
        output = format_denial(error, "Tell the user that the approval hook is failing.")
    signal.setitimer(signal.ITIMER_REAL, 0)
    click.echo(output)


def _ignore_stop_signals() -> None:
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)


def _stop_when_output_closes() -> None:
    """Send SIGHUP to the main thread once nothing can read the decision, as after the coding agent is killed."""
    poller = select.poll()
    poller.register(1, 0)  # errors and hang-ups are reported whatever the mask
    poller.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)
