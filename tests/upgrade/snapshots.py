"""The ledgers that releases wrote, and the ways to load one into a database."""

import json
import shutil
from pathlib import Path

from proposals.ledger import Ledger
from proposals.ledger.transfer import ExportFile, import_ledger

ROUTES = ("file", "export-sqlite", "export-postgresql")


class Snapshot:
    """One directory of `fixtures/released`. Proposals are indexed by their names in its `scene.json`."""

    def __init__(self, name):
        self.directory = Path(__file__).parents[2] / "fixtures/released" / name
        self.scene = self.read_json("scene.json")
        self.ids = {name: proposal["id"] for name, proposal in self.scene["proposals"].items()}
        self.statuses = {name: proposal["status"] for name, proposal in self.scene["proposals"].items()}
        self.export_lines = (self.directory / "export.jsonl").read_bytes().splitlines(keepends=True)
        self.tables = parse_tables(self.export_lines)

    def read_json(self, file_name):
        return json.loads((self.directory / file_name).read_bytes())

    def get_proposal_row(self, name):
        return next(row for row in self.tables["proposals"] if row["id"] == self.ids[name])

    def create_database(self, route, new_database):
        """Load the ledger by one of `ROUTES`, and return the database's URL."""
        kind = "postgresql" if route == "export-postgresql" else "sqlite"
        return new_database(kind, self._upgrade_file if route == "file" else self._import_export)

    def _upgrade_file(self, database):
        shutil.copyfile(self.directory / "ledger.db", database.removeprefix("sqlite:///"))
        Ledger.open(database).close()

    def _import_export(self, database):
        with Ledger(database) as ledger:
            import_ledger(ledger, ExportFile(self.export_lines, "export.jsonl"))


def parse_tables(export_lines):
    """Return an export's rows by table name."""
    tables = {}
    for entry in map(json.loads, export_lines[1:-1]):
        tables.setdefault(entry["table"], []).append(entry["row"])
    return tables


def rename_workspace_keys(row):
    """Return a released `row` with the pinned workspace's keys under their current names, if it has them."""
    if row.get("name") != "workspace":
        return row
    names = {"team_id": "container_id", "team_listed_as": "container_listed_as"}
    return row | {"value": {names.get(key, key): value for key, value in row["value"].items()}}


def is_superset(new, old):
    """Return whether `new` equals `old`, apart from keys that a migration added at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(name in new and is_superset(new[name], value) for name, value in old.items())
    return new == old
