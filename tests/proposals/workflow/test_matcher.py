"""The similarity index stays consistent with the ledger across commits, rollbacks, snapshots and model changes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from proposals.ledger.wordings import Wordings
from proposals.matching.wording import Wording
from proposals.workflow.matcher import Matcher

pytestmark = pytest.mark.slow

ORIGINAL = Wording("a", "Cache the tool list between turns", "")
PARAPHRASE = Wording("b", "Cache the list of tools between turns", "")
PROBE = Wording("c", "Between turns, cache the tool list", "")


@pytest.fixture
def idea_ids(harness):
    """Idea ids that satisfy the foreign key of a wording row."""
    return [harness.submit(f"Zebra{n}")["id"] for n in range(8)]


def find_similar_ideas(matcher, tx, *items, flush=False):
    prepared = matcher.embed_wordings([wording for _, wording in items])
    with matcher.open_session(tx, write=flush) as session:
        match_results = session.find_matches(
            [(idea_id, embedded) for (idea_id, _), embedded in zip(items, prepared, strict=True)], set()
        )
        if flush:
            session.flush()
    return [{match.idea for match in matches if match.score > 0.4} for matches in match_results]


def store_wordings(harness, matcher, *items):
    with harness.ledger.write() as tx:
        return find_similar_ideas(matcher, tx, *items, flush=True)


def find_probe_matches(harness, matcher):
    with harness.ledger.read() as tx:
        return find_similar_ideas(matcher, tx, ("probe", PROBE))[0]


def list_wording_rows(harness):
    with harness.ledger.read() as tx:
        return Wordings(tx.db).list_after(0, 100)


def test_items_match_earlier_items_and_rows_committed_by_another_matcher(harness, idea_ids):
    matcher = Matcher()
    assert find_probe_matches(harness, matcher) == set()
    assert store_wordings(harness, Matcher(), (idea_ids[0], ORIGINAL), (idea_ids[1], PARAPHRASE)) == [
        set(),
        {idea_ids[0]},
    ]
    assert find_probe_matches(harness, matcher) == set(idea_ids[:2])


def test_read_only_session_and_rollback_leave_the_index_unchanged(harness, idea_ids):
    matcher = Matcher()
    with harness.ledger.read() as tx:
        find_similar_ideas(matcher, tx, (idea_ids[0], ORIGINAL))
    with pytest.raises(ZeroDivisionError), harness.ledger.write() as tx:
        find_similar_ideas(matcher, tx, (idea_ids[1], ORIGINAL), flush=True)
        assert find_similar_ideas(matcher, tx, (idea_ids[2], PARAPHRASE)) == [{idea_ids[1]}]
        raise ZeroDivisionError
    store_wordings(harness, Matcher(), (idea_ids[3], PARAPHRASE))  # SQLite reuses the rolled-back row id
    assert find_probe_matches(harness, matcher) == {idea_ids[3]}


def test_repeated_fingerprint_is_stored_once(harness, idea_ids):
    initial_row_count, matcher = len(list_wording_rows(harness)), Matcher()
    store_wordings(harness, matcher, (idea_ids[0], ORIGINAL), (idea_ids[0], ORIGINAL))
    assert store_wordings(harness, matcher, (idea_ids[0], ORIGINAL)) == [set()]
    assert len(list_wording_rows(harness)) == initial_row_count + 1


def test_older_snapshot_does_not_match_newer_rows(harness, idea_ids):
    matcher = Matcher()
    with harness.ledger.read() as old_tx:
        old_tx.proposals.count_by_status()
        store_wordings(harness, matcher, (idea_ids[0], ORIGINAL))
        assert find_probe_matches(harness, matcher) == {idea_ids[0]}
        assert find_similar_ideas(matcher, old_tx, ("probe", PROBE)) == [set()]
    assert find_probe_matches(harness, matcher) == {idea_ids[0]}


def test_matcher_is_safe_for_concurrent_writers_and_readers(harness, idea_ids):
    matcher = Matcher()

    def store_and_probe(idea_id):
        store_wordings(harness, matcher, (idea_id, Wording(idea_id, ORIGINAL.what, "")))
        return find_probe_matches(harness, matcher)

    with ThreadPoolExecutor(8) as pool:
        for matched_ids in pool.map(store_and_probe, idea_ids):
            assert matched_ids
            assert matched_ids <= set(idea_ids)
    assert set(idea_ids) <= {row.wording.fingerprint for row in list_wording_rows(harness)}


@pytest.mark.parametrize("pass_database_url", [True, False])
def test_missing_vectors_and_those_of_another_model_are_rebuilt_and_stored_on_write(
    harness, idea_ids, model, pass_database_url
):
    with harness.ledger.write() as tx:
        Wordings(tx.db).add_missing([(idea_ids[0], ORIGINAL)])
        Wordings(tx.db).add_missing([(idea_ids[1], PARAPHRASE)], "another", [b"xx"])
    matcher = Matcher(model, harness.settings.database if pass_database_url else None)
    assert find_probe_matches(harness, matcher) == set(idea_ids[:2])
    assert {row.model for row in list_wording_rows(harness)} == {None, "another"}
    store_wordings(harness, matcher, (idea_ids[2], PROBE))
    assert Matcher(model).rebuild_vectors(harness.ledger) == 0
    assert find_probe_matches(harness, Matcher(model)) == find_probe_matches(harness, Matcher()) == set(idea_ids[:3])


def test_rebuild_stores_every_vector(harness, idea_ids, model):
    store_wordings(harness, Matcher(), (idea_ids[0], ORIGINAL))
    assert Matcher(model).rebuild_vectors(harness.ledger) == len(list_wording_rows(harness))
    assert all(row.vector for row in list_wording_rows(harness))


def test_constructing_a_matcher_does_not_import_numpy():
    code = "import sys, proposals.workflow.matcher as m; m.Matcher(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
