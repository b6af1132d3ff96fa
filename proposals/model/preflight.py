"""The result of checking a proposal before the owner reviews it. A worker reports it, so all of it is untrusted."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

MAX_METRICS, MAX_METRIC_NAME_LENGTH = 20, 64


class PreflightStatus(StrEnum):
    PENDING = "pending"  # unchecked: no worker has reported yet, or none could complete the check
    PASSED = "passed"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Metric:
    """One measurement on the base commit and on the change."""

    name: str
    before: float | None  # None if the base commit was not evaluated
    after: float
    lower_is_better: bool = False


@dataclass(frozen=True, slots=True)
class FileSize:
    path: str
    bytes_before: int
    bytes_after: int


@dataclass(frozen=True, slots=True)
class Preflight:
    """The latest result for one revision. It is kept while that revision is checked again."""

    digest: str  # of the content that it is for
    status: PreflightStatus = PreflightStatus.PENDING
    reason: str = ""  # why it failed, is unchecked, was repaired or was not evaluated; already masked
    base_commit: str | None = None
    metrics: tuple[Metric, ...] = ()
    files: tuple[FileSize, ...] = ()
    first_commit: str | None = None  # on which this revision first passed; later merges start from it
    recent_commits: tuple[str, ...] = ()  # of its last checks, oldest first

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Return the record that `dataclasses.asdict` converted to `data`."""
        metrics = tuple(Metric(**metric) for metric in data["metrics"])
        files = tuple(FileSize(**file) for file in data["files"])
        converted: dict[str, Any] = {
            "metrics": metrics,
            "files": files,
            "recent_commits": tuple(data["recent_commits"]),
        }
        converted["status"] = PreflightStatus(data["status"])
        return cls(**data | converted)
