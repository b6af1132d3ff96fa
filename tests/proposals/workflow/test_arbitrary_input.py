import json

import pytest
from hypothesis import given, strategies as st
from sqlalchemy import func, select

from proposals.client.local import create_local_client
from proposals.errors import InputError
from proposals.ledger.tables import metadata
from proposals.model.parsing import read_submissions
from proposals.model.submission import Submission
from tests.inputs import MARKUP, generate_json, generate_submissions, generate_text, limit_examples

pytestmark = pytest.mark.slow

TEXTS = generate_text(MARKUP, 5) | st.text(max_size=5)
EDGE_CASE_TEXTS = TEXTS | generate_text(["a", "\0", "\ud800", "\\", "call", "question", "p-", "%", "ß"], 3)
JSON_VALUES = generate_json(EDGE_CASE_TEXTS, st.integers() | st.floats())
ARBITRARY_FIELDS = st.dictionaries(
    st.sampled_from(list(Submission.model_fields)) | EDGE_CASE_TEXTS, JSON_VALUES, max_size=2
)
STRIPPED_FIELDS = ("what", "why", "how", "category", "scope", "source")


def count_rows_by_table(ledger):
    with ledger.read() as tx:
        return [tx.db.scalar(select(func.count()).select_from(table)) for table in metadata.sorted_tables]


@limit_examples(150)
@given(
    values=st.lists(
        JSON_VALUES | ARBITRARY_FIELDS.map(lambda extra_fields: {"what": "Cache it"} | extra_fields),
        min_size=1,
        max_size=2,
    )
)
def test_arbitrary_json_is_accepted_or_rejected_without_storing_rows(harness, values):
    client, row_counts = create_local_client(harness.operations), count_rows_by_table(harness.ledger)
    try:
        replies = client.submit([("test", value) for value in values])
    except InputError as error:
        message = str(error)
    else:
        assert [client.show(reply["id"])["id"] for reply in replies] == [reply["id"] for reply in replies]
        assert len(replies) == len(values)
        return
    assert message.encode()
    assert count_rows_by_table(harness.ledger) == row_counts


@limit_examples(100)
@given(
    submission=generate_submissions(
        TEXTS, generate_json(TEXTS, st.integers(-(2**63), 2**64 - 1) | st.floats(-1e308, 1e308))
    )
)
def test_stored_fields_round_trip(harness, submission):
    if harness.operations.matcher is None:
        harness.configure(matching={"lookalikes": True})
    client = create_local_client(harness.operations)
    try:
        (reply,) = client.submit([("test", submission)])
    except InputError:
        return
    stored = client.show(reply["id"])
    harness.operations.withdraw([reply["id"]])  # so that no later example is a repeat of it
    for name in submission.keys() & {"payload", "state", "thread", "tool", "kind"}:
        assert json.dumps(stored[name]) == json.dumps(
            submission[name]
        )  # JSON text distinguishes 1, 1.0 and true, and key order
    for name in submission.keys() & STRIPPED_FIELDS:
        assert stored[name] == submission[name].strip()
    for name in submission.keys() & {"evidence", "options"}:
        assert stored[name] == [text.strip() for text in submission[name]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('```json\n{"what": "a"}\n```', "Markdown fence"),
        ('// ideas\n{"what": "a"}', "no comments"),
        ('{"what": "a",\n}', "comma"),
        ('[{"what": "a"},]', "comma"),
        ("{'what': 'a'}", "double quotes"),
    ],
)
def test_parse_error_names_the_json_syntax_mistake(text, cause):
    with pytest.raises(InputError, match=cause):
        read_submissions(text.encode(), "ideas.json")


def test_list_escapes_characters_that_the_output_encoding_lacks(harness):
    harness.submit("Cache 工具")
    assert "Cache \\u5de5\\u5177" in harness.run_cli("list", PYTHONIOENCODING="latin-1").stdout


@pytest.mark.parametrize("category", ["CAFÉ", "cafe\u0301", "ｃａｆé"])
def test_excluded_category_matches_in_any_unicode_form(harness, category):
    harness.configure(promotion={"excluded_categories": ["café"]})
    assert harness.submit(category=category, promote=True)["waiting_for"][0].startswith("excluded_categories")
