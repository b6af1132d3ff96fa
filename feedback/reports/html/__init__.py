"""Render the report as one self-contained HTML file, with no scripts or external resources."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from feedback.reports import phrases, statistics
from feedback.reports.model import Report
from proposals.masking import escape_around_masks, escape_hidden_characters, truncate_escaped

MAX_TEXT_LENGTH = 280  # characters of a proposal or reason; `signoff show` prints the full text


def render_html_report(report: Report) -> str:
    """Return the HTML document. Its content security policy allows only the inline stylesheet, by hash."""
    environment = Environment(
        loader=PackageLoader(__name__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"phrases": phrases, "statistics": statistics}
    environment.filters |= {
        "quote_untrusted": _quote_untrusted,
        "number": "{:,}".format,
        "svg_percent": "{:.2%}".format,
    }
    style = (files(__name__) / "report.css").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        report=report,
        style=Markup(style),
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
    )


def _quote_untrusted(text: str) -> Markup:
    """Return `text` escaped and truncated, with hidden characters shown and its text direction isolated."""
    return Markup("<bdi>{}</bdi>").format(
        truncate_escaped(escape_around_masks(text, escape_hidden_characters), MAX_TEXT_LENGTH)
    )
