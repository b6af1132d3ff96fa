"""A large submission takes the write lock only to store its rows, and is evaluated against the ledger at that time."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from proposals.client.local import create_local_client
from proposals.errors import InputError
from proposals.ledger.buffered_connection import BufferedConnection
from proposals.model.parsing import MAX_VALUES, check_json_value_count, parse_json, read_submissions
from proposals.operations import Operations
from proposals.wire import MAX_BODY_BYTES, decode_arguments
from proposals.workflow.intake import Intake

pytestmark = pytest.mark.slow

LARGE_BATCH = [(f"line {n}", {"what": f"Cache tool {n}", "request_id": f"r{n}"}) for n in range(501)]


def inject_before_flush(monkeypatch, callback, repeat_count=1):
    """Call `callback` before each of the next `repeat_count` buffered flushes. Return the list of pending calls."""
    original_flush, pending_callbacks = Intake.flush, [callback] * repeat_count

    def flush_after_callback(intake):
        if isinstance(intake._tx.db, BufferedConnection) and pending_callbacks:
            pending_callbacks.pop()()
        original_flush(intake)

    monkeypatch.setattr(Intake, "flush", flush_after_callback)
    return pending_callbacks


def test_polling_lease_renewal_and_filing_proceed_during_a_large_submission(harness, monkeypatch):
    harness.configure(matching={"lookalikes": True, "embeddings": False})
    harness.owner.comment(harness.file_issue("Rotate the logs"), "approve")
    harness.poll(2)
    job, eligible_id = harness.claim_job(), harness.submit("Shorten the greeting", promote=True)["id"]

    def renew_and_poll():
        harness.operations.renew(job["job"], job["token"], 60)
        harness.poll()

    pending_callbacks = inject_before_flush(monkeypatch, renew_and_poll)
    assert {reply["outcome"] for reply in harness.operations.submit(LARGE_BATCH)} == {"new"}
    assert not pending_callbacks
    assert harness.get_status(eligible_id) == "awaiting"
    assert len(harness.operations.list_proposals()) == len(LARGE_BATCH) + 2


def test_concurrent_rejection_suppresses_the_submission(harness, monkeypatch):
    issue = harness.file_issue("Cache tool 7")

    def reject_issue():
        harness.owner.comment(issue, "reject too stale")
        harness.poll(2)

    inject_before_flush(monkeypatch, reject_issue)
    assert harness.operations.submit(LARGE_BATCH)[7]["outcome"] == "suppressed"
    assert harness.get_status(issue) == "rejected"


def test_submission_that_conflicts_on_every_attempt_is_stored_once(harness, monkeypatch):
    other_operations = Operations(harness.ledger, harness.settings, harness.now)
    pending_callbacks = inject_before_flush(
        monkeypatch, lambda: other_operations.submit([("other", {"what": "Cache tool 7"})]), repeat_count=3
    )
    assert harness.operations.submit(LARGE_BATCH)[7]["sightings"] == 4
    assert not pending_callbacks
    assert len(harness.operations.list_proposals()) == len(LARGE_BATCH)


def test_error_in_the_last_submission_stores_nothing(harness):
    with pytest.raises(InputError, match="last: field 'same_as'"):
        harness.operations.submit([*LARGE_BATCH, ("last", {"what": "More", "same_as": "p-0"})])
    assert harness.operations.list_proposals() == []


def test_repeats_are_detected_across_batches(harness):
    *first_replies, retry, repeat = harness.operations.submit(
        [*LARGE_BATCH, LARGE_BATCH[0], ("again", {"what": "Cache tool 1"})]
    )
    assert retry["id"] == first_replies[0]["id"]
    assert repeat["id"] == first_replies[1]["id"]
    assert [harness.show(reply["id"])["sightings"] for reply in (retry, repeat)] == [1, 2]


def test_every_parser_enforces_the_json_value_limit():
    text = f'{{"payload": [{"0," * 2 * MAX_VALUES}0]}}'
    for parse_input in (lambda: read_submissions(text.encode(), "f"), lambda: parse_json(text, "f")):
        with pytest.raises(InputError, match="f: more than 500,000 JSON values"):
            parse_input()
    with pytest.raises(InputError, match="more than 500,000 JSON values"):
        decode_arguments(text.encode())
    assert parse_json(json.dumps(text), "f") == text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('",[{\\a'), min_size=1))
def test_delimiters_inside_strings_do_not_count_as_values(texts):
    check_json_value_count(data := json.dumps(texts).encode(), "f", len(texts))
    with pytest.raises(InputError):
        check_json_value_count(data, "f", len(texts) - 1)


@pytest.mark.parametrize(("unit", "repeat_count"), [("x", MAX_BODY_BYTES + 1), ([0], 2 * MAX_VALUES)])
def test_oversized_python_input_is_refused_before_encoding(harness, monkeypatch, unit, repeat_count):
    monkeypatch.setattr("proposals.wire.encode_json", None)
    with pytest.raises(InputError, match="split it"):
        create_local_client(harness.operations).submit([("test", {"what": "Big", "payload": unit * repeat_count})])
