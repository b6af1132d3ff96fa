"""Finds passwords in command-line options whose meaning depends on the program, such as `curl -u` and `mysql -p`."""

import re
from collections.abc import Iterator

from proposals.masking.commands import is_command_position
from proposals.masking.literals import LiteralReader
from proposals.masking.names import PASSWORD, Threshold
from proposals.masking.span import Span
from proposals.masking.values import classify_value

_ARGUMENT_GAP = r"""(?:["'], ?| {1,8})"""  # in a command line, or in a list of arguments
_USER_OPTION = rf"(?:-[A-Za-z]{{,5}}[uU]|--(?:proxy-)?user|--auth|-a)(?:=|{_ARGUMENT_GAP})?"
_PASSWORD_OPTIONS = {
    program: option
    for programs, option in (
        ("mysql mysqldump mysqladmin mysqlimport mariadb mariadb-dump 7z", "-p"),
        ("sshpass login mongo mongosh mongodump mongorestore", rf"-p{_ARGUMENT_GAP}?"),
        ("redis-cli valkey-cli", f"-a{_ARGUMENT_GAP}"),
        ("sqlcmd bcp zip unzip mosquitto_pub mosquitto_sub", f"-P{_ARGUMENT_GAP}"),
        ("ldapsearch ldapadd ldapmodify ldapdelete", f"-w{_ARGUMENT_GAP}"),
    )
    for program in programs.split()
}
_HTTP_CLIENTS = ("curl", "http", "xh", "smbclient")
_PROGRAMS = "|".join([*_PASSWORD_OPTIONS, *_HTTP_CLIENTS])
_PIPED_PASSWORD = re.compile(
    r"""echo (?:-n )?(?P<quote>["']?)(?:\w{1,40}:)?(?P<secret>[^\n"']{1,200}?)(?P=quote) ?\| ?"""
    r"(?:(?:sudo )?chpasswd|sudo -S|[\w ./:-]{1,200}? --password-stdin)"
)
_LOGIN_CLIENT = re.compile(r"""\b(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|az|oc|cf)["',\s]++$""")
_OPTION = re.compile(r"""(?<=[\s"'])-[-A-Za-z]""")
_TOKEN = re.compile(
    rf"""(?<![\w.])(?<!\w-)(?P<program>{_PROGRAMS})(?=[ "'])|(?P<option>{_OPTION.pattern})|(?<![\\,])\n|; |&&|\| """
)


def _is_invocation(text: str, token: re.Match[str]) -> bool:
    """Return whether the program name in `token` is run, rather than passed as an argument."""
    if token["program"] == "login":
        return bool(_LOGIN_CLIENT.search(text, max(0, token.start() - 40), token.start()))
    return is_command_position(text, token.start())


def find_option_secrets(text: str) -> Iterator[Span]:
    if "|" in text:
        for piped in _PIPED_PASSWORD.finditer(text):
            yield from classify_value(text, *piped.span("secret"), PASSWORD)
    if not _OPTION.search(text):
        return
    reader, program, is_command = LiteralReader(text), "", False
    for token in _TOKEN.finditer(text):
        if token["program"]:
            if _is_invocation(text, token):
                program, is_command = token["program"], True
            elif not (program and is_command):
                # In prose or after an unknown wrapper, a name that an option follows may still be a program.
                is_candidate = token["program"] in _HTTP_CLIENTS or text.startswith(" -", token.end())
                program, is_command = token["program"] if is_candidate else "", False
        elif not token["option"]:
            program = ""
        elif program in _PASSWORD_OPTIONS:
            if option := re.compile(_PASSWORD_OPTIONS[program]).match(text, token.start()):
                literal = reader.read_literal(option.end())
                if not text.startswith("-", literal.start):
                    name = PASSWORD if is_command else PASSWORD.require_threshold(Threshold.MIXED)
                    yield from classify_value(text, literal.start, literal.end, name)
                if program == "sshpass":
                    program = ""  # later options belong to the command that it runs
        elif option := re.compile(_USER_OPTION).match(text, token.start()):
            literal = reader.read_literal(option.end())
            if user := re.compile(r"[\w.@${}\\+-]{,200}+:(?!//)").match(text, literal.start, literal.end):
                # For other programs the argument may be user:group or host:path.
                name = PASSWORD if program else PASSWORD.require_threshold(Threshold.RANDOM)
                yield from classify_value(text, user.end(), literal.end, name)
                if program and user.end() >= literal.end - 1:  # an API key as the user name, with no password
                    yield from classify_value(
                        text, user.start(), user.end() - 1, name.require_threshold(Threshold.LONG_RANDOM)
                    )
