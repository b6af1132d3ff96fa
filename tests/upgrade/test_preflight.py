"""A preflight worker that appears after an upgrade checks the open proposals of a released ledger."""

import pytest

from proposals.ledger import Ledger
from proposals.operations import Operations
from proposals.settings import Settings
from tests.upgrade.snapshots import ROUTES, Snapshot

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("route", ROUTES)
def test_each_open_idea_is_checked_once_and_keeps_its_status(new_database, route):
    snapshot = Snapshot("0001")
    database = snapshot.create_database(route, new_database)
    settings = Settings(database=database, matching={"lookalikes": False})
    with Ledger.open(database) as ledger:
        operations = Operations(ledger, settings, lambda: snapshot.scene["now"])
        ideas = [proposal for proposal in operations.list_proposals() if proposal["kind"] == "proposal"]
        checked_ids = []
        while job := operations.claim(["preflight"]):
            checked_ids.append(job["proposal"]["id"])
            operations.finish(job["job"], job["token"], ok=True)
        status_by_id = {proposal["id"]: proposal["status"] for proposal in operations.list_proposals()}
    open_ids = {idea["id"] for idea in ideas if idea["status"] in ("awaiting", "deepening", "approved")}
    assert open_ids
    assert open_ids <= set(checked_ids)
    assert len(checked_ids) == len(set(checked_ids))
    assert {idea["id"]: idea["status"] for idea in ideas}.items() <= status_by_id.items()
