"""Measure `signoff list` and `signoff status` end to end, on a large ledger with mixed statuses."""

import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

from benchmarks.harness import Figure, create_harness, make_proposal, time_call
from proposals.ledger.tables import issues
from proposals.model.proposal import UNFILED_STATUSES, Status
from tests.harness import SIGNOFF, DaemonHarness

PROPOSAL_COUNT, RUN_COUNT, TARGET_SECONDS = 10_000, 5, 0.5
# Most ideas never recur, and most filed proposals are finished.
STATUS_PERCENTAGES = {
    "collecting": 60,
    "held": 4,
    "awaiting": 1,
    "deferred": 2,
    "applied": 20,
    "rejected": 10,
    "lapsed": 3,
}


def measure() -> Iterator[Figure]:
    with create_harness() as harness:
        seed_ledger(harness)
        for command in (["list"], ["list", "--all"], ["list", "--json"], ["list", "--status", "awaiting"], ["status"]):
            yield _measure_command(harness, command, "on the ledger")
        socket_path = harness.directory / "agent.sock"
        harness.configure(server={"socket": str(socket_path)}, promotion={"max_open": 1})
        with subprocess.Popen([*SIGNOFF, "run"], env=harness.build_environment(), stderr=subprocess.DEVNULL) as daemon:
            try:
                while not socket_path.exists() and daemon.poll() is None:
                    time.sleep(0.1)
                for command in (["list"], ["list", "--json"]):  # `status` always reads the ledger
                    yield _measure_command(harness, command, "over the socket", SIGNOFF_URL=f"unix://{socket_path}")
            finally:
                daemon.terminate()


def seed_ledger(harness: DaemonHarness) -> None:
    """Store `PROPOSAL_COUNT` proposals, writing statuses and issues directly because real verdicts are too slow."""
    harness.poll()
    harness.operations.submit([("stored", make_proposal(n)) for n in range(PROPOSAL_COUNT)])
    statuses = cycle(Status(name) for name, percentage in STATUS_PERCENTAGES.items() for _ in range(percentage))
    with harness.ledger.write() as tx:
        proposals = [replace(proposal, review_status=next(statuses)) for proposal in tx.proposals.list_all()]
        tx.proposals.save(proposals)
        row_defaults = {"role": "card", "failures": 0, "sync_state": {}}
        issue_rows = [
            row_defaults
            | {"id": f"issue-{n}", "proposal_id": proposal.id, "identifier": f"OLD-{n}", "url": f"/issue/OLD-{n}"}
            for n, proposal in enumerate(proposals)
            if proposal.status not in UNFILED_STATUSES
        ]
        tx.db.execute(issues.insert(), issue_rows)
    harness.configure(matching={"lookalikes": True})


def _measure_command(harness: DaemonHarness, command: list[str], transport: str, **env: str) -> Figure:
    # Cache bytecode, as an installed package does. The first run writes the cache and is excluded.
    env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(harness.directory / "bytecode")}

    def run_command() -> None:
        harness.run_cli_process(*command, **env).check_returncode()

    seconds = [time_call(run_command) for _ in range(RUN_COUNT + 1)][1:]
    return Figure.from_timings(
        f"signoff {' '.join(command)} {transport}, {PROPOSAL_COUNT:,} stored", seconds, TARGET_SECONDS
    )
