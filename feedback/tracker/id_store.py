"""The persistent state of an adapter whose tracker assigns its own ids. `ledger_id_store` implements it."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol

type MetadataName = Literal["workspace", "write_pacing", "entry_id_cutoff"]  # values of `MetadataKey`


class ObservedIssue(NamedTuple):
    """The fields that identify an issue in a tracker's response."""

    number: int
    created_at: float
    is_own: bool  # created by a user that the daemon has run as
    marker: str | None  # the id in the issue's body; None unless `is_own`, because any user can copy a marker


class IdStore(Protocol):
    """Maps signoff's ids to issue numbers, and records create requests. Each write is atomic and durable."""

    def get_number(self, issue_id: str) -> int | None: ...

    def assign_number(self, issue_id: str, number: int, created_at: float) -> None: ...

    def identify_issues(self, issues: Iterable[ObservedIssue]) -> dict[int, str]:
        """Return the ids of signoff's issues among `issues`, by number. Store new numbers, and release reused ones."""

    def list_copy_ids(self, issue_id: str) -> list[str]: ...

    def get_unfinished_ids(self) -> dict[int, str]:
        """Return the issue ids of unfinished proposals, by number."""

    def get_attempt_time(self, resource_id: str) -> float | None:
        """Return the tracker's time of the last create request that may have succeeded, or None."""

    def set_attempt_time(self, resource_id: str, attempted_at: float | None) -> None: ...

    def get_metadata(self, key: MetadataName) -> Any: ...

    def set_metadata(self, key: MetadataName, value: object) -> None: ...


def get_original_id(issue_id: str) -> str:
    """Return the id of the issue that `issue_id` is a copy of, or `issue_id` if it is not a copy."""
    return issue_id.partition("/")[0]
