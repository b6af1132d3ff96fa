"""Open the listening sockets: those inherited from systemd and those configured under [server]."""

import grp
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from feedback.settings import ServerSettings, split_address
from proposals.errors import InputError, SignoffError
from proposals.wire import is_loopback

BACKLOG = 512
_FIRST_INHERITED_FD = 3  # sd_listen_fds(3)


@dataclass(frozen=True)
class Listener:
    sock: socket.socket
    tls: ssl.SSLContext | None = None

    @property
    def needs_token(self) -> bool:
        return self.sock.family != socket.AF_UNIX

    @property
    def url(self) -> str:
        if not self.needs_token:
            return f"unix://{os.fsdecode(self.sock.getsockname())}"
        host, port = self.sock.getsockname()[:2]
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def open_listeners(settings: ServerSettings) -> Iterator[list[Listener]]:
    """Yield the open listeners. An inherited socket overrides the setting of the same type (Unix or TCP)."""
    with ExitStack() as stack:
        inherited = [stack.enter_context(sock) for sock in _take_inherited_sockets()]
        unix_listeners = [Listener(sock) for sock in inherited if sock.family == socket.AF_UNIX]
        tcp_listeners = [
            Listener(s, _configure_tcp_security(s.getsockname()[0], settings))
            for s in inherited
            if s.family != socket.AF_UNIX
        ]
        if settings.socket and not unix_listeners:
            unix_listeners = [
                Listener(stack.enter_context(_listen_on_unix_socket(settings.socket.absolute(), settings.group)))
            ]
        if settings.listen and not tcp_listeners:
            host, port = split_address(settings.listen)
            tls = _configure_tcp_security(host, settings)
            tcp_listeners = [Listener(stack.enter_context(_listen_on_tcp(host, port)), tls)]
        yield unix_listeners + tcp_listeners


def _take_inherited_sockets() -> list[socket.socket]:
    """Return the sockets from systemd socket activation, and unset LISTEN_PID and LISTEN_FDS."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    del os.environ["LISTEN_PID"]
    try:
        inherited = [
            socket.socket(fileno=_FIRST_INHERITED_FD + offset)
            for offset in range(int(os.environ.pop("LISTEN_FDS", "0")))
        ]
    except (OSError, ValueError) as error:
        raise InputError(f"LISTEN_FDS does not match the inherited sockets: {error}") from None
    for sock in inherited:
        sock.set_inheritable(False)
    return inherited


@contextmanager
def _listen_on_unix_socket(path: Path, group: str | int | None) -> Iterator[socket.socket]:
    """Listen at `path` with mode 0660 and `group`, and remove the socket file on exit."""
    gid = _resolve_group_id(group)
    with socket.socket(socket.AF_UNIX) as sock, ExitStack() as cleanup:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_stale_socket(path)
            sock.bind(str(path))
            cleanup.callback(path.unlink, missing_ok=True)
            # No client can connect before listen(), so the initial mode from the umask exposes nothing.
            os.chown(path, -1, gid)
            path.chmod(0o660)
            sock.listen(BACKLOG)
        except OSError as error:
            hint = f" The daemon's user must be in the group {group}." if group and error.errno == 1 else ""
            raise SignoffError(f"server.socket: cannot listen on {path}: {error.strerror or error}.{hint}") from None
        yield sock


def _resolve_group_id(group: str | int | None) -> int:
    """Return the numeric id of `group`, or -1 for None, which makes `os.chown` keep the group."""
    if group is None:
        return -1
    try:
        return int(group) if isinstance(group, int) or group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise InputError(f"server.group: this machine has no group '{group}'") from None


def _remove_stale_socket(path: Path) -> None:
    """Remove the socket at `path` if nothing listens on it. Raise if it is in use or is not a socket."""
    if not path.exists():
        return
    if not path.is_socket():
        raise InputError(f"server.socket: {path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise SignoffError(f"server.socket: another program is listening on {path}")


def _listen_on_tcp(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise SignoffError(f"server.listen: cannot listen on {host}:{port}: {error.strerror}") from None


def _configure_tcp_security(host: str, settings: ServerSettings) -> ssl.SSLContext | None:
    """Return the TLS context for a TCP listener on `host`, or None for plain HTTP on loopback.

    Raise InputError if `server.tokens` is empty, or a required certificate is missing or invalid.
    """
    if not settings.tokens:
        raise InputError('server.tokens is empty, and TCP needs one: write tokens = { source = "token" }')
    if not settings.tls_cert:
        if settings.tls_key or not is_loopback(host):
            raise InputError("server.tls_cert is not set: TCP needs TLS unless it is on loopback")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # a daemon must not prompt
    except OSError as error:
        raise InputError(f"server.tls_cert and server.tls_key: cannot load them as PEM: {error.strerror}") from None
    return context
