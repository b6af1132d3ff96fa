"""Generate and install the systemd units and their supporting configuration files."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from proposals.errors import InputError, SignoffError
from proposals.settings.layers import (
    MISSING_CREDENTIAL_TEXT,
    SYSTEM_CONFIG_PATH,
    SYSTEM_STATE_DIRECTORY,
    WORKER_CONFIG_DIRECTORY,
)

DAEMON_USER = "signoff"
AGENT_GROUP = "signoff-agents"  # the group that may use the socket
AGENT_SOCKET_PATH = "/run/signoff/agent.sock"

_DAEMON_UNIT = f"""\
[Unit]
Description=signoff daemon
Wants=network-online.target
Requires=signoff.socket
After=network-online.target signoff.socket
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={{command}} run
User={DAEMON_USER}
Group={DAEMON_USER}
# The settings hold the Linear credential. `setup`, `status` and `doctor` read the same file.
LoadCredential=config.toml:{SYSTEM_CONFIG_PATH}
SetCredential=config.toml:{MISSING_CREDENTIAL_TEXT}
Environment=SIGNOFF_CONFIG=%d/config.toml
# One search is too small to share out, and waits for its slowest thread on a busy machine.
Environment=OPENBLAS_NUM_THREADS=1
# Return the memory of a large submission to the system.
Environment=MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=1048576
StateDirectory=signoff
StateDirectoryMode=0700
UMask=0077
WatchdogSec=60
Restart=always
RestartSec=5
# Bad settings do not mend themselves.
RestartPreventExitStatus=2
TimeoutStopSec=10
SyslogIdentifier=signoff

CapabilityBoundingSet=
LockPersonality=yes
NoNewPrivileges=yes
PrivateDevices=yes
PrivateTmp=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
ProtectSystem=strict
RemoveIPC=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallFilter=~@privileged @resources
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""

_SOCKET_UNIT = f"""\
[Unit]
Description=signoff socket for agents
# Open while the daemon runs or restarts, and no longer: a client must not start one that was stopped or has failed.
# So no unit but the daemon may want or require this one.
StopWhenUnneeded=yes

[Socket]
ListenStream={AGENT_SOCKET_PATH}
SocketUser={DAEMON_USER}
SocketGroup={AGENT_GROUP}
SocketMode=0660
DirectoryMode=0755
"""

_WORKER_UNIT = f"""\
[Unit]
Description=signoff worker for the user %i
# Stops before the daemon does, so that its last job is recorded.
After=signoff.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={{command}} work
User=%i
SupplementaryGroups={AGENT_GROUP}
WorkingDirectory=-~
Environment=SIGNOFF_URL=unix://{AGENT_SOCKET_PATH}
# The settings may hold keys, so only root can read the file, and only this worker its copy.
LoadCredential=config.toml:{WORKER_CONFIG_DIRECTORY}/%i.toml
SetCredential=config.toml:{MISSING_CREDENTIAL_TEXT}
Environment=SIGNOFF_CONFIG=%d/config.toml
Restart=always
RestartSec=5
RestartPreventExitStatus=2
# The worker hears first, and stops its own handler.
KillMode=mixed
SyslogIdentifier=signoff-worker
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""

_SYSUSERS_CONFIG = f"""\
u {DAEMON_USER} - "signoff daemon" {SYSTEM_STATE_DIRECTORY}
g {AGENT_GROUP} -
"""

# `setup` runs before the daemon's first start, so the directories must exist before StateDirectory applies.
_TMPFILES_CONFIG = f"""\
d {SYSTEM_STATE_DIRECTORY} 0700 {DAEMON_USER} {DAEMON_USER}
d {PurePosixPath(SYSTEM_CONFIG_PATH).parent} 0750 root {DAEMON_USER}
z {SYSTEM_CONFIG_PATH} 0600 {DAEMON_USER} {DAEMON_USER}
d {WORKER_CONFIG_DIRECTORY} 0700 root root
z {WORKER_CONFIG_DIRECTORY}/*.toml 0600
"""

_INITIAL_SETTINGS = f"""\
# `signoff setup` adds the owners, the team and the credential.
database = "sqlite:///{SYSTEM_STATE_DIRECTORY}/ledger.db"
"""

_INACCESSIBLE_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # ProtectHome, PrivateTmp


@dataclass(frozen=True, slots=True)
class InstallFile:
    """The absolute path and content of a file to install."""

    path: PurePosixPath
    text: str
    is_settings: bool = False  # if true, the file has mode 0600 and is never overwritten


def build_unit_files(command: Sequence[str]) -> list[InstallFile]:
    """Return the daemon, socket and worker units. `command` is the argument list that starts signoff."""
    command_line, unit_directory = " ".join(map(_quote_argument, command)), PurePosixPath("/etc/systemd/system")
    return [
        InstallFile(unit_directory / "signoff.service", _DAEMON_UNIT.format(command=command_line)),
        InstallFile(unit_directory / "signoff.socket", _SOCKET_UNIT),
        InstallFile(unit_directory / "signoff-worker@.service", _WORKER_UNIT.format(command=command_line)),
    ]


def build_support_files() -> list[InstallFile]:
    """Return the sysusers, tmpfiles and settings files that the units depend on."""
    return [
        InstallFile(PurePosixPath("/etc/sysusers.d/signoff.conf"), _SYSUSERS_CONFIG),
        InstallFile(PurePosixPath("/etc/tmpfiles.d/signoff.conf"), _TMPFILES_CONFIG),
        InstallFile(PurePosixPath(SYSTEM_CONFIG_PATH), _INITIAL_SETTINGS, is_settings=True),
    ]


def _quote_argument(argument: str) -> str:
    """Escape `argument` for an `ExecStart` line. Raise `InputError` if it has an unsupported character."""
    if not argument.isprintable() or re.search(r"""["'\\$]""", argument):
        raise InputError(f"systemd cannot run {argument!r}: its path has a quote, backslash, $ or control character.")
    argument = argument.replace("%", "%%")
    return f'"{argument}"' if " " in argument else argument


def get_signoff_command() -> list[str]:
    """Return the argument list that starts this installation: its console script, or else `python -m feedback`."""
    script = Path(sys.executable).with_name("signoff")
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-I", "-m", "feedback"]


def find_inaccessible_path(program: str) -> Path | None:
    """Return the first path that `program` requires and the daemon unit's sandboxing hides, or None."""
    required_paths = [Path(program), Path(program).resolve()]
    if program == get_signoff_command()[0]:
        required_paths += [Path(sys.executable).resolve(), Path(__file__)]
    return next((path for path in required_paths if any(map(path.is_relative_to, _INACCESSIBLE_DIRECTORIES))), None)


def install_file(file: InstallFile, target: Path) -> bool:
    """Write `file` to `target` and return True. Return False without writing if it is a settings file that exists."""
    with _translate_write_errors(target):
        if file.is_settings and os.path.lexists(target):
            return False
        target.parent.parent.mkdir(parents=True, exist_ok=True)
        target.parent.mkdir(mode=0o700 if file.is_settings else 0o755, exist_ok=True)
        with target.open("x" if file.is_settings else "w", encoding="utf-8") as stream:
            os.fchmod(stream.fileno(), 0o600 if file.is_settings else 0o644)
            stream.write(file.text)
    return True


@contextmanager
def _translate_write_errors(target: Path) -> Iterator[None]:
    """Convert an `OSError` raised in the block to a `SignoffError` that names `target`."""
    try:
        yield
    except OSError as error:
        hint = " Run this as root." if isinstance(error, PermissionError) else ""
        raise SignoffError(f"Cannot write {target}: {error.strerror}.{hint}") from None
