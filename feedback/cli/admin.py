"""The operator's commands: `run`, `status`, `doctor`, `service` and `completion`."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from feedback.cli.options import get_config_path, install_shutdown_timer, json_option, load_cli_settings, open_ledger
from feedback.cli.output import print_json, print_lines, start_logging
from proposals.errors import InputError
from proposals.masking import escape_hidden_characters
from proposals.times import format_iso_time

if TYPE_CHECKING:
    from feedback.admin.status import Health
    from feedback.tracker.checks import Finding

SHUTDOWN_TIMEOUT_SECONDS = 1.2  # the cycle is then aborted, which is safe at every step

MAX_LISTED_WRITES = 20


@click.command()
@click.option("--once", is_flag=True, help="Run one cycle, and exit 0 if it completed.")
def run(once: bool) -> None:
    """Run the daemon, which files proposals and reads verdicts.

    \b
    Examples:
      signoff run
      signoff run --once
    """
    from feedback.daemon.supervisor import Supervisor

    supervisor = Supervisor()
    stop = (
        None if once else install_shutdown_timer(SHUTDOWN_TIMEOUT_SECONDS, supervisor.notify_stopping)
    )  # before the slow imports

    from feedback.admin.status import assess_health, render_prometheus_metrics
    from feedback.daemon.main_loop import run_once, run_service, wait_for_ledger
    from feedback.tracker import get_tracker_traits

    loaded_settings = load_cli_settings()
    _tune_process()
    start_logging(loaded_settings.log_format)
    with _add_config_path_to_errors():
        loaded_settings.require_tracker()
        with supervisor:
            if stop is None:
                run_once(open_ledger(loaded_settings), loaded_settings)
            elif ledger := wait_for_ledger(loaded_settings, stop, supervisor):

                def render_metrics() -> str:
                    return render_prometheus_metrics(
                        assess_health(ledger, loaded_settings, time.time()), get_tracker_traits(loaded_settings)
                    )

                with ledger:
                    run_service(ledger, loaded_settings, stop, supervisor, render_metrics)


@contextmanager
def _add_config_path_to_errors() -> Iterator[None]:
    """Append the settings file's path to an InputError, since a reader of the journal did not pass --config."""
    from proposals.settings import find_config, layers

    config_file = find_config(get_config_path())
    try:
        yield
    except InputError as error:
        if config_file is None:
            raise
        raise InputError(f"{error}\nThe settings are in {layers.get_original_path(config_file)}.") from None


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the daemon's health, and exit 1 if it is unhealthy.

    Reads only the ledger, not the tracker.

    \b
    Examples:
      signoff status
      signoff status --json
    """
    from feedback.admin.status import assess_health

    loaded_settings, now = load_cli_settings(), time.time()
    health = assess_health(open_ledger(loaded_settings), loaded_settings, now)
    if as_json:
        print_json([health.to_json()])
    else:
        print_lines(_format_health(health, now))
    if not health.healthy:
        click.get_current_context().exit(1)


def _format_health(health: Health, now: float) -> Iterator[str]:
    """Yield the lines of the text output of `signoff status`."""
    last_poll_at, budget = health.last_good_poll, health.rate_budget
    counts = ", ".join(f"{count} {name}" for name, count in health.counts.items() if count)
    yield "Healthy." if health.healthy else "Unhealthy:"
    yield from (f"  {problem}" for problem in health.problems)
    yield f"Ledger:         {health.ledger}"
    yield "Last good poll: " + (
        "never" if last_poll_at is None else f"{format_iso_time(last_poll_at)} ({now - last_poll_at:.0f} s ago)"
    )
    yield f"Proposals:      {counts or 'none'}"
    if budget:
        kinds = [kind for kind in ("requests", "points") if budget[f"{kind}_limit"]]
        remaining = ", ".join(f"{budget[f'{kind}_left']} of {budget[f'{kind}_limit']} {kind}" for kind in kinds)
        yield f"Rate budget:    {remaining} left"
    yield f"Writes:         {health.pending_writes} to send, {len(health.stuck_writes)} failing"
    for write in health.stuck_writes[:MAX_LISTED_WRITES]:
        yield f"  {write.issue}: {write.kind} failed {write.failures} time(s): {write.error}"
    if len(health.stuck_writes) > MAX_LISTED_WRITES:
        yield "  (--json lists the rest)"
    if waiting := [reason for reason in health.not_reaching_owner if reason not in health.problems]:
        yield "Not reaching the owner:"
        yield from (f"  {reason}" for reason in waiting)


@click.command()
@click.option("--live", is_flag=True, help="Also file a test proposal, and verify that an owner's verdicts count.")
@click.option(
    "--wait", type=click.IntRange(1, 86_400), default=600, help="Seconds to wait for the owner. Default: 600."
)
@json_option
def doctor(live: bool, wait: int, as_json: bool) -> None:
    """Check the installation, and suggest fixes.

    Exits 1 if a check failed. Run it as the daemon's user.

    \b
    Examples:
      signoff doctor
      signoff doctor --live
    """
    from feedback.admin.doctor import run_diagnostics

    if not _print_findings(run_diagnostics(get_config_path()), as_json) or (
        live and not _print_findings(_run_smoke_test(wait, as_json), as_json)
    ):
        click.get_current_context().exit(1)


def _run_smoke_test(timeout_seconds: int, as_json: bool) -> Iterator[Finding]:
    """Run the smoke test of `doctor --live`, waiting `timeout_seconds` for the owner, and yield its findings."""
    from feedback.admin.smoke_test import OperatorConsole, run_smoke_test
    from feedback.tracker.workspace_checks import require_workspace

    def prompt_yes_no(question: str) -> bool | None:
        if as_json or not sys.stdin.isatty():
            return None
        answer = click.prompt(question, type=click.Choice(["y", "n", "?"], case_sensitive=False), default="?", err=True)
        return {"y": True, "n": False}.get(answer)

    loaded_settings = load_cli_settings()
    workspace = require_workspace(open_ledger(loaded_settings), loaded_settings)
    # Raise KeyboardInterrupt, so that the test issues are archived.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    yield from run_smoke_test(
        loaded_settings,
        workspace,
        timeout_seconds,
        OperatorConsole(lambda text: click.echo(escape_hidden_characters(text), err=True), prompt_yes_no),
    )


def _print_findings(findings: Iterable[Finding], as_json: bool) -> bool:
    """Print `findings`, and return True if none failed."""
    passed, line_separator = True, "\n" + " " * 22
    for finding in findings:
        passed &= finding.level != "failed"
        if as_json:
            print_json([asdict(finding)])
        else:
            lines = finding.detail.split("\n") + ([f"Fix: {finding.fix}"] if finding.fix else [])
            print_lines([f"{finding.level:8} {finding.check:12} {line_separator.join(lines)}"])
    return passed


@click.command()
@click.option("--install", is_flag=True, help="Write the files instead of printing them. Settings are kept.")
@click.option("--root", type=click.Path(path_type=Path, file_okay=False), help="Install under this root, not /.")
@click.option(
    "--dir",
    "unit_directory",
    type=click.Path(path_type=Path, file_okay=False),
    help="Write only the units, to this directory.",
)
@click.option("--program", type=click.Path(path_type=Path), help="The units' signoff executable. Default: this one.")
def service(install: bool, root: Path | None, unit_directory: Path | None, program: Path | None) -> None:
    """Print or install the systemd units.

    They define the daemon with its own user, its socket, and a worker for each
    agent's user.

    \b
    Examples:
      signoff service
      sudo signoff service --install
      signoff service --dir units
    """
    from feedback.admin.systemd import (
        DAEMON_USER,
        build_support_files,
        build_unit_files,
        find_inaccessible_path,
        get_signoff_command,
        install_file,
    )
    from proposals.settings.layers import SYSTEM_CONFIG_PATH

    if root and unit_directory:
        raise click.UsageError("Pass either --root or --dir, not both.")
    command = [str(program.absolute())] if program else get_signoff_command()
    files = build_unit_files(command) + ([] if unit_directory else build_support_files())
    if inaccessible_path := find_inaccessible_path(command[0]):
        click.echo(
            f"Warning: the daemon will not be able to access {inaccessible_path}. Install signoff under /opt.", err=True
        )
    if not (install or root or unit_directory):
        print_lines(f"# {file.path}\n{file.text}" for file in files)
        return
    root = root or Path("/")
    for file in files:
        target = unit_directory / file.path.name if unit_directory else root / file.path.relative_to("/")
        print_lines([f"{'Wrote' if install_file(file, target) else 'Kept'} {target}"])
    if not unit_directory:
        print_lines(
            [
                "Next, as root:",
                "  systemd-sysusers signoff.conf && systemd-tmpfiles --create signoff.conf",
                f"  runuser -u {DAEMON_USER} -- {' '.join(command)} setup --config {SYSTEM_CONFIG_PATH}",
                "  systemctl daemon-reload && systemctl enable --now signoff.service",
            ]
        )


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), metavar="SHELL")
def completion(shell: str) -> None:
    """Print the completion script for bash, zsh or fish.

    Load it from the shell's start-up file. bash must be 4.4 or later, and zsh
    needs compinit first.

    \b
    Examples:
      eval "$(signoff completion bash)"
      eval "$(signoff completion zsh)"
      signoff completion fish > ~/.config/fish/completions/signoff.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    completion_class = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    root = click.get_current_context().find_root().command
    # Pass the program name explicitly: under `python -m feedback`, click would detect the wrong one.
    click.echo(completion_class(root, {}, "signoff", "_SIGNOFF_COMPLETE").source())


def _tune_process() -> None:
    """Configure threading for `signoff run`.

    Call it before numpy is imported. The changes are process-wide, so library code must not call it.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle BLAS threads busy-wait
    # A poll releases the GIL at each row and packet, and during a large submission waits this long to reacquire it.
    sys.setswitchinterval(0.0005)
