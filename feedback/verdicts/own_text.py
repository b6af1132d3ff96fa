"""Extract the author's own words from a Markdown comment, without quotes, an email's signature or a leading mention."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.token import Token

from feedback.verdicts.phrases import Phrase, contains_phrase, match_phrase

# Link definitions and HTML are disabled, so that the parser omits no part of a comment. A `--` line marks no heading.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable(["reference", "lheading"])

# Each pattern first matches a fenced code block, so that its content is skipped.
_FENCE = r"(?P<fence>^```(?s:.*?)(?:^```|\Z))"
_QUOTE = re.compile(rf"{_FENCE}|(?:^ {{0,3}}>.*\n?)++", re.MULTILINE)
_COMPARISON = re.compile(rf"{_FENCE}|^>(?=[=\d])", re.MULTILINE)  # ">= 5" is not a quote
_EMAIL_HEADER = re.compile(
    rf"{_FENCE}"
    # Gmail and Apple Mail: "On DATE, NAME wrote:", which may be wrapped.
    r"|^(?:> ?)?(?:On|Am|Le|El|Op|Em|Il) (?=.{0,60}(?:\d{4}|\d[:/]\d|@|signoff)).{0,200}?"
    r"(?:\n(?!On |\n).{0,200}?){0,2}?\b(?:wrote|schrieb.{0,200}|a écrit|escribió|schreef.{0,200}|escreveu|ha scritto)"
    r"\s?: *$"
    r"|^\S+(?: <\S+>)? wrote: *$"
    r"|^\\?-{2,} ?On .{0,200} wrote ?-{2,} *$"
    r"|^.{0,100}\d{4}.{0,100}<\S+@\S+> ?.{0,30}: *$(?=\s*>)"  # any language: a date and an address above a quote
    # Outlook: a separator or a block of header fields.
    r"|^\\?-{2,} ?Original [Mm]essage ?-{2,} *$"
    r"|^(?:[\\_-]{3,} *\n+)?\**(?:From|Von|De) ?:"
    r"(?:.*\n+\**(?:Sent|Date|Gesendet|Envoyé|Enviado)|.*(?:@|signoff).*\n+\**To) ?:",
    re.MULTILINE,
)
_CLIENT_FOOTER = re.compile(
    r"^(?:Sent (?:from|via|with) (?:my )?(?:iPhone|iPad|Android|Samsung|Galaxy|Pixel|mobile|phone|Outlook|Gmail|Mail"
    r"|Yahoo|Proton|Superhuman|GitHub)|Get \[?Outlook)"
    r"(?: (?:for|iOS|Android|iPhone|Windows|Mac|Galaxy|Mail|Mobile|smartphone|phone|device|\d+))*+"
    r"(?: ?<http\S+>|\]?\(http\S+\))?\.? *$",
    re.MULTILINE | re.IGNORECASE,
)
_SIGNATURE_DELIMITERS = ("--", "\\--", "—")
_SIGNATURE_PARTICLES = frozenset({"of", "at", "and", "the", "de", "van", "von", "der"})
_POSTSCRIPT = re.compile(r"p\.? ?s\b", re.IGNORECASE)
_MAX_SIGNATURE_LINES = 12
_MAX_NAME_WORDS = 4
_MAX_LOWERCASE_WORDS = 2  # in a line of a signature, as in "Senior software engineer"


@dataclass(frozen=True, slots=True)
class OwnText:
    """The plain text that a comment's author wrote."""

    text: str
    verbatim: str  # also has the quotes and the signature that may be part of an answer
    may_be_qualified: bool  # the removed text may contain a condition by the author, so it must not start work


def extract_own_text(body: str, mention_names: Collection[str] = ()) -> OwnText:
    """Return the author's words in `body`. Unquoted lines between or after quoted lines are kept."""
    body = re.sub(r"\r\n?", "\n", body).replace("\u00a0", " ").replace("\u202f", " ").replace("\ufeff", "")
    body = _COMPARISON.sub(lambda match: match["fence"] or "\\>", body)
    message, trailer, unprefixed_quote = body, "", ""
    if header := next((match for match in _EMAIL_HEADER.finditer(body) if not match["fence"]), None):
        message, trailer = body[: header.start()], body[header.end() :]
        if not trailer.lstrip().startswith(">"):
            trailer, unprefixed_quote = "", trailer
    message = _CLIENT_FOOTER.sub("", message)
    while (quote := _QUOTE.match(message.lstrip("\n"))) and not quote["fence"]:  # "Quote reply"
        message = message.lstrip("\n")[quote.end() :]
    unquoted = _QUOTE.sub(lambda match: match["fence"] or "\n", f"{message}\n{_CLIENT_FOOTER.sub('', trailer)}")
    unsigned, signature_lines = _split_signature(unquoted)
    # The author may have typed a condition as a quote, or below a quoted message that has no prefix.
    uncertain_lines = [match[0].lstrip("> ") for match in _QUOTE.finditer(message) if not match["fence"]]
    uncertain_lines += unprefixed_quote.strip().split("\n")[-1:]
    text = _strip_mention(to_plain_text(unsigned), mention_names)
    has_qualified_header = header is not None and contains_phrase(header[0], Phrase.CONDITION, Phrase.NEGATION)
    return OwnText(
        text,
        text if header else _strip_mention(to_plain_text(message), mention_names),
        has_qualified_header
        or any(map(_may_qualify, uncertain_lines))
        or not all(map(_is_signature_line, signature_lines)),
    )


def _split_signature(text: str) -> tuple[str, list[str]]:
    """Return `text` without its signature, and the signature's lines. A postscript is not part of the signature.

    A signature is a name after a `--` line, with any further lines, or a name and contact details after a valediction.
    """
    lines = text.split("\n")
    indexes = [index for index, line in enumerate(lines) if line.strip()]
    for index in indexes[1:][-_MAX_SIGNATURE_LINES:]:
        end = next((later for later in indexes if later > index and _POSTSCRIPT.match(lines[later])), len(lines))
        opening, *signature = (line.strip() for line in lines[index:end] if line.strip())
        valediction = match_phrase(opening, Phrase.VALEDICTION, Phrase.THANKS)
        if valediction and (name := valediction.remainder.strip(",.! ")):
            signature.insert(0, name)
        details = [line for line in signature if line not in _SIGNATURE_DELIMITERS]
        has_name = bool(details) and _starts_with_name(details[0])
        if (opening in _SIGNATURE_DELIMITERS and has_name) or (
            valediction
            and all(map(_is_signature_line, details))
            and (has_name if details else valediction.phrase is Phrase.VALEDICTION)
        ):
            return "\n".join(lines[:index] + lines[end:]), details
    return text, []


def _starts_with_name(line: str) -> bool:
    """Return whether `line` is a signature line whose first field is a few capitalised words."""
    words = re.split(r"[,|·•<(]| [-–—] ", line)[0].strip("*_- ").split()
    is_capitalised = all(word[0].isupper() or word in _SIGNATURE_PARTICLES for word in words)
    return 0 < len(words) <= _MAX_NAME_WORDS and is_capitalised and _is_signature_line(line)


def _is_signature_line(line: str) -> bool:
    """Return whether `line` looks like a name, a job title or contact details, and cannot qualify a command."""
    words = re.sub(r"\S*\w[@.]\w\S*|\b\w+:(?= *[+(\d])", "", line).split()  # without addresses and "tel:"
    lowercase_words = [word for word in words if word[0].islower() and word not in _SIGNATURE_PARTICLES]
    qualifiers = (Phrase.QUALIFIER, Phrase.CONDITION, Phrase.TIME, Phrase.INSTRUCTION, Phrase.OBJECTION, Phrase.NO)
    return not (
        contains_phrase(" ".join(words), *qualifiers, Phrase.VERDICT_WORD)
        or re.search(r"[?!👎❌]", " ".join(words))
        or len(lowercase_words) > _MAX_LOWERCASE_WORDS
        or (words and words[0] in lowercase_words)
    )


def _may_qualify(line: str) -> bool:
    """Return whether `line` starts with a qualifier, or is a few words with a condition, as "staging only" is."""
    is_short_condition = len(line.split()) <= _MAX_NAME_WORDS and contains_phrase(line, Phrase.CONDITION)
    qualifier = match_phrase(line, Phrase.CONDITION, Phrase.QUALIFIER, Phrase.OBJECTION)
    return bool(is_short_condition or qualifier or _POSTSCRIPT.match(line))


def _strip_mention(text: str, mention_names: Collection[str]) -> str:
    """Remove a leading mention of signoff. A mention of another user is kept, so that the text is not a verdict."""
    name = "|".join(map(re.escape, sorted({"signoff", *filter(None, mention_names)}, key=len, reverse=True)))
    mention = rf"(?:@?(?:{name})(?:\[bot\])?(?: \(https?://[^\s)]++\))?|https?://\S*?/(?:{name}))[,:]?\s++"
    return re.sub(f"^{mention}", "", text, flags=re.IGNORECASE)


def to_plain_text(body: str) -> str:
    """Convert the Markdown `body` to plain text."""
    return "\n".join(_render_blocks(_MARKDOWN.parse(body))).replace("\u00a0", " ").strip()


def _render_blocks(tokens: list[Token]) -> Iterator[str]:
    """Yield plain-text lines without decorative markup.

    Quotes, lists, headings and code blocks keep their prefix, so that their content is not parsed as a verdict.
    """
    prefixes: list[str] = []
    for index, token in enumerate(tokens):
        if token.type in ("blockquote_open", "list_item_open", "heading_open"):
            prefixes.append("# " if token.type == "heading_open" else f"{token.info}{token.markup} ")
            if token.level >= _MARKDOWN.options["maxNesting"] - 1:
                yield "".join(prefixes) + "…"  # the parser drops more deeply nested content
        elif token.type in ("blockquote_close", "list_item_close", "heading_close"):
            if tokens[index - 1].type == "list_item_open":
                yield "".join(prefixes).rstrip()  # "42." parses as an empty list item
            prefixes.pop()
        elif token.type == "inline":
            for line in "".join(_render_spans(token.children or [])).split("\n"):
                yield "".join(prefixes) + line
        elif token.type in ("fence", "code_block"):
            yield f"```{token.info}\n{token.content}```"
        elif token.type == "hr":
            yield "---"


def _render_spans(tokens: list[Token]) -> list[str]:
    """Return the plain text of inline `tokens`, keeping strikethrough, images and link targets."""
    spans: list[str] = []
    link_start, target, title = 0, "", ""
    open_emphases: list[tuple[int, bool]] = []  # each emphasis's start index, and whether it is inside a word
    for index, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            open_emphases.append((len(spans), bool(spans) and spans[-1][-1:].isalnum()))
            spans.append("")
        elif token.type in ("em_close", "strong_close"):
            start, is_inside_word = open_emphases.pop()
            next_text = next((next_token.content for next_token in tokens[index + 1 : index + 2]), "")
            # In `2*3*4` and `__init__.py`, the emphasis delimiters are literal characters.
            if (is_inside_word and next_text[:1].isalnum()) or (
                token.markup[0] == "_" and re.match(r"\.\w", next_text)
            ):
                spans[start] = token.markup
                spans.append(token.markup)
        elif token.type in ("softbreak", "hardbreak"):
            spans.append("\n")
        elif token.type in ("s_open", "s_close"):
            spans.append("~~")
        elif token.type == "image":
            spans.append(f"![{token.content}]({token.attrs['src']})")
        elif token.type == "link_open":
            link_start, target, title = len(spans), str(token.attrs["href"]), str(token.attrs.get("title", ""))
        elif token.type == "link_close":
            # The tracker auto-links URLs and file names, so the target is kept only if it differs from the label.
            label = "".join(spans[link_start:])
            if target not in (label, f"http://{label}", f"https://{label}", f"mailto:{label}"):
                spans.append(f" ({target})")
            if title:
                spans.append(f' "{title}"')
        else:
            spans.append(token.content)
    return spans
