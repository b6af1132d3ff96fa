"""Finds the issues that must be read: those updated since the cursor, and those that changed without an update."""

import math
from collections.abc import Callable, Iterable

from feedback.tracker.forge import responses, text
from feedback.tracker.forge.api import ForgeClient
from feedback.tracker.id_store import IdStore, get_original_id
from feedback.tracker.protocol import UpdateStamp


class IssuePoller:
    def __init__(
        self,
        api: ForgeClient,
        store: IdStore,
        identify_issues: Callable[[Iterable[responses.Issue]], dict[str, responses.Issue]],
    ) -> None:
        self._api, self._store, self._identify_issues = api, store, identify_issues
        self._stamps: dict[int, UpdateStamp] = {}  # by number: those after the cursor
        self._covered_span: tuple[float, float] | None = None  # the time span for which `_stamps` is final
        self._checksums: dict[int, str] = {}  # by number, as last listed
        self._audit_query: dict[str, str | int] | None = None  # of the next page of open issues
        self._audit_upper_bound = math.inf  # the lowest number on the previous page
        self.idle_poll_count = 0  # consecutive polls that found no update

    def list_stamps(self, after: float) -> list[UpdateStamp]:
        """Return a stamp for each of signoff's issues that was updated later than `after`.

        Only updates that earlier polls cannot have seen are requested. While nothing changes, the request is identical.
        """
        span, previous = self._covered_span, self._stamps
        first, last = span if span and span[0] <= after else (after, after)
        requested_at = self._api.get_server_time()
        issues = self._identify_issues(self._api.list_issues(max(after, last)))
        self._checksums |= {issue.number: _compute_checksum(issue) for issue in issues.values()}
        stamps = previous | {issue.number: _build_stamp(issue, id_, requested_at) for id_, issue in issues.items()}
        self._stamps = {number: stamp for number, stamp in stamps.items() if stamp.at > after}
        self.idle_poll_count = self.idle_poll_count + 1 if self._stamps.items() <= previous.items() else 0
        newest = max([after, *(stamp.at for stamp in self._stamps.values())])
        self._covered_span = max(first, after), min(newest, requested_at - self._api.settings.lag_seconds)
        return list(self._stamps.values())

    def audit_open_issues(self) -> list[UpdateStamp]:
        """Request the next page of open issues, and return a stamp for each that is absent or changed.

        Deletion, transfer and a restored backup do not move `updated_at`, so `list_stamps` cannot report them.
        """
        query = {"state": "open", **self._api.issue_filter, **(self._audit_query or {"page": 1})}
        page = self._api.get_page("issues", responses.Issue, query)  # newest first
        numbers, issues = {issue.number for issue in page.items}, self._identify_issues(page.items)
        checksums = {issue.number: _compute_checksum(issue) for issue in issues.values()}
        suspect_ids = [
            id_
            for id_, issue in issues.items()
            if self._checksums.get(issue.number) not in (None, checksums[issue.number])
        ]
        self._checksums |= checksums
        lower_bound = min(numbers, default=self._audit_upper_bound) if page.next_query else 0
        expected = self._store.get_unfinished_ids()
        suspect_ids += [expected[n] for n in expected.keys() - numbers if lower_bound <= n < self._audit_upper_bound]
        self._audit_query, self._audit_upper_bound = page.next_query, lower_bound or math.inf
        return [UpdateStamp(f"audit {id_}", get_original_id(id_), 0) for id_ in suspect_ids]


def _compute_checksum(issue: responses.Issue) -> str:
    labels = sorted(label.name for label in issue.labels)
    return text.compute_checksum(
        issue.title, f"{issue.updated_at} {issue.state} {issue.comments} {labels} {issue.body}"
    )[:12]


def _build_stamp(issue: responses.Issue, issue_id: str, requested_at: float) -> UpdateStamp:
    """Return the issue's update stamp.

    Its id distinguishes two changes within one second, and changes once more when that second is over.
    """
    updated_at = issue.updated_at.timestamp()
    is_current_second = requested_at - updated_at < 1
    return UpdateStamp(
        f"{issue.number} {_compute_checksum(issue)} {is_current_second:d}", get_original_id(issue_id), updated_at
    )
