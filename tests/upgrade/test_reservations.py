"""Migration of the reservation flag, on modified copies of a released export."""

import json

import pytest

from proposals.ledger import Ledger
from proposals.ledger.transfer import ExportFile, import_ledger
from tests.upgrade.snapshots import Snapshot

pytestmark = pytest.mark.slow

SNAPSHOT = Snapshot("0001")


def import_with_changes(database, name, **changes):
    """Import the export into `database`, with `changes` applied to the row of the proposal `name`."""
    entries = [json.loads(line) for line in SNAPSHOT.export_lines]
    for entry in entries:
        if entry.get("table") == "proposals" and entry["row"]["id"] == SNAPSHOT.ids[name]:
            entry["row"] |= changes
    with Ledger(database) as ledger:
        import_ledger(ledger, ExportFile((json.dumps(entry).encode() for entry in entries), "export.jsonl"))


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
@pytest.mark.parametrize(
    ("state", "expected"),
    [("signoff:reserved", True), ({"signoff:reserved": {}}, True), ({"signoff:reserved": {}, "step": 1}, False)],
)
def test_reserved_column_is_derived_from_state(new_database, dialect, state, expected):
    database = new_database(dialect)
    import_with_changes(database, "call", content=SNAPSHOT.get_proposal_row("call")["content"] | {"state": state})
    with Ledger.open(database) as ledger, ledger.read() as tx:
        assert tx.proposals.get(SNAPSHOT.ids["call"]).is_reserved is expected
