"""Measure the accuracy of similarity matching on labelled data that is stored outside the project.

Run `python -m benchmarks.lookalikes DATA [MODEL]`, or set MATCHING_DATA and MATCHING_MODEL to the directories. DATA
contains short.jsonl and long.jsonl (idea, relation, what, why) and gitbugs_*.jsonl (what, resolution, duplicates).
"""

import json
import os
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Figure
from benchmarks.lookalike_speed import check_embedding_runtime
from proposals.matching.index import SimilarityIndex
from proposals.matching.wording import Match, Wording, get_embedding_inputs

EmbedFunction = Callable[[Wording], NDArray[np.float32]]
REWORDING_RELATIONS = ("light", "medium", "heavy", "repeat")
MatchesByRelation = dict[str, list[tuple[str, list[Match]]]]
LEDGER_SIZES = (5, 10, 20, 100, 2000)
LEDGERS_PER_SIZE, TITLE_SAMPLE_COUNT = 100, 5  # the ledgers of one size share these samples of bug titles
HELD_OUT_COUNT = 4  # ideas left out of each ledger; the same number of included ideas is queried


@dataclass(frozen=True)
class Sample:
    idea: str
    relation: str
    wording: Wording


class RejectionIndex:
    """A similarity index of rejected ideas. Queries are independent: each is removed after its search."""

    def __init__(self, embed: EmbedFunction | None) -> None:
        self._index, self._embed = SimilarityIndex(), embed
        self._ideas: frozenset[str] = frozenset()

    @contextmanager
    def add_temporarily(self, samples: Sequence[Sample]) -> Iterator[None]:
        """Add `samples` as rejected ideas until the block exits."""
        size, ideas = len(self._index), self._ideas
        self._ideas |= {sample.idea for sample in samples}
        self._add_samples(samples)
        yield
        self._index.truncate(size)
        self._ideas = ideas

    def find_matches(self, sample: Sample) -> list[Match]:
        row = len(self._index)
        self._add_samples([Sample("asked", "", sample.wording)])
        [matches] = self._index.search([row], self._ideas, earlier_only=True)
        self._index.truncate(row)
        return matches

    def _add_samples(self, samples: Sequence[Sample]) -> None:
        wordings = [sample.wording for sample in samples]
        vectors = np.array([self._embed(wording) for wording in wordings]) if self._embed else None
        self._index.add([sample.idea for sample in samples], wordings, vectors)


def load_samples(path: Path) -> list[Sample]:
    """Load the samples in the JSON Lines file `path`, except rows that are or have duplicates."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return [
        Sample(row.get("idea") or row["id"], row.get("relation", ""), Wording("", row["what"], row.get("why", "")))
        for row in rows
        if not row.get("duplicates") and row.get("resolution", "").lower() != "duplicate"
    ]


def is_held(matches: list[Match]) -> bool:
    """Return whether any of `matches` is similar enough for the proposal to be held."""
    return any(match.alike for match in matches)


def build_rate_figure(label: str, outcomes: list[bool], minimum: float = 0, maximum: float = 1) -> Figure:
    """Return a figure that passes if the fraction of true `outcomes` is between `minimum` and `maximum`."""
    rate = sum(outcomes) / len(outcomes)
    target = f"at least {minimum:.0%}" if minimum else f"at most {maximum:.0%}" if maximum < 1 else "not set"
    return Figure(label, f"{rate:.1%} ({sum(outcomes)} of {len(outcomes)})", target, minimum <= rate <= maximum)


def run_queries(
    samples: list[Sample], titles: list[Sample], size: int, embed: EmbedFunction | None
) -> MatchesByRelation:
    """Query random ledgers of `size` rejections, and return (idea, matches) pairs by the query's relation.

    `HELD_OUT_COUNT` ideas are left out of each ledger to serve as unrelated queries. Bug `titles` pad the ledger to
    `size` if `samples` has too few originals.
    """
    rng, rejections = random.Random(size), RejectionIndex(embed)
    originals = [sample for sample in samples if sample.relation == "original"]
    count = min(size, len(originals) - HELD_OUT_COUNT)
    results: MatchesByRelation = defaultdict(list)
    for _ in range(TITLE_SAMPLE_COUNT):
        with rejections.add_temporarily(rng.sample(titles, size - count)):
            for _ in range(LEDGERS_PER_SIZE // TITLE_SAMPLE_COUNT):
                rng.shuffle(originals)
                included_ideas, held_out_ideas = (
                    {sample.idea for sample in part[:HELD_OUT_COUNT]} for part in (originals, originals[count:])
                )
                with rejections.add_temporarily(originals[:count]):
                    for sample in samples:
                        if sample.idea in included_ideas and sample.relation != "original":
                            relation = "reworded" if sample.relation in REWORDING_RELATIONS else sample.relation
                            results[relation].append((sample.idea, rejections.find_matches(sample)))
                        elif sample.idea in held_out_ideas and sample.relation in ("original", *REWORDING_RELATIONS):
                            results["unrelated"].append((sample.idea, rejections.find_matches(sample)))
    return results


def build_rate_figures(
    label: str, results: MatchesByRelation, min_recall: float, max_false_positive_rate: float
) -> Iterator[Figure]:
    """Yield the hold, ranking and citation rates of `results`.

    `min_recall` is the minimum fraction of rewordings held, and `max_false_positive_rate` is the maximum fraction of
    unrelated ideas held.
    """
    outcomes = {relation: [is_held(matches) for _, matches in pairs] for relation, pairs in results.items()}
    yield build_rate_figure(f"{label}, unrelated ideas held", outcomes["unrelated"], maximum=max_false_positive_rate)
    yield build_rate_figure(f"{label}, rewordings held", outcomes["reworded"], minimum=min_recall)
    in_top_three = [idea in [match.idea for match in matches[:3]] for idea, matches in results["reworded"]]
    yield build_rate_figure(f"{label}, original among the three nearest", in_top_three)
    for relation in ("reworded", "unrelated"):
        cited = [any(match.is_citable for match in matches) for _, matches in results[relation]]
        yield build_rate_figure(f"{label}, {relation} ideas held or citing a rejection", cited)
    for relation, name, maximum in (("opposite", "opposite changes", 0.35), ("other_target", "other targets", 1)):
        if relation in outcomes:
            yield build_rate_figure(f"{label}, {name} held", outcomes[relation], maximum=maximum)


def measure_accuracy(data_directory: Path, embed: EmbedFunction | None) -> Iterator[Figure]:
    """Yield the figures for every data set and ledger size. If `embed` is None, use lexical matching only."""
    mode = "with embeddings" if embed else "words alone"
    titles = [sample for path in sorted(data_directory.glob("gitbugs_*.jsonl")) for sample in load_samples(path)]
    random.Random(0).shuffle(titles)
    titles, unlinked = titles[:2000], titles[2000:2500]
    for name, min_recall, max_false_positive_rate in (("short", 0.55 if embed else 0, 0.03), ("long", 0, 0.07)):
        samples = load_samples(data_directory / f"{name}.jsonl")
        for size in LEDGER_SIZES:
            results = run_queries(samples, titles, size, embed)
            yield from build_rate_figures(
                f"{mode}, {name}, {size:,} rejections", results, min_recall, max_false_positive_rate
            )
    rejections = RejectionIndex(embed)
    for size in LEDGER_SIZES:
        rng, outcomes = random.Random(size), []
        for start in range(TITLE_SAMPLE_COUNT):
            with rejections.add_temporarily(rng.sample(titles, size)):
                outcomes += [is_held(rejections.find_matches(sample)) for sample in unlinked[start::TITLE_SAMPLE_COUNT]]
        yield build_rate_figure(
            f"{mode}, bug titles, {size:,} rejections, unlinked titles held", outcomes, maximum=0.05
        )


def measure(data_directory: str = "", model_directory: str = "") -> Iterator[Figure]:
    data_directory, model_directory = (
        data_directory or os.environ.get("MATCHING_DATA", ""),
        model_directory or os.environ.get("MATCHING_MODEL", ""),
    )
    if not data_directory or not Path(data_directory).is_dir():
        sys.stderr.write("skipped  lookalikes: set MATCHING_DATA to the folder of labelled proposals\n")
        return
    yield from measure_accuracy(Path(data_directory), None)
    if not check_embedding_runtime("lookalikes"):
        return
    if not model_directory:
        sys.stderr.write("skipped  lookalikes with embeddings: set MATCHING_MODEL to the model's folder\n")
        return
    from proposals.matching.embedding import Embedder

    embedder = Embedder(model_directory)
    yield from measure_accuracy(
        Path(data_directory), cache(lambda wording: embedder.embed(get_embedding_inputs(wording)))
    )


if __name__ == "__main__":
    sys.stdout.writelines(f"{figure}\n" for figure in measure(*sys.argv[1:3]))
