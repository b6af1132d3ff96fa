"""Count the tracker requests that `signoff adopt` makes against the sandbox."""

import json
from collections.abc import Iterator

from benchmarks.harness import Figure, create_harness

ISSUE_COUNT = 2000
_COMPLEXITY_LIMIT = 10_000


def measure() -> Iterator[Figure]:
    with create_harness() as harness:
        harness.configure(matching={"lookalikes": True, "embeddings": False})
        harness.owner.create_label("Agent")
        for number in range(ISSUE_COUNT):
            issue = harness.non_owner.create_issue(f"Cache the results of tool {number} between turns")
            harness.owner.label(issue, "Rejected" if number % 2 else "Agent")
            harness.owner.move(issue, "Canceled")
            for _ in range(30 if number % 10 == 0 else 1):
                harness.owner.comment(issue, f"Tool {number} is quick already.")
                harness.bot.comment(issue, "Synced.")
        start_index = len(harness.linear.requests)
        result = harness.run_cli_process("adopt", "--label", "Agent", "--yes", "--json")
        requests = harness.linear.requests[start_index:]
        stored = [proposal for proposal in harness.operations.list_proposals(["rejected"]) if proposal["reason"]]
    new_count = sum(json.loads(line)["outcome"] == "new" for line in result.stdout.splitlines())
    max_complexity, write_count = (
        max(request.complexity for request in requests),
        sum(request.is_write for request in requests),
    )
    yield Figure(
        f"adopt {ISSUE_COUNT:,} issues",
        f"{len(stored):,} stored with reasons, {len(requests)} requests, "
        f"{write_count} writes, at most {max_complexity:,} points",
        f"all stored, at most 100 requests of {_COMPLEXITY_LIMIT:,} points, no write",
        new_count == len(stored) == ISSUE_COUNT
        and len(requests) <= 100
        and max_complexity <= _COMPLEXITY_LIMIT
        and not write_count,
    )
