"""The HTML report, rendered in Chromium."""

from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from feedback.reports.aggregation import compute_report
from feedback.reports.html import render_html_report
from feedback.reports.model import Bucket, CodeCount, Group, OwnerTask, RepeatedProposal
from feedback.reports.periods import Period, parse_period
from feedback.reports.statistics import classify_trust, compute_rate
from proposals.ledger import Ledger
from proposals.model.policy import PromotionPolicy
from tests.feedback.reports.ledgers import NOW, populate_ledger

pytestmark = pytest.mark.slow

PHONE_WIDTH, DESKTOP_WIDTH = 390, 1280
INJECTION_TEXT = """</bdi></style><script>document.title='x'</script><img src="x.png" onerror="alert(1)">{{ 7*7 }}"""

# Returns the elements that overflow their section, and the chart labels that overlap.
FIND_LAYOUT_ERRORS_SCRIPT = """() => {
  const box = element => element.getBoundingClientRect();
  const outside = [...document.querySelectorAll("section *")].filter(element => {
    const own = box(element), section = box(element.closest("section"));
    return own.width && (own.left < section.left || own.right > section.right);
  });
  const labels = [...document.querySelectorAll("svg text")].filter(label => box(label).width);
  const touch = (a, b) => a.left < b.right && b.left < a.right && a.top + 4 < b.bottom && b.top + 4 < a.bottom;
  const touching = labels.filter(a => labels.some(b => a !== b && touch(box(a), box(b))));
  return [...outside, ...touching].map(element => element.outerHTML.slice(0, 100));
}"""

# Returns the WCAG contrast ratio of every text element and chart mark.
MEASURE_CONTRAST_SCRIPT = r"""() => {
  const luminance = colour => {
    const [r, g, b] = colour.match(/[\d.]+/g).map(v => v / 255)
      .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const ratio = element => {
    const style = getComputedStyle(element), front = element instanceof SVGElement ? style.fill : style.color;
    const [a, b] = [front, behind(element)].map(colour => luminance(colour) + 0.05);
    return Math.max(a / b, b / a);
  };
  const holdsText = element => [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim());
  return {
    text: [...document.querySelectorAll("body *:not(title)")].filter(holdsText).map(ratio),
    marks: [...document.querySelectorAll(".dot, .bar")].map(ratio),
    page: luminance(behind(document.body)),
  };
}"""


@pytest.fixture(scope="module")
def get_report(tmp_path_factory):
    reports = {}

    def get_cached_report(verdict_count):
        if verdict_count not in reports:
            with Ledger.create(f"sqlite:///{tmp_path_factory.mktemp('report')}/ledger.db") as ledger:
                populate_ledger(ledger, verdict_count)
                reports[verdict_count] = compute_report(ledger, PromotionPolicy(), Period(ZoneInfo("UTC")), NOW)
        return reports[verdict_count]

    return get_cached_report


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report with all details expanded. The page must load and log nothing else."""
    path, requests, messages = tmp_path / "report.html", [], []
    page = browser.new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))

    def load_report(report, width=PHONE_WIDTH, scheme="light"):
        path.write_text(render_html_report(report), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 844})
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        return page

    yield load_report
    page.close()
    assert set(requests) == {path.as_uri()}
    assert messages == []


def replace_agent_text(report, text, group_count=1):
    groups = (
        Group(text, compute_rate(40, 1), classify_trust(compute_rate(40, 1)), 3, 2, 1, compute_rate(4, 1), 1),
    ) * group_count
    ideas = (RepeatedProposal("p-1", text, 3, text, "ENG-1", "javascript:alert(1)"),)
    return replace(
        report,
        groups=groups,
        worst=groups[0],
        repeated_rejections=ideas,
        recurring=ideas,
        blocked=(OwnerTask("p-1", text, text, report.generated_at, text),),
        awaiting=(),
        refused=(CodeCount(text, 1),),
        spared=3,
        recurring_total=1,
        blocked_total=1,
    )


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.evaluate(FIND_LAYOUT_ERRORS_SCRIPT) == []


@pytest.mark.parametrize("width", [PHONE_WIDTH, DESKTOP_WIDTH])
@pytest.mark.parametrize("verdict_count", [0, 5, 60, 5000])
def test_report_fits_the_viewport_with_its_headline_on_the_first_screen(open_report, get_report, verdict_count, width):
    report = get_report(verdict_count)
    page = open_report(report, width)
    assert_fits(page)
    headline = page.locator("section").first
    assert headline.bounding_box()["y"] + headline.bounding_box()["height"] < 650
    assert ("Too few verdicts" in headline.inner_text()) == (verdict_count < 20)
    assert (f"{report.overall.approved:,} of {verdict_count:,}" in headline.inner_text()) == (verdict_count > 0)
    assert page.locator("tbody tr").count() == len(report.buckets)
    assert headline.inner_text().count("%") == (verdict_count > 0)
    assert "What to do" in headline.inner_text()
    assert verdict_count < 60 or "Worst category lately: access" in headline.inner_text()


def test_no_data_is_never_zero_percent(open_report, get_report):
    text = open_report(get_report(0)).inner_text("main")
    assert "no data" in text
    assert "%" not in text


def test_every_part_of_the_report_is_shown(open_report, get_report):
    report = get_report(5000)
    text = open_report(report).inner_text("main")
    numbers = [report.funnel.seen, report.funnel.applied, report.spared, report.helped, report.hurt]
    numbers += [item.count for item in (*report.waiting, *report.refused)]
    listed = [report.repeated_rejections[0], report.recurring[0], report.blocked[0]]
    expected = [f"{number:,}" for number in numbers] + [item.what for item in listed]
    expected += [item.reason for item in report.repeated_rejections] + [group.name for group in report.groups]
    assert [entry for entry in [*expected, "has earned more trust"] if entry not in text] == []


def test_listed_proposals_link_to_their_issues(open_report, get_report):
    report = get_report(5000)
    page = open_report(report)
    listed = (*report.tasks, *report.hurting, *report.repeated_rejections, *report.recurring)
    links = page.evaluate("[...document.links].map(a => [a.href, a.firstChild.textContent])")
    assert links == [[f"https://linear.example/{entry.issue}", entry.issue] for entry in listed]
    assert "Blocked: its handler failed" in page.inner_text(".tasks")
    assert "exit 1" not in page.content()
    assert "Not given by an owner" in page.inner_text("main")


def test_a_past_period_and_its_grouping_are_named(open_report, tmp_path):
    with Ledger.create(f"sqlite:///{tmp_path}/ledger.db") as ledger:
        populate_ledger(ledger, 200)
        period = parse_period("2026-10-01", "2026-10-31", ZoneInfo("UTC"), NOW)
        text = open_report(compute_report(ledger, PromotionPolicy(), period, NOW, "source"), 320).inner_text("body")
    assert text.count("From 2026-10-01 to 2026-10-31") == 2
    assert "By source" in text


def test_chart_marks_match_the_axis_scale(open_report, get_report):
    day = date(2026, 1, 5)
    page = open_report(
        replace(get_report(5), buckets=(Bucket(day, day, compute_rate(3, 1)), Bucket(day, day, compute_rate(1, 1)))),
        320,
    )
    assert_fits(page)
    bottom, *_, top = page.evaluate("[...document.querySelectorAll('.grid')].map(e => e.getBBox().y)")
    band = [corner.split(",") for corner in page.get_attribute(".band", "points").split()]
    assert [float(x) for x, _ in band] == [250, 750, 750, 250]
    heights = map(float, (page.get_attribute("figure .dot", "cy"), band[-1][1], band[0][1]))
    assert [(bottom - y) / (bottom - top) for y in heights] == pytest.approx([0.75, 0.3006, 0.9544], abs=0.001)


@pytest.mark.parametrize("text", ["W" * 5000, "長い名前" * 40, "a long name " * 20], ids=["unbroken", "cjk", "words"])
def test_long_and_many_names_fit(open_report, get_report, text):
    page = open_report(replace_agent_text(get_report(5), text, group_count=40))
    assert_fits(page)
    assert page.locator(".classes > li").count() == 40


def test_injected_markup_is_rendered_as_text(open_report, get_report):
    page = open_report(replace_agent_text(get_report(5), INJECTION_TEXT + "\u202e\ud800"))
    assert page.locator("script, img, a, [onerror], [style]").count() == 0
    worst, *other_texts = page.locator("bdi").all_inner_texts()
    assert worst.startswith(INJECTION_TEXT[:50])
    assert other_texts == [INJECTION_TEXT + "⟦U+202E⟧⟦U+D800⟧"] * 7


def test_content_security_policy_blocks_an_injected_script(browser, get_report):
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content(
            render_html_report(get_report(0)).replace("<main>", "<main><script>document.title = 'ran'</script>")
        )
        assert page.title().startswith("signoff report")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("direction", ["better", "worse"])
def test_contrast_meets_wcag_aa(open_report, get_report, scheme, direction):
    report = get_report(5000)
    contrasts = open_report(replace(report, trend=replace(report.trend, direction=direction)), scheme=scheme).evaluate(
        MEASURE_CONTRAST_SCRIPT
    )
    assert min(contrasts["text"]) >= 4.5
    assert min(contrasts["marks"]) >= 3
    assert (contrasts["page"] < 0.1) == (scheme == "dark")
