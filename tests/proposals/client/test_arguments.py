"""The serialization of a guarded function's arguments."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from proposals import Agent

PARIS = ZoneInfo("Europe/Paris")


@dataclass
class Window:
    start: datetime


class Schedule(BaseModel):
    windows: list[Window]


@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        (datetime(2026, 10, 25, 2, 30, tzinfo=PARIS), "2026-10-25T02:30:00+02:00"),
        (datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1), "2026-10-25T02:30:00+01:00"),
        (datetime(2026, 3, 29, 2, 30, tzinfo=PARIS), "2026-03-29T02:30:00+01:00"),
    ],
)
def test_datetime_in_a_dst_transition_is_shown_with_its_offset(signoff_owner, timestamp, expected):
    def schedule_jobs(plain, model, listed: list[datetime], unique: set[datetime], keyed: dict[datetime, datetime]):
        return plain, model, listed, unique, keyed

    arguments = (timestamp, Schedule(windows=[Window(timestamp)]), [timestamp], {timestamp}, {timestamp: timestamp})
    with Agent() as agent:
        guarded = agent.guard(timeout=0)(schedule_jobs)
        guarded(*arguments)
        signoff_owner.approve(request_id := signoff_owner.next_request())
        assert str(signoff_owner.show(request_id)["payload"]).count(expected) == 6
        assert list(map(id, guarded(*arguments))) == list(map(id, arguments))
