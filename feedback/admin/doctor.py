"""The diagnostic checks of `signoff doctor`. Nothing is written to the tracker."""

import grp
import os
import pwd
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feedback.admin.systemd import AGENT_GROUP, AGENT_SOCKET_PATH
from feedback.daemon import notify
from feedback.settings import Settings, find_config, load_settings
from feedback.tracker import get_tracker_traits, open_tracker
from feedback.tracker.checks import (
    RUN_SETUP_HINT,
    Finding,
    ManagedTracker,
    build_failed_finding,
    build_ok_finding,
)
from feedback.tracker.display_labels import DisplayLabel
from feedback.tracker.protocol import FAR_FUTURE, CredentialError, PollResult, TrackerError
from feedback.tracker.workspace import Workspace, check_identity
from feedback.tracker.workspace_checks import find_inactive_owners, require_workspace
from proposals.errors import InputError, SignoffError
from proposals.ledger import Ledger
from proposals.ledger.sqlite import SQLite
from proposals.matching import model_files
from proposals.matching.wording import EmbeddingEncoder
from proposals.settings.layers import SYSTEM_STATE_DIRECTORY, WORKER_CONFIG_DIRECTORY
from proposals.settings.matching import get_model_directory
from proposals.worker.handlers import build_handlers

_ISOLATION_FIX = "Run the daemon under its own user (`signoff service`), and give the agent only SIGNOFF_URL."

_LEXICAL_ONLY_WARNING = "Only words are matched, which misses more rewordings"
_MODEL_DOWNLOAD_FIX = (
    "Run `signoff setup` where it can reach the model hub, or point matching.model at a directory with "
    f"{model_files.TOKENIZER_FILE} and {model_files.WEIGHTS_FILE} from {model_files.REPOSITORY}. "
    "Then restart the daemon."
)


def run_diagnostics(config_path: Path | None) -> Iterator[Finding]:
    """Run every check in dependency order and yield the findings. Stop early if the settings are invalid.

    `config_path` is the settings file, or None for the default lookup.
    """
    try:
        config, settings = find_config(config_path), load_settings(config_path)
        settings.require_tracker()
    except InputError as error:
        yield build_failed_finding(
            "settings", error, "Correct the settings, or run `signoff setup`. The other checks were skipped."
        )
        return
    yield build_ok_finding("settings", f"Read from {config or 'the environment'}.")
    yield _check_notifications(settings)
    yield from _check_handlers(settings)
    workspace = ledger_path = None
    try:
        with Ledger.open(settings.database) as ledger:
            ledger_path = ledger.backend.path if isinstance(ledger.backend, SQLite) else None
            workspace = require_workspace(ledger, settings)
        yield build_ok_finding("ledger", ledger.name)
    except SignoffError as error:
        yield build_failed_finding("ledger", error, f"Check `database`. {RUN_SETUP_HINT}")
    yield check_similarity_matching(settings)
    yield from check_file_permissions(settings, config, ledger_path)
    yield check_process_isolation(settings, ledger_path)
    with open_tracker(settings) as tracker:
        try:
            yield from _check_tracker(tracker, workspace)
        except CredentialError as error:
            yield build_failed_finding(
                "credential", error, "Put a valid credential in the settings, and restart the daemon."
            )
        except TrackerError as error:
            yield build_failed_finding(
                "connection", error, f"Check {tracker.traits.section}.url and the network, or try again later."
            )


def _check_notifications(settings: Settings) -> Finding:
    if not settings.notify.urls:
        return build_ok_finding(
            "notify",
            f"Disabled. Enable notify.codes if an agent has an owner's {get_tracker_traits(settings).name} access.",
        )
    try:
        notify.validate_urls(settings.notify)
    except InputError as error:
        return build_failed_finding("notify", error, "Install signoff[notify], and set notify.urls to Apprise URLs.")
    return build_ok_finding("notify", f"{len(settings.notify.urls)} URL(s) in notify.urls are valid.")


def _check_handlers(settings: Settings) -> Iterator[Finding]:
    """Build the configured handlers as `signoff work` does, without running them, and yield the finding."""
    try:
        if kinds := build_handlers(settings.handlers):
            yield build_ok_finding("handlers", f"Configured job kinds: {', '.join(kinds)}.")
    except InputError as error:
        yield build_failed_finding(
            "handlers", error, "Correct [handlers]. Use absolute paths; a command needs `chmod +x`."
        )


def _check_tracker(tracker: ManagedTracker, workspace: Workspace | None) -> Iterator[Finding]:
    """Check the API and the credential and, if `workspace` is pinned, the identity, owners and container."""
    yield from tracker.check_api()  # runs first, because an API change would cause every later check to fail
    label_ids = workspace.label_ids if workspace else []
    poll = tracker.poll(workspace.identities if workspace else [], FAR_FUTURE, FAR_FUTURE, label_ids)
    yield build_ok_finding("credential", f"{tracker.traits.name} accepts the credential.")
    if workspace is None:
        return
    try:
        check_identity(workspace, poll.viewer_id)
    except InputError as error:
        yield build_failed_finding("identity", error, f"Use a separate tracker user for signoff. {RUN_SETUP_HINT}")
        return
    yield build_ok_finding("identity", "signoff runs as the pinned tracker user, who is not an owner.")
    yield _check_owners(tracker, workspace)
    yield from tracker.check_container(workspace, poll.label_names)
    yield _check_display_labels(workspace, poll)


def _check_display_labels(workspace: Workspace, poll: PollResult) -> Finding:
    """Return a warning if a display label was never created, or is deleted or retired."""
    usable_ids, pinned_ids = poll.label_names.keys() - poll.retired_label_ids, workspace.display_labels or {}
    if missing := ", ".join(f"'{label}'" for label in DisplayLabel if pinned_ids.get(label) not in usable_ids):
        detail = f"Verdicts still count, but the issue list cannot show these missing or retired labels: {missing}."
        fix = f"Allow signoff to create labels, or create or restore them yourself. {RUN_SETUP_HINT}"
        return Finding("list labels", "warning", detail, fix)
    return build_ok_finding("list labels", "The labels that show each issue's status exist.")


def _check_owners(tracker: ManagedTracker, workspace: Workspace) -> Finding:
    """Return a warning if some owners are inactive, and a failure if all are."""
    inactive = find_inactive_owners(tracker, workspace)
    active_names = ", ".join(owner.name for owner in workspace.owners if owner not in inactive)
    if not inactive:
        return build_ok_finding("owners", f"Active: {active_names}.")
    inactive_names = ", ".join(f"{owner.name} ({owner.listed_as})" for owner in inactive)
    detail = f"Deactivated or deleted: {inactive_names}. Active: {active_names or 'nobody'}."
    fix = f"Reactivate them, or change `owners`. {RUN_SETUP_HINT}"
    return Finding("owners", "warning" if active_names else "failed", detail, fix)


def check_file_permissions(settings: Settings, config_path: Path | None, ledger_path: Path | None) -> Iterator[Finding]:
    """Check that other users can neither read secrets nor modify the settings or the ledger."""
    forbidden_bits: dict[Path, int] = {}  # the mode bits that must be clear, by path
    if config_path:
        text = config_path.read_text("utf-8-sig")
        forbidden_bits[config_path] = 0o077 if any(secret in text for secret in settings.get_secrets()) else 0o022
    if ledger_path:
        forbidden_bits |= {Path(f"{ledger_path}{suffix}"): 0o077 for suffix in ("", "-wal", "-shm")}
    for directory in {path.absolute().parent for path in forbidden_bits}:
        if not directory.stat().st_mode & stat.S_ISVTX:
            forbidden_bits[directory] = 0o022  # write access to the directory allows replacing the file
    if socket := _find_socket(settings, ledger_path):
        forbidden_bits[socket] = 0o007
    is_secure = True
    for path, bits in forbidden_bits.items():
        if os.access(path, os.F_OK) and (mode := stat.S_IMODE(path.stat().st_mode)) & bits:
            is_secure = False
            fix = f"chmod {mode & ~bits:o} {shlex.quote(str(path))}"
            yield build_failed_finding("permissions", f"{path} is accessible to other users (mode {mode:o}).", fix)
    if readable_paths := _find_readable_worker_configs():
        fix = "As root, run `signoff service --install` and the commands that it prints, then restart the workers."
        yield Finding("permissions", "warning", f"Every user can read {', '.join(readable_paths)}.", fix)
    elif is_secure:
        yield build_ok_finding("permissions", "The settings and the ledger are protected from other users.")


def check_process_isolation(settings: Settings, ledger_path: Path | None) -> Finding:
    """Check that agents run as a different user from the daemon, and can reach it only through its server."""
    daemon_uid = ledger_path.stat().st_uid if ledger_path else os.geteuid()
    socket = _find_socket(settings, ledger_path)
    if any(settings.handlers.model_dump(exclude_defaults=True).values()):
        detail = (
            "The daemon's settings contain [handlers], so the agent's worker reads that file and can forge verdicts."
        )
        return Finding("wall", "warning", detail, f"Move [handlers] to the worker's own settings. {_ISOLATION_FIX}")
    if socket is None:
        if settings.server.listen:
            return build_ok_finding("wall", "Agents connect over TCP. Do not run them as the daemon's user.")
        detail = "There is no socket, so the agent shares the daemon's user and can write to the ledger."
        return Finding("wall", "warning", detail, _ISOLATION_FIX)
    if not os.access(socket, os.F_OK):
        return Finding(
            "wall", "warning", f"{socket} does not exist, so its permissions cannot be checked.", "Start the daemon."
        )
    if agent_users := _list_group_members(socket.stat().st_gid, daemon_uid):
        return build_ok_finding(
            "wall", f"Users other than the daemon's that can access the socket: {', '.join(agent_users)}."
        )
    detail = "No other user is in the socket's group, so an agent that connects may be sharing the daemon's user."
    return Finding(
        "wall", "warning", detail, f"Give the agent its own user in that group: usermod -aG {AGENT_GROUP} AGENT"
    )


def _find_readable_worker_configs() -> list[str]:
    """Return the paths of the world-readable worker settings files."""
    with suppress(OSError):
        if (directory := Path(WORKER_CONFIG_DIRECTORY)).stat().st_mode & stat.S_IXOTH:
            return sorted(str(path) for path in directory.glob("*.toml") if path.stat().st_mode & stat.S_IROTH)
    return []


def _find_socket(settings: Settings, ledger_path: Path | None) -> Path | None:
    """Return the path of the agent socket, if any. Under systemd the socket unit defines it, not the settings."""
    installed = os.access(AGENT_SOCKET_PATH, os.F_OK) and (
        ledger_path is None or ledger_path.is_relative_to(SYSTEM_STATE_DIRECTORY)
    )
    return settings.server.socket or (Path(AGENT_SOCKET_PATH) if installed else None)


def _list_group_members(gid: int, daemon_uid: int) -> list[str]:
    """Return the sorted names of the users in group `gid`, excluding root and `daemon_uid`."""
    supplementary_members: list[str] = []
    with suppress(KeyError):
        supplementary_members = grp.getgrgid(gid).gr_mem
    other_users = (user for user in pwd.getpwall() if user.pw_uid not in (0, daemon_uid))
    return sorted(user.pw_name for user in other_users if user.pw_gid == gid or user.pw_name in supplementary_members)


def check_similarity_matching(settings: Settings) -> Finding:
    """Report the similarity matching mode and, if embeddings are enabled, check their runtime and model files."""
    if not settings.matching.lookalikes:
        return build_ok_finding("lookalikes", "Disabled: only exact repeats are recognised.")
    if not settings.matching.embeddings:
        return build_ok_finding("lookalikes", "Only words are matched, because matching.embeddings is false.")
    if missing := model_files.diagnose_runtime():
        fix = f"{missing.remedy} and run `signoff setup`, or set matching.embeddings = false."
        return Finding("lookalikes", "warning", f"{_LEXICAL_ONLY_WARNING}: {missing.cause}.", fix)
    model_directory = get_model_directory(settings)
    try:
        if not model_files.is_model_installed(model_directory):
            return Finding(
                "lookalikes",
                "warning",
                f"{_LEXICAL_ONLY_WARNING}: there is no model in {model_directory}.",
                _MODEL_DOWNLOAD_FIX,
            )
        EmbeddingEncoder(model_directory)
    except model_files.ModelError as error:
        return build_failed_finding("lookalikes", error, _MODEL_DOWNLOAD_FIX)
    if not (settings.matching.model or model_files.has_pinned_checksums(model_directory)):
        detail = f"The model in {model_directory} is in use, but its checksums differ from the pinned checksums."
        return Finding(
            "lookalikes", "warning", detail, "Delete that directory, run `signoff setup`, and restart the daemon."
        )
    return build_ok_finding("lookalikes", f"Matching uses words and embeddings, with the model in {model_directory}.")
