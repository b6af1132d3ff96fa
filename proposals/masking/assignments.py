"""Finds the values of secret names: assignments, long flags, JSON and YAML keys, headers and connection strings."""

import re
from collections.abc import Iterator
from functools import cached_property

from proposals.masking.commands import is_valueless_flag
from proposals.masking.lexicon import COMMON_WORDS, count_random_characters, split_words
from proposals.masking.literals import Literal, LiteralReader
from proposals.masking.names import KEYWORD_PATTERN, MAX_NAME_LENGTH, PASSWORD, SecretName, Threshold, classify_name
from proposals.masking.span import Span
from proposals.masking.values import AUTH_SCHEME, classify_value, is_random_literal, meets_threshold

_NAME_SUFFIX = re.compile(rf"{KEYWORD_PATTERN}(?:[A-Za-z0-9_]|[.-](?=[A-Za-z0-9_]))*+")
_NAME_PREFIX = re.compile(r"[A-Za-z0-9_.-]*+")  # matched against reversed text
_QUOTE = r"""(?:\\{,7}["'`])"""
_BLANKS = r"[ \t\u00a0]{,80}+"
_NEXT_LINE = rf"{_BLANKS}\r?\n[+-]?{_BLANKS}"
_VALUE_KEY = rf"(?:--)?{_QUOTE}?(?i:(?:parameter)?value|default|body){_QUOTE}?(?:{_BLANKS}[:=]|(?<=[a-z]) ){_BLANKS}"
# The text between a name and its value. The matching group's name identifies the syntax.
_SEPARATOR = re.compile(
    rf"(?P<sibling>{_QUOTE}?(?:,| \{{)?(?:{_NEXT_LINE}|{_BLANKS}){_VALUE_KEY})"  # name: DB_PASSWORD, value: …
    rf"|(?P<block>{_QUOTE}?:{_BLANKS}[|>][-+]?(?={_NEXT_LINE}))"
    rf"|(?P<annotation>(?:{_BLANKS}: [\w.\[\]&|' ]{{1,40}}?| string) = )"
    rf"|(?P<login>(?<=[Aa]uth)(?: ?= ?)?\({_QUOTE}[\w.@-]{{1,80}}+{_QUOTE}, ?(?={_QUOTE}))"  # auth=("user", …)
    r"|(?P<expansion>:-)"  # ${DB_PASSWORD:-…}
    rf"|(?P<comparison>{_QUOTE}?\]?{_BLANKS}[=!]==?(?!=){_BLANKS})"
    rf"|(?P<equals>{_QUOTE}?\]?{_BLANKS}(?:=>|[:?]?=){_BLANKS})"
    rf"|(?P<continuation>{_QUOTE}?:{_NEXT_LINE}(?:- )?(?!r?[\"']{{3}}))"  # not a docstring
    rf"|(?P<colon>(?:{_QUOTE}|\*\*)?{_BLANKS}:(?!:)(?:\*\* )?{_BLANKS})"
    rf"|(?P<item>{_QUOTE},(?:{_NEXT_LINE}|{_BLANKS})(?={_QUOTE})|{_QUOTE}?{_NEXT_LINE}- )"  # "--password", "…"
    r"|(?P<element>>(?=[^<>\n]{1,500}</))"
    rf"|(?P<call>\((?={_QUOTE}))"
    rf"|(?P<space>(?: (?:is|was|to):?)?(?: \\{_NEXT_LINE}|[ \t]{_BLANKS}))"
)
_NEXT_SIBLING = re.compile(rf"{_QUOTE}?,?{_BLANKS}\r?\n\+{_BLANKS}{_VALUE_KEY}")  # the added line of a diff
_BLOCK_LINE = re.compile(rf"({_NEXT_LINE})([^\r\n]*+)")
_LINE_START = re.compile(r"""[-+> \t#]*+["']?""")
_OPEN_CALL = re.compile(r"[\w\]]\(")
# Here the "flag" is the argument of a wrapper's own option, and the next word is the program to run.
_COMMAND_WRAPPER = re.compile(r"\b(?:env|sudo|doas|exec|xargs|time|flock)(?: -\S++)*+ $")
_LINE_END = re.compile(r"[ \t]{,80}+(?:\r?\n|\\n|\Z)|[ \t]{1,80}+#")
_MORE_WORDS = re.compile(r"(?: [^\s#=|\[({,;]{1,80}+){1,12}+(?=\r?\n|\Z| #)")
_CONNECTION_FIELD = re.compile(r"""[^;\n"'=]{1,200}+(?=;)""")
_EXPRESSION = re.compile(r"[(\[]|\{(?![^\s\"':]{1,200}\}(?:;|$))|[*&!~@:-]{,2}[A-Za-z_][\w.:?-]*+(?:[(\[<]|$)")
_TYPE_NAME = re.compile(r"(?:Str|String|Bytes|Types?|Field|P(?:rivate|ublic)Key)[(\[<]?$|^[A-Z]$")
_OBJECT_NAME = re.compile(r"(?:self|this|cls|settings|config|cfg|conf|env|process|os|args|opts|options|var|local)\.")
# The text before a name inside a substitution of sed. The matching group is the delimiter.
_SUBSTITUTION = re.compile(
    r"""\b(?:sed|perl) (?:.*?["'](?:[^"']*[;/] ?|[0-9,$]*)s([/#,:@|!%~])(?:[^"';]|["'](?=[^\s|&)]))*+"""
    r"""|(?:-\S++ )*+s([/#,:@|!%~])[^\s;]*+)$"""
)
# Even a random value is ambiguous if its variable is in command position.
_EXECUTED_VARIABLE = re.compile(
    r"""(?:(?:\A|(?<!\\)\n\+?|[;&|`]|\$\(|\b(?:eval|exec|source|sudo|(?:ba|z)?sh(?: -c)?) )[ \t]{,80}+"?\$\{?"""
    r"""|\b(?:eval|exec|system)\((?:[\w.]{1,40}\(){,3}\$?)(\w++)(?! ?=|[.(\[:-])"""
    r"""|\b(?:echo|printf) "?\$\{?(\w++)[^\n;&]{,80}\| ?(?:ba|z)?sh\b"""
)


def find_assigned_secrets(text: str) -> Iterator[Span]:
    if _NAME_SUFFIX.search(text):
        yield from _AssignmentScanner(text).find_secrets()


class _AssignmentScanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._reader = LiteralReader(text)

    def find_secrets(self) -> Iterator[Span]:
        text, offset = self._text, 0
        while suffix := _NAME_SUFFIX.search(text, offset):
            offset = suffix.end()
            if not (separator := _SEPARATOR.match(text, offset)):
                continue
            prefix = _NAME_PREFIX.match(text[max(0, suffix.start() - MAX_NAME_LENGTH) : suffix.start()][::-1])
            assert prefix is not None
            name_start = suffix.start() - prefix.end()
            if text[name_start - 1 : name_start + 1] in ("\\n", "\\t"):
                name_start += 1
            identifier = text[name_start:offset]
            if name := classify_name(identifier):
                before = self._reader.get_line_prefix(name_start)
                if before.endswith(("$", "$env:")):
                    name = name._replace(variable=f"${name.variable}")
                for span in self._read_values(identifier, name, before, separator):
                    if not span.is_ambiguous:
                        offset = max(offset, span.end)
                    is_executed = identifier.lstrip("-") in self._executed_variables
                    yield span._replace(is_ambiguous=True) if is_executed else span

    @cached_property
    def _executed_variables(self) -> set[str]:
        return {match[1] or match[2] for match in _EXECUTED_VARIABLE.finditer(self._text)}

    @cached_property
    def _has_ini_section(self) -> bool:
        return bool(re.search(r"(?m)^[-+ ]?\[[\w .:-]{1,80}\]\r?$", self._text))

    def _read_values(self, identifier: str, name: SecretName, before: str, separator: re.Match[str]) -> Iterator[Span]:
        """Yield the secrets after `separator`. `before` is the text that precedes `identifier` on its line."""
        text, syntax, start = self._text, separator.lastgroup, separator.end()
        is_flag = identifier.startswith("--") or (identifier.startswith("-") and before.endswith((" ", '"', "'")))
        if name.words == ("pwd",) and before.endswith(";"):  # a connection string's field, not a working directory
            name = name._replace(threshold=Threshold.ANY)
        if syntax == "login":
            name = PASSWORD
        if syntax == "block":
            yield from self._read_block(name, len(before), start)
            return
        if syntax == "element":
            yield from classify_value(text, start, text.index("<", start), name)
            return
        if syntax in ("colon", "space") and (scheme := AUTH_SCHEME.match(text, start)):
            literal = self._reader.read_literal(scheme.end())
            is_header = syntax == "colon" and not literal.is_quoted
            value_start = start if is_header else literal.start
            yield from classify_value(text, value_start, literal.end, name.require_threshold(Threshold.RANDOM))
            return
        if syntax == "space" and _COMMAND_WRAPPER.search(before):
            return
        if syntax in ("space", "item") and is_flag and is_valueless_flag(text, separator.start() - len(identifier)):
            name = name.require_threshold(Threshold.RANDOM)
        literal = self._reader.read_literal(start)
        if syntax == "equals" and not literal.is_quoted:
            word_end = literal.end
            literal, name = self._truncate_at_delimiter(literal, name, before)
            remainder = text[literal.end : word_end]
            if count_random_characters(remainder) and not _NAME_SUFFIX.search(remainder):
                yield Span(literal.start, word_end, name.kind, is_ambiguous=True)  # the delimiter may be part of it
                return
        if literal.start == literal.end or (syntax in ("space", "item") and text[literal.start] == "-"):
            return
        if literal.is_quoted:
            threshold = _get_quoted_threshold(identifier, name, before, separator, is_flag)
        elif multiword := self._read_multiword(identifier, name, before, syntax, literal):
            yield multiword
            return
        else:
            threshold = self._get_unquoted_threshold(identifier, name, before, separator, literal, is_flag)
        if threshold is not None:
            is_verbatim = text[literal.start - 1] == "'" and before.count('"') % 2 == 0
            yield from classify_value(
                text, literal.start, literal.end, name.require_threshold(threshold), is_verbatim=is_verbatim
            )
        if syntax == "sibling" and (sibling := _NEXT_SIBLING.match(text, literal.end)):
            literal = self._reader.read_literal(sibling.end())
            yield from classify_value(text, literal.start, literal.end, name)

    def _truncate_at_delimiter(self, literal: Literal, name: SecretName, before: str) -> tuple[Literal, SecretName]:
        """End `literal` at the delimiter of an enclosing sed expression or path."""
        if substitution := _SUBSTITUTION.search(before):
            delimiter = substitution[1] or substitution[2]
        elif before.endswith(("/", "/^")):
            delimiter = "/"
            if re.search(r"[\w.~]/$", before):  # a path segment names a resource
                name = name.require_threshold(Threshold.MIXED)
        else:
            return literal, name
        match = re.compile(rf"(?<!\\){re.escape(delimiter)}").search(self._text, literal.start, literal.end)
        return literal._replace(end=match.start()) if match else literal, name

    def _read_block(self, name: SecretName, key_column: int, offset: int) -> Iterator[Span]:
        """Yield the secrets in the first lines of a YAML block scalar. A shell would run each line as a command."""
        for _ in range(100):
            line = _BLOCK_LINE.match(self._text, offset, offset + 10_000)
            if not line or len(line[1].rpartition("\n")[2]) <= key_column or re.match(r"-----|\S+: ", line[2]):
                return
            for span in classify_value(self._text, *line.span(2), name):
                is_random = is_random_literal(self._text[span.start : span.end])
                yield span if is_random else span._replace(is_ambiguous=True)
            offset = line.end()

    def _read_multiword(
        self, identifier: str, name: SecretName, before: str, syntax: str | None, literal: Literal
    ) -> Span | None:
        """Return the span of an unquoted password that contains spaces, in YAML, INI or a connection string."""
        text = self._text
        if name.kind != "password" or name.threshold is not Threshold.ANY:
            return None
        is_entry = _LINE_START.fullmatch(before) and (
            syntax == "colon" or (syntax == "equals" and not identifier.isupper() and self._has_ini_section)
        )
        if is_entry:
            match = _MORE_WORDS.match(text, literal.end)
        elif syntax == "equals" and before.endswith(";") and not identifier.isupper():
            match = _CONNECTION_FIELD.match(text, literal.end)
        else:
            return None
        if not match or not match[0].startswith(" "):
            return None
        words = text[literal.start : match.end()].split()
        if any(word.lower().strip(".") in COMMON_WORDS or not word[0].isalnum() for word in words):
            return None
        has_mixed_word = any(meets_threshold(word, name.require_threshold(Threshold.MIXED)) for word in words)
        is_passphrase = len(words) >= 3 and all(word.isalpha() and word.islower() for word in words)
        if has_mixed_word or not is_entry or (is_passphrase and not any(map(classify_name, words))):
            return Span(literal.start, match.end(), name.kind, is_ambiguous=True)
        return None

    def _get_unquoted_threshold(
        self, identifier: str, name: SecretName, before: str, separator: re.Match[str], literal: Literal, is_flag: bool
    ) -> Threshold | None:
        """Return the threshold for an unquoted value, which may be code or prose, or None if it is no literal."""
        text, syntax = self._text, separator.lastgroup
        value = text[literal.start : literal.end]
        ends_line = bool(_LINE_END.match(text, literal.end))
        is_entry = ends_line and bool(_LINE_START.fullmatch(before))
        is_argument = bool(_OPEN_CALL.search(before)) or (before.endswith(("  ", "\t")) and not identifier.isupper())
        is_code = (is_argument and text.startswith((",", ")"), literal.end)) or identifier.startswith(
            ("self.", "this.")
        )
        is_tight = separator[0] == "=" and not is_code
        is_shell_variable = is_tight and (identifier.isupper() or is_flag or before.endswith((";", "?", "&")))
        is_setting = is_entry and (syntax == "colon" or self._has_ini_section) and name.threshold is Threshold.ANY
        if _is_expression(value, is_shell_variable, is_setting):
            return None
        match syntax:
            case "equals" if is_tight:
                is_last_argument = is_entry and before.endswith("  ") and identifier.islower()
                return Threshold.MIXED if is_last_argument else Threshold.ANY
            case "equals" if separator[0].startswith("= "):  # in a shell, the next word is a command
                return Threshold.RANDOM
            case "equals":
                return Threshold.ANY if is_entry and self._has_ini_section else Threshold.MIXED
            case "colon" if before.endswith(("/", "@", ":")):  # part of a URL, an image name or an ARN
                return None
            case "colon" if is_entry and separator[0].endswith(" "):
                is_class_name = name.kind != "password" and re.fullmatch(r"(?:[A-Z][a-z]++)++", value)
                return Threshold.MIXED if is_class_name else Threshold.ANY
            case "colon":
                return Threshold.MIXED if separator[0].endswith(" ") or name.kind == "password" else Threshold.RANDOM
            case "sibling":
                return Threshold.ANY if separator[0].endswith(": ") and ends_line else Threshold.MIXED
            case "expansion":
                return Threshold.ANY
            case "space" | "item" if is_flag:
                is_prose = before.rstrip().rpartition(" ")[2].lower() in COMMON_WORDS or before.endswith("`")
                if _LINE_START.fullmatch(before):  # a continued command line, or a sentence about the flag
                    is_prose = not ends_line and not text.startswith((" -", " \\"), literal.end)
                return Threshold.MIXED if is_prose else Threshold.ANY
            case "space" if name.threshold is Threshold.ANY:
                is_directive = is_entry or before.endswith(("ENV ", "setenv ")) or separator[0] != " "
                if is_directive:
                    return Threshold.MIXED
                return None if value.islower() and len(name.words) == 1 else Threshold.RANDOM  # as in `grep password f`
            case "space" if name.kind == "token":
                return Threshold.LONG_RANDOM
            case "annotation" | "continuation" if ends_line:
                return Threshold.RANDOM
        return None


def _get_quoted_threshold(
    identifier: str, name: SecretName, before: str, separator: re.Match[str], is_flag: bool
) -> Threshold | None:
    """Return the threshold for a quoted value, or None if the string is not the value of `identifier`."""
    match separator.lastgroup:
        case "space" | "item" if is_flag:
            return Threshold.ANY
        case "space" if name.threshold is Threshold.ANY:
            is_statement = identifier.isupper() or name.words[-1] == "by" or before.lower().endswith("with ")
            return Threshold.ANY if is_statement else Threshold.MIXED
        case "space":
            return Threshold.LONG_RANDOM if name.kind == "token" else None
        case "item":  # a default or a header, as in getenv("DB_PASSWORD", "…")
            return Threshold.MIXED if before.endswith(("(", "["), 0, -1) else None
        case "call":
            return Threshold.MIXED if identifier.rpartition(".")[2].startswith(("set", "with")) else None
        case "comparison" | "continuation":
            return Threshold.MIXED
    return Threshold.ANY


def _is_expression(value: str, is_shell_variable: bool, is_setting: bool) -> bool:
    """Return whether an unquoted value is a call, a subscript, a collection or the name of another variable.

    `is_setting` means that the value completes a line of YAML or INI, where a literal is more likely than code.
    """
    if not (match := _EXPRESSION.match(value)):
        return False
    head = match[0]
    if head in "([{":
        return not is_shell_variable
    is_call = head.endswith(("(", "[", "<"))
    if _TYPE_NAME.search(head):
        return not is_shell_variable
    if 2 * count_random_characters(head) >= len(head):
        return False
    if is_call or head.startswith(("*", "&", "!", ":")):
        return not is_shell_variable or not re.search("[0-9]", head)
    if is_shell_variable or (is_setting and "." in head):
        return _is_secret_attribute(head)
    words = split_words(head)
    if len(words) > 1 and (words[0] in ("my", "super", "top") or (words[-1].isdigit() and len(words[-1]) > 1)):
        return False  # such as "my_secret" or "secret123"
    is_secret_name = len(words) > 1 and head[0].islower() and "-" not in head and classify_name(head) is not None
    return "." in head or is_secret_name or (len(words) == 2 and words[0] in COMMON_WORDS and words[1].isdigit())


def _is_secret_attribute(value: str) -> bool:
    """Return whether `value` reads as an attribute, such as `account.password`, rather than as `admin.Pass1`."""
    if _OBJECT_NAME.match(value):
        return True
    attribute = value.rpartition(".")[2]
    is_identifier = "." in value and value[0].islower() and not re.search(r"^[A-Z][a-z]|[0-9]$", attribute)
    return is_identifier and classify_name(value) is not None
