"""Decides whether the value of a secret name is a secret, and whether a mask over it could hide a command."""

import re
from collections.abc import Iterator

from proposals.masking.lexicon import (
    COMMAND_PATTERN,
    COMMON_WORDS,
    count_random_characters,
    is_technical_term,
    split_words,
)
from proposals.masking.names import SecretName, Threshold, classify_name
from proposals.masking.span import MASK_PATTERN, Span

AUTH_SCHEME = re.compile(r"(?i:bearer|token|basic|bot|api-?key|key|ssws|oauth|negotiate|ntlm) ++(?=\S)(?!\w+=[\"'])")

# No whitespace, quote, escape, redirection, grouping or command separator.
_MASKABLE = re.compile(r"(?:[\w.~%+=!^,:@#?$*\[\]£€§-]|/(?!\*))++")
_REFERENCE = re.compile(
    r"[$<>]\([^()]*+\)?|`[^`]*+`?|[$#%]?\{\{?[^{}]*+\}*+|<%[^<>]*+>?|%\(\w++\)s|%[A-Z_]{3,}+%|(?<![^\W_])%[sdr]\b"
    rf"|{MASK_PATTERN}|<[a-z_-]++>|\$env:\w++|(?<!\$)\$[A-Z_][A-Z0-9_]++(?![a-z])"
    r"|(?<![^\W_])(?<![$@!#])\$(?:[a-z_][A-Za-z_]*+[0-9]?|[A-Z][A-Za-z_]*+|[0-9@*])(?![\w$])"
)
_COMMAND = re.compile(rf"(?:^|[;&|(\n]) {{,8}}+(?:{COMMAND_PATTERN}|\.{{,2}}/[a-z]++[/.])")
_NUMBER = re.compile(r"[-+]?[0-9][0-9_.,]*+(?:e[-+]?[0-9]++|[smhdkKM]|ms)?|(?:0x|#)[0-9a-fA-F]{1,8}")
_PORT_MAPPING = re.compile(r"(?:[0-9.]{7,15}:)?[0-9-]{2,11}:[0-9-]{2,11}(?:/(?:tcp|udp))?")
_PLACEHOLDER = re.compile(
    r"[\W_]*+|[xX*.-]{3,}+|<[A-Za-z/|][A-Za-z_ /|.-]*+>|\[[A-Za-z_ ]++\]|[\w-]{,12}(?:\.\.\.|…|\*{3,})"
)
_PLACEHOLDER_WORDS = frozenset(("your", "here", "goes", "example", "placeholder", "api", "key", "token", "db"))
_LOCATOR = re.compile(
    r"[a-z][a-z0-9+]{1,20}://|(?:arn|vault|env|file|ref|ssm|secretsmanager|keyring|sha256):|-----BEGIN "
    r"|(?:projects|secret|secrets|alias|kv)/|[A-Z]:\\|(?:~|\.\.?)/|ssh-(?:rsa|ed25519) "
)
_FILE_PATH = re.compile(r"@?/[\w./-]*+|@?[\w./-]+\.(?:pem|key|crt|pub|json|txt|ya?ml|env|p12|sh|py|csv|gz)")
_RESOURCE_NAME = re.compile(r"[a-z_][a-z0-9]*+(?:[-_./:]++[a-z0-9]++)++|[A-Z_][A-Z0-9]*+(?:_[A-Z0-9]++)++")
_REGULAR_EXPRESSION = re.compile(r"\(\?(?:[:=!]|P<|i\))|\\[dsw][*+]|\[[^\[\]]{,20}(?:a-z|A-Z|0-9)")
_ALTERNATION = re.compile(r"[^\w|]*+\|\D*+$")  # as in `grep -E "password=|token="`
# A parent directory or a further assignment: the value may be more than one literal.
_COMPOUND = re.compile(r"(?<![^/])\.\./|/\.\.$|[/#,:@!%][A-Za-z_]{3,}+=[^=]")
_CAPITALIZED_REFERENCE = re.compile(r"\$[A-Z][a-z]{5,}+")
# The arguments of a command identify a secret in a store, unless the command prints or hashes them.
_LOOKUP = re.compile(r"(?:\$\(|`)(?![^()`]{,200}?(?:echo |printf |passwd |<<<))[a-z][\w./-]*+ [^()`]*+")
_TRANSLATED_LABEL = re.compile(
    r"(?i)(?:[^\W\d]{1,20}+[ '’]){,6}(?:mot de passe|passwort|kennwort|contraseña|senha|palavra-passe|wachtwoord|hasło"
    r"|heslo|lösenord|passord|adgangskode|salasana|jelszó|şifre|kata sandi|mật khẩu|пароль|كلمة المرور|סיסמה|पासवर्ड"
    r"|密码|密碼|パスワード|비밀번호)(?: [^\W\d]{1,20}+){,6} ?[.:?!]?"
)
_SENTENCE = re.compile(r"[^\W\d_]++(?:(?:[,.:!?]? |['’-])[^\W\d_]++)++ ?[.!?…]?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MIN_LENGTHS = {Threshold.RANDOM: 8, Threshold.LONG_RANDOM: 12}
_LITERAL_HEAD = re.compile(r"[\w+!@#%^*~-]{3,}+(?= {,8}+[;&|])")  # a password, and then what reads as a command
_VALUE_WORD = re.compile(r"(?!(?<=:)-)[\w+!@#%^*~-]++=*+")


def classify_value(text: str, start: int, end: int, name: SecretName, *, is_verbatim: bool = False) -> Iterator[Span]:
    """Yield the secrets in `text[start:end]`, which is the complete value of `name` without its quotes.

    `is_verbatim` means that a shell would not expand a variable in the value.
    """
    value = text[start:end]
    if scheme := AUTH_SCHEME.match(value):
        start, value = start + scheme.end(), value[scheme.end() :]
        if name.words[-1:] == ("authorization",):
            name = name._replace(threshold=Threshold.ANY)
        if scheme[0].lower().startswith("bearer"):
            name = name._replace(kind="bearer token")
    start += len(value) - len(value.lstrip())
    value = value.strip()
    if not _is_public(value, name):
        yield from classify_literal(value, start, name, is_verbatim=is_verbatim)


def classify_literal(value: str, start: int, name: SecretName, *, is_verbatim: bool = False) -> Iterator[Span]:
    """Yield the secrets in `value`, at offset `start`, even if it reads as a word, a number or a path."""
    if _PLACEHOLDER.fullmatch(value):
        return
    end, is_maskable = start + len(value), _MASKABLE.fullmatch(value)
    may_be_literal = is_maskable and "$" in value and not _is_conventional_reference(value)
    if (_REFERENCE.search(value) and not (is_verbatim and may_be_literal)) or _COMMAND.search(value):
        if may_be_literal and name.threshold is Threshold.ANY and _CAPITALIZED_REFERENCE.fullmatch(value):
            yield Span(start, end, name.kind, is_ambiguous=True)
        yield from _find_embedded_secrets(value, start, name)
    elif is_maskable:
        if meets_threshold(value, name):
            variable = "" if is_random_literal(value) else name.variable
            yield Span(start, end, name.kind, is_ambiguous=bool(_COMPOUND.search(value)), variable=variable)
    elif _is_passphrase(value, name):
        yield Span(start, end, name.kind, is_ambiguous=True)


def is_random_literal(literal: str) -> bool:
    """Return whether `literal` is too random to be a command, a path or a resource name."""
    return not literal.startswith(("~", "/")) and meets_threshold(literal, SecretName("", Threshold.RANDOM))


def _is_conventional_reference(value: str) -> bool:
    """Return whether `value` is one variable that a template or a later shell probably expands."""
    if not (reference := re.fullmatch(r"\$(?:env:)?(\w++)", value)):
        return False
    variable = reference[1]
    return not re.search("[a-z]", variable) or variable.lower() in COMMON_WORDS or classify_name(variable) is not None


def _is_regular_expression(value: str) -> bool:
    """Return whether `value` is a pattern, rather than a password that contains a character class."""
    if not (_REGULAR_EXPRESSION.search(value) or _ALTERNATION.match(value)) or count_random_characters(value):
        return False
    return not value[0].isalnum() or not re.search(r"[^\W_]{5}", value)


def meets_threshold(literal: str, name: SecretName) -> bool:
    """Return whether `literal` is unlike ordinary text to the degree that `name.threshold` requires."""
    if name.threshold is Threshold.ANY:
        return True
    is_qualified_key = name.threshold is Threshold.LONG_RANDOM and name.kind == "key" and len(name.words) > 1
    if is_qualified_key and re.search("[a-z]", literal) and re.search("[A-Z]", literal) and "/" not in literal:
        name = name._replace(threshold=Threshold.RANDOM)  # identifiers and hashes have one case
    if len(literal) < _MIN_LENGTHS.get(name.threshold, 6):
        return False
    if name.threshold is Threshold.LONG_WORD and literal.isalpha():
        return len(literal) >= (8 if name.kind == "password" else 12) or count_random_characters(literal) > 0
    if _UUID.fullmatch(literal):
        return name.threshold < Threshold.LONG_RANDOM or name.words != ("key",)
    random_share = count_random_characters(literal) / len(literal)
    if name.threshold is Threshold.LONG_RANDOM:
        is_identifier = name.words == ("key",) and literal.islower()  # such as a hash that addresses an object
        return random_share >= 0.7 and not is_identifier and bool(re.fullmatch(r"[\w+/=-]++", literal))
    if _RESOURCE_NAME.fullmatch(literal):
        if name.threshold is Threshold.LONG_WORD and name.kind == "token" and len(literal) >= 12:
            return bool(re.search("[0-9]", literal))
        # A resource name may end in a hash, but it starts with a word.
        return random_share >= 0.6 or count_random_characters(re.split("[-_./:]", literal)[0]) > 0
    if name.threshold is Threshold.RANDOM or random_share >= 0.4:
        return random_share >= 0.4
    has_letters = bool(re.search(r"[^\W\d_]{2}", literal))
    return has_letters and bool(re.search(r"[0-9]|\w[!@#%^$]", literal)) and not is_technical_term(literal)


def _is_public(value: str, name: SecretName) -> bool:
    """Return whether `value` is a number, a keyword, or the name or location of a secret."""
    if _NUMBER.fullmatch(value) or _PORT_MAPPING.fullmatch(value) or _LOCATOR.match(value):
        return True
    if _is_regular_expression(value) or _TRANSLATED_LABEL.fullmatch(value):
        return True
    if _FILE_PATH.fullmatch(value) and 2 * count_random_characters(value) < len(value):
        return True
    if not re.fullmatch(r"[A-Za-z_-]{1,60}", value):
        return False
    words = split_words(value)
    if value.isupper() and "_" in value and classify_name(value):
        return True
    if name.kind != "password" and value.endswith(("-password", "-credentials")):
        return True
    if words[:1] == ["your"] or words[-1:] == ["here"]:
        return True
    # A value that repeats the name, as in "access_token", is a constant. "admin" in ADMIN_PASSWORD is not.
    repeated_words = name.words if name.words and name.words[-1] in words else ()
    return all(word in COMMON_WORDS or word in _PLACEHOLDER_WORDS or word in repeated_words for word in words)


def _find_embedded_secrets(value: str, offset: int, name: SecretName) -> Iterator[Span]:
    """Yield the secret-like words of a value that also contains a reference or a command."""
    literal_text = _REFERENCE.sub(lambda reference: " " * len(reference[0]), value)
    remainder = literal_text.replace(" ", "")
    is_spliced = name.threshold is Threshold.ANY and remainder.isalnum() and not re.search(r"[\s(`]", value)
    if is_spliced and (
        count_random_characters(remainder) or meets_threshold(remainder, name.require_threshold(Threshold.MIXED))
    ):
        yield Span(offset, offset + len(value), name.kind, is_ambiguous=True)  # such as pa{ss}w0rd
    if name.threshold is Threshold.ANY and (head := _LITERAL_HEAD.match(value)) and not _COMMAND.match(value):
        yield Span(offset, offset + head.end(), name.kind, is_ambiguous=True)
    for word in _VALUE_WORD.finditer(_LOOKUP.sub(lambda lookup: " " * len(lookup[0]), value)):
        is_literal = literal_text[word.start()] != " " and not word[0].startswith("-")
        if meets_threshold(word[0], name.require_threshold(Threshold.MIXED if is_literal else Threshold.RANDOM)):
            yield Span(offset + word.start(), offset + word.end(), name.kind, is_ambiguous=True)


def _is_passphrase(value: str, name: SecretName) -> bool:
    """Return whether a value with whitespace or metacharacters is a secret, rather than prose."""
    strict_name = name.require_threshold(Threshold.MIXED)
    if any(meets_threshold(word.strip(".,:()"), strict_name) for word in value.split()):
        return True
    if name.threshold is not Threshold.ANY:
        return False
    return " " not in value or not _is_message(value, name)


def _is_message(value: str, name: SecretName) -> bool:
    """Return whether `value` reads as a label, a prompt or an error message about the secret `name`."""
    words = split_words(value)
    if not words or words[0] in ("this", "my"):
        return False
    if words[0] in COMMON_WORDS or words[0] in name.words:
        return True
    is_punctuated = ", " in value or value.endswith((".", "!", "?", "…"))
    if is_punctuated and value[0].isupper() and not name.variable.isupper() and _SENTENCE.fullmatch(value):
        return True
    return (value[0].isupper() or value[0].isdigit()) and any(
        word in COMMON_WORDS or word in name.words for word in words
    )
