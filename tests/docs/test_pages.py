"""Tests that the manual's links, settings, JSON and tables agree with the source."""

import json
import re
import runpy

import pytest

from feedback.server.declarations import OPERATIONS
from feedback.settings import load_settings
from proposals.model.parsing import read_submissions
from proposals.model.proposal import Status
from proposals.model.submission import Submission
from tests.docs.manual import PAGES, ROOT, list_code_blocks, list_pages_with_code, parse_markdown, read_project_file


def list_local_links(page):
    spans = [span for token in parse_markdown(page) for span in token.children or []]
    targets = [span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")]
    return [
        target for target in targets + re.findall(r'<img src="(.*?)"', read_project_file(page)) if "://" not in target
    ]


def get_anchors(page):
    tokens = parse_markdown(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_first_column_names(page, heading):
    """Return the code spans in the first column of the tables under `heading`."""
    section = read_project_file(page).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return set(re.findall(r"`(.*?)`", "".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))))


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    for link in list_local_links(page):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in get_anchors(target), link


def test_readme_links_to_every_page():
    assert set(PAGES[1:]) <= set(list_local_links("README.md"))


@pytest.mark.parametrize("page", list_pages_with_code("toml"))
def test_toml_examples_are_valid_settings(page, tmp_path):
    for block in list_code_blocks(page, "toml"):
        (tmp_path / "page.toml").write_text(block)
        assert load_settings(tmp_path / "page.toml").model_fields_set


@pytest.mark.parametrize("page", list_pages_with_code("json"))
def test_json_is_valid_and_submissions_pass_intake(page, harness):
    for block in list_code_blocks(page, "json"):
        values = read_submissions(block.encode(), page)
        assert values
        if all("what" in value and "id" not in value for _, value in values):
            assert {reply["outcome"] for reply in harness.operations.submit(values)} == {"new"}, json.dumps(values)


def test_reference_matches_generated_text():
    render = runpy.run_path(str(ROOT / "docs/make_reference.py"))["render"]
    assert read_project_file("docs/reference.md") == render(), "run `make reference`"


def test_lifecycle_diagram_matches_statuses():
    [diagram] = list_code_blocks("docs/architecture.md", "mermaid")
    source_statuses, target_statuses = zip(*re.findall(r"(\S+) --> (\w+)", diagram), strict=True)
    assert set(target_statuses) == set(Status)
    assert set(Status) - set(source_statuses) == {Status.ANSWERED, Status.REVERTED}
    assert set(source_statuses) - set(Status) == {"[*]"}


def test_architecture_lists_every_package():
    packages = [
        path.parent for root_package in ("proposals", "feedback") for path in ROOT.glob(f"{root_package}/*/__init__.py")
    ]
    assert get_first_column_names("docs/architecture.md", "Packages") == {
        f"{path.relative_to(ROOT)}/" for path in packages
    }


def test_every_submission_field_is_documented():
    assert get_first_column_names("docs/agents.md", "Fields") == set(Submission.model_fields)


def test_every_reply_key_is_documented(harness):
    assert get_first_column_names("docs/agents.md", "The reply") == set(harness.submit())


def test_every_http_operation_is_documented():
    assert get_first_column_names("docs/http.md", "Operations") == set(OPERATIONS)
