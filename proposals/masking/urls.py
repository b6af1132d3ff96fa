"""Finds credentials in the user information of URLs and data source names."""

import re
from collections.abc import Iterator

from proposals.masking.lexicon import count_random_characters
from proposals.masking.names import PASSWORD, SecretName, Threshold
from proposals.masking.span import Span
from proposals.masking.values import classify_literal, classify_value

_USER_INFO = re.compile(r"://(?P<user>[\w.~%+@${}-]{,256}+):(?P<rest>(?:(?!://)\S)*+)")
_TOKEN_USER = re.compile(r"://([\w-]{20,256}+)(?::(?:x-oauth-basic)?)?@")
_PORT = re.compile(r"""(?:[0-9]{1,5}|port|PORT)(?:[/?#"'),;]|$)|[/?#]""")
_AUTHORITY = re.compile(r"""[^/?#"'<>,;&|()]*+""")
_LATER_HOST = re.compile(r"""[^"'=,<>]*(?<!/)@(?=[\w\[])""")
_SPACED_PASSWORD_TAIL = re.compile(r"(?: [^\s@:/]{1,40}+){1,4}+(?=@[\w.-]++[:/])")
_DSN_HOST = re.compile(r"@(?:tcp[46]?|unix|cloudsql)\(")
_DSN_USER_INFO = re.compile(r"""(?<![^\s"'`=(+-])[\w.-]++:(?!//)(\S++)$""")
_ORACLE_USER_INFO = re.compile(r"(?:oracle:thin:|sqlplus (?:-\w )?)\w{1,128}+/([^\s@]{1,128}+)@")
_TOKEN = SecretName("token", Threshold.LONG_RANDOM)
_WEB_SCHEMES = ("http", "https", "ws", "wss", "ssh", "git", "ftp", "file")
_MAX_DSN_LENGTH = 200


def find_url_secrets(text: str) -> Iterator[Span]:
    if "@" not in text:
        return
    for match in _USER_INFO.finditer(text):
        yield from _find_url_password(text, match)
    for match in _TOKEN_USER.finditer(text):
        yield from classify_value(text, *match.span(1), _TOKEN)
    for match in _ORACLE_USER_INFO.finditer(text):
        yield from classify_value(text, *match.span(1), PASSWORD)
    previous_end = 0
    for host in _DSN_HOST.finditer(text):
        if user_info := _DSN_USER_INFO.search(text, max(previous_end, host.start() - _MAX_DSN_LENGTH), host.start()):
            yield from classify_literal(user_info[1], user_info.start(1), PASSWORD)
        previous_end = host.end()


def _find_url_password(text: str, match: re.Match[str]) -> Iterator[Span]:
    """Yield the password, which may contain "/", "?", "#" and "@". A mask never changes which host the URL names."""
    user, rest, start = match["user"], match["rest"], match.start("rest")
    if (at_index := rest.find("@")) < 0:
        if rest and not _PORT.match(rest) and (tail := _SPACED_PASSWORD_TAIL.match(text, match.end())):
            yield from classify_value(text, start, tail.end(), PASSWORD)
        return
    password = rest[:at_index]
    if rest.startswith(("@sha256:", "@sha512:"), at_index):  # image:tag@digest
        return
    if "@" in user and "/" in password and not count_random_characters(password):  # git@host:path@revision
        return
    is_web_url = text.endswith(_WEB_SCHEMES, 0, match.start())
    may_name_host = "." in user or user == "localhost"
    is_path = _PORT.match(password) and not password.isalnum()  # host:port/path@…
    if is_path and (is_web_url or password[0] not in "/?#"):
        may_be_password = "=" not in password and not (is_web_url and may_name_host)
        if may_be_password and count_random_characters(password):
            yield Span(start, start + at_index, "password", is_ambiguous=True)
        return
    if is_web_url and may_name_host and re.search("[/?#]", password):  # a client may read `user` as the host
        yield Span(start, start + at_index, "password", is_ambiguous=True)
        return
    authority = _AUTHORITY.match(rest, at_index)
    assert authority is not None
    at_index = rest.rindex("@", at_index, authority.end())
    yield from classify_literal(rest[:at_index], start, PASSWORD)
    host = rest[at_index + 1 : authority.end()]
    if not re.search(r"[.:]|^localhost$", host) and (later := _LATER_HOST.match(rest, authority.end())):
        yield Span(start, start + later.end() - 1, "password", is_ambiguous=True)  # either "@" may end the password
