import random

import numpy as np
import pytest

from proposals.matching.index import SimilarityIndex
from proposals.matching.wording import Wording

WHY = "The same call is made forty times a run."
CACHE = "Cache weather lookups for an hour, keyed on the city"
REWORDED = "Keep a cache of weather lookups by city"


def build_index(titles, vectors=None, ideas=None, why=""):
    index = SimilarityIndex()
    index.add(ideas or [str(n) for n in range(len(titles))], [Wording("", what, why) for what in titles], vectors)
    return index


def search_last_row(index, watched=frozenset()):
    return index.search([len(index) - 1], watched, earlier_only=True)[0]


def list_alike_ideas(matches):
    return [match.idea for match in matches if match.alike]


def build_basis_vectors(*axis_indices):
    return np.eye(384, dtype=np.float32)[list(axis_indices), None]


@pytest.mark.parametrize(
    ("original", "reworded", "unrelated"),
    [
        (CACHE, REWORDED, "Rotate the audit logs every night"),
        ("每天晚上自动压缩旧的日志文件", "旧的日志文件每天晚上自动压缩", "在回答中显示引用来源"),
        ("Сжимать старые журналы ночью", "Ночью сжимать все старые журналы", "Показывать источники ответа"),
        ("पुराने लॉग हर रात संपीड़ित करें", "हर रात पुराने लॉग संपीड़ित करें", "उत्तर में स्रोत दिखाएँ"),
    ],
)
def test_single_idea_matches_only_its_rewording(original, reworded, unrelated):
    assert list_alike_ideas(search_last_row(build_index([original, reworded]))) == ["0"]
    assert list_alike_ideas(search_last_row(build_index([original, unrelated]))) == []


def test_embeddings_find_a_rewording_that_shares_no_word():
    titles = [CACHE, "Rotate the audit logs", "Remember recent forecasts"]
    assert list_alike_ideas(search_last_row(build_index(titles, build_basis_vectors(0, 1, 0)))) == ["0"]
    assert list_alike_ideas(search_last_row(build_index(titles))) == []


@pytest.mark.parametrize(
    "titles",
    [
        ["每天晚上自动压缩旧的日志文件", "在回答中显示引用来源"],
        ["Compresser les journaux pendant la nuit", "Afficher les sources dans la réponse"],
    ],
)
def test_embeddings_are_ignored_for_non_english_text(titles):
    assert list_alike_ideas(search_last_row(build_index(titles, build_basis_vectors(0, 0)))) == []


def test_padding_in_why_does_not_prevent_a_match():
    index = build_index([CACHE], build_basis_vectors(0), why=WHY)
    index.add(
        ["padded"], [Wording("", CACHE + ".", " ".join(f"filler{n}" for n in range(300)))], build_basis_vectors(1)
    )
    assert list_alike_ideas(search_last_row(index)) == ["0"]


def test_opposite_change_is_listed_with_its_conflict_but_is_not_alike():
    [match] = search_last_row(
        build_index(["Raise the upload timeout", "Lower the upload timeout"], build_basis_vectors(0, 0))
    )
    assert not match.alike
    assert match.explanation == "shares upload, timeout; opposite direction (lower, not raise)"


def test_explanation_lists_the_rarest_distinctive_words():
    matches = search_last_row(build_index(["Add a run log, e.g. in SQLite", "Add a dry run, e.g. for SQLite"]))
    assert matches[0].explanation.startswith("shares sqlite")
    common = "tool call result cache entry size limit"
    matches = search_last_row(build_index([*[common] * 5, f"{common} for geocoding", f"{common} in geocoding"]))
    assert matches[0].explanation == "shares tool, call, result, cache, entry, geocoding"


def test_idea_with_no_shared_word_is_not_listed():
    assert [match.idea for match in search_last_row(build_index(["Rotate the audit logs", CACHE, REWORDED]))] == ["1"]


def build_vector_at_cosine(cosine, axis):
    """Return a unit vector in the plane of axes 0 and `axis`, with the given `cosine` to axis 0."""
    return cosine * build_basis_vectors(0) + (1 - cosine**2) ** 0.5 * build_basis_vectors(axis)


@pytest.mark.parametrize("size", [1, 5, 10, 20, 100])
@pytest.mark.parametrize(
    ("cosine", "is_alike", "is_citable"),
    [(0.35, False, False), (0.46, False, True), (0.55, False, True), (0.6, True, True)],
)
def test_cosine_thresholds_apply_even_with_a_low_neighbour_mean(size, cosine, is_alike, is_citable):
    titles = [" ".join(f"{chr(97 + n // 26)}{chr(97 + n % 26)}{c}x" for c in "bcdfghjklmnpq") for n in range(size + 1)]
    vectors = np.concatenate(
        [build_vector_at_cosine(cosine, 1), build_basis_vectors(*range(2, size + 1)), build_basis_vectors(0)]
    )
    [match] = search_last_row(build_index(titles, vectors))
    assert match.idea == "0"
    assert match.alike == is_alike
    assert match.is_citable == is_citable


def test_shared_distinctive_word_lowers_the_threshold():
    old, why = "Cache the weather lookups", "The same slow call is made forty times in each nightly batch of reports."
    for new, expected in (("Remember recent weather forecasts", ["0"]), ("Remember recent town forecasts", [])):
        assert (
            list_alike_ideas(
                search_last_row(
                    build_index(
                        [old, new], np.concatenate([build_vector_at_cosine(0.5, 1), build_basis_vectors(0)]), why=why
                    )
                )
            )
            == expected
        )


def test_unwatched_repeats_do_not_displace_a_citable_watched_idea():
    titles = ["Remember forecasts for each town we are asked about", *[CACHE] * 6]
    match = search_last_row(
        build_index(titles, np.concatenate([build_vector_at_cosine(0.5, 1), build_basis_vectors(*[0] * 6)])), {"0"}
    )[-1]
    assert match.idea == "0"
    assert not match.alike
    assert match.is_citable


def test_one_template_with_many_targets_has_no_lookalikes():
    index = build_index([f"Improve step {n}" for n in range(150)], why=WHY)
    results = index.search(range(150), frozenset(), earlier_only=True)
    assert [len(matches) for matches in results] == [0, 1, 2, *[3] * 147]
    assert not any(map(list_alike_ideas, results))


def test_near_duplicates_do_not_displace_a_watched_idea():
    index = build_index([CACHE, *[CACHE + " name"] * 100])
    assert "0" not in list_alike_ideas(search_last_row(index))
    assert len(list_alike_ideas(matches := search_last_row(index, {"0"}))) == 9
    assert matches[-1].idea == "0"


def test_an_idea_matches_once_by_its_nearest_wording_and_never_itself():
    index = build_index(["Remember forecasts", CACHE, CACHE, CACHE], ideas=["old", "old", "new", "new"])
    assert [(match.idea, round(match.score, 3)) for match in search_last_row(index)] == [("old", 1)]


def test_later_rows_are_searched_only_on_request():
    index = build_index([CACHE, REWORDED])
    assert index.search([0], set(), earlier_only=True) == [[]]
    assert list_alike_ideas(index.search([0], set(), earlier_only=False)[0]) == ["1"]


def test_rank_orders_the_given_ideas():
    index = build_index(["Rotate the audit logs", CACHE, "Show the weather", REWORDED, "weather lookups"])
    assert index.rank(4, {"0", "1", "2"}) == ["1", "2", "0"]


@pytest.mark.parametrize("what", ["", "?!", "the", "\ud800", "x" * 100_000])
def test_text_without_usable_words_matches_nothing(what):
    assert list_alike_ideas(search_last_row(build_index([CACHE, what]))) == []
    assert list_alike_ideas(search_last_row(build_index([what, CACHE]))) == []


def test_truncated_index_equals_a_rebuilt_index():
    rng = random.Random(1)
    titles = [" ".join(f"w{rng.randrange(200)}" for _ in range(6)) for _ in range(90)]
    ideas, vectors, watched = (
        [str(n % 70) for n in range(90)],
        build_basis_vectors(*[n % 30 for n in range(90)]),
        {"3", "45"},
    )
    index = build_index(titles[:40], vectors[:40], ideas[:40])
    index.add(["3", "gone"], [Wording("", CACHE, WHY)] * 2, build_basis_vectors(5, 6))
    search_last_row(index, watched)
    index.truncate(40)
    index.add(ideas[40:], [Wording("", what, "") for what in titles[40:]], vectors[40:])
    rebuilt_index = build_index(titles, vectors, ideas)
    assert index.search(range(90), watched, False) == rebuilt_index.search(range(90), watched, False)
