"""Linear's Markdown processing: normalisation of descriptions, and detection of mentions and issue references."""

import re
from collections.abc import Iterator

_FENCE = re.compile(r"[ >]*(`{3,}(?=[^`]*$)|~{3,})(.*)")
_CODE_SPAN = r"(?<![`\\])(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`)"
_LINE_PREFIX = re.compile(r"([ >]*)(?:([-+*] )(\[[ xX]\] )?)?")
_INLINE = re.compile(
    rf"{_CODE_SPAN}|\\.|<https?://[^>\s]*>"
    r"|\[(?P<text>[^\[\]]*)\]\(<?(?P<target>[^()<>\s]*)>?\)"
    r"|(?P<url>https?://[^\s<>\[\]()]*[\w/])"
    r"|(?<![\w.+-])(?P<email>[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
    r"|(?<![\w./-])(?P<host>[\w-]+\.(?:sh|py|md|io|com))\b"
    r"|(?P<bracket>[\[\]])"
)
_PROFILE_URL = re.compile(rf"{_CODE_SPAN}|https://linear\.app/[\w-]+/profiles/(?P<name>[\w-]+)")
_IDENTIFIER = re.compile(rf"{_CODE_SPAN}|\b(?P<name>[A-Z][A-Z0-9]*-\d+)\b")


def rewrite_markdown(text: str) -> str:
    """Return the description `text` as Linear stores it. The conversion is idempotent."""
    lines: list[str] = []
    for line, is_fenced in _iterate_lines(text):
        if is_fenced:
            lines.append(line)
        elif line.strip():
            lines.append(_rewrite_line(line.rstrip()))
            if re.match("#{1,6} ", line):
                lines.append("")
        elif lines and lines[-1]:
            lines.append("")
    return "\n".join(lines).rstrip("\n")


def find_mentioned_names(text: str) -> set[str]:
    """Return the display names whose profile URL occurs in `text` outside code."""
    return _find_names(_PROFILE_URL, text)


def find_referenced_identifiers(text: str) -> set[str]:
    """Return the issue identifiers, such as ENG-12, that occur in `text` outside code, bare or in a URL."""
    return _find_names(_IDENTIFIER, text)


def _find_names(pattern: re.Pattern[str], text: str) -> set[str]:
    """Return the non-empty `name` groups of all matches of `pattern` outside fenced code blocks."""
    prose = (line for line, is_fenced in _iterate_lines(text) if not is_fenced)
    return {match["name"] for line in prose for match in pattern.finditer(line) if match["name"]}


def _iterate_lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line of `text`, and whether it is part of a fenced code block."""
    opening_fence = ""
    for line in text.replace("\r\n", "\n").split("\n"):
        fence = _FENCE.fullmatch(line)
        yield line, bool(opening_fence or fence)
        if fence and not opening_fence:
            opening_fence = fence[1]
        elif fence and fence[1].startswith(opening_fence) and not fence[2].strip():
            opening_fence = ""


def _rewrite_line(line: str) -> str:
    """Normalise the bullet, checkbox and inline markup of a line outside a code block."""
    prefix = _LINE_PREFIX.match(line)
    assert prefix  # every part of the pattern is optional
    bullet = "* " + (prefix[3] or "").upper() if prefix[2] else ""
    return prefix[1] + bullet + _INLINE.sub(_rewrite_inline, line[prefix.end() :])


def _rewrite_inline(match: re.Match[str]) -> str:
    """Return the replacement for an `_INLINE` match: normalise links, autolink addresses and escape brackets."""
    if match["target"] is not None:
        return f"[{match['text']}](<{match['target']}>)"
    for group, scheme in (("url", ""), ("email", "mailto:"), ("host", "http://")):
        if match[group]:
            return f"[{match[0]}](<{scheme}{match[0]}>)"
    return "\\" + match[0] if match["bracket"] else match[0]
