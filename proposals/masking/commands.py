"""Decides whether the name of a program is in command position, or is an argument such as a container's name."""

import re

_LOOKBEHIND = 200
_ARGUMENT_SEPARATOR = re.compile(r"""["'],\s*+(?:[-+]\s*+)?["']|[ \t]\\\r?\n[-+]?[ \t]*+""")
_WRAPPER = (
    r"""\w++=(?:"[^"]*+"|'[^']*+'|\S*+)"""
    r"|(?:sudo|doas|env|exec|time|nohup|nice|xargs|if|then|else|do|[Rr]un|RUN|CMD)(?: -[ugn] \S++| -\S++)*+"
    r"|timeout \S++|sshpass -p ?\S++|ssh(?: -[ilopFJ] \S++| -\S++)*+ \S++"
    r"|(?:docker|podman)(?:[ -]compose)? (?:exec|run)"
    r"(?: --(?:rm|tty|interactive|detach)\b| (?:-[euvwp]|--[\w-]++) \S++| -\S++)*+ \S++"
)
_COMMAND_PREFIX = re.compile(
    rf"""(?:^[-+>$#]?|[;&|(`\[{{]|(?<!\w)["']|: | -- )[ \t]*+(?:- )?(?:(?:{_WRAPPER}) ++)*+(?:\S{{,40}}bin/|\./)?$"""
)
# For these programs `--password` prompts or is no option, so the next argument is an operand.
_PROMPTING_PROGRAM = re.compile(
    r"(?<![\w.])(?<![\w-]-)(?:psql|pg_\w++|(?:create|drop|vacuum|reindex|cluster)(?:db|user)|(?:mysql|mariadb)(?:-?[a-z]++)?"
    r"""|rm|rmdir|mv|cp|shred)(?=["']? )"""
)


def _get_command_prefix(text: str, offset: int) -> str:
    """Return the end of the logical line before `offset`, with a list of arguments joined by spaces."""
    return _ARGUMENT_SEPARATOR.sub(" ", text[max(0, offset - _LOOKBEHIND) : offset]).rpartition("\n")[2]


def is_command_position(text: str, offset: int) -> bool:
    """Return whether the word at `offset` starts a command, possibly after wrappers such as `sudo` or `ssh host`."""
    return bool(_COMMAND_PREFIX.search(_get_command_prefix(text, offset)))


def is_valueless_flag(text: str, offset: int) -> bool:
    """Return whether the password flag at `offset` belongs to a program that takes no separate value for it."""
    command = re.split(r"[;&|]", _get_command_prefix(text, offset))[-1]
    return any(is_command_position(command, program.start()) for program in _PROMPTING_PROGRAM.finditer(command))
