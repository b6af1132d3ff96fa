"""Gitea's dialect of the forge API: timeline pagination without links, and write access through teams."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import Any, ClassVar
from urllib.parse import quote

from feedback.tracker.forge import mapping, responses
from feedback.tracker.forge.api import MAX_EMPTY_PAGES, ForgeClient, build_since_filter
from feedback.tracker.protocol import DeclinedError

_UNVERIFIED_WRITERS_CAVEAT = (
    " (Gitea also lists a read-only team that can see pull requests; to distinguish them, "
    "signoff needs the token scope read:organization and membership of the organisation)"
)


class GiteaDialect(ForgeClient):
    page_size_parameter, writers_endpoint = "limit", "assignees"
    issue_filter: ClassVar[Mapping[str, str]] = {"type": "issues"}
    token_instructions = """
signoff needs a user of its own, so that its writes never look like yours.
  1. Create one, and add it to the repository as a collaborator who can write.
  2. As that user, under Settings > Applications, make a token that can
     write to `issue`, and read `repository` and `user`."""

    def format_label_reference(self, label_id: str, name: str) -> int:
        return int(label_id)

    def list_updated[Item: (responses.Issue, responses.StandaloneComment)](
        self, path: str, response_type: type[Item], after: float = 0, **query: Any
    ) -> list[Item]:
        return self.list_all(path, response_type, **query, **build_since_filter(after and int(after) + 1))  # inclusive

    def verify_writers(self, logins: Sequence[str]) -> tuple[Sequence[str], str]:
        """Exclude the members of read-only teams, which Gitea lists as assignees if they can read pull requests."""
        try:
            teams = self.list_all("teams", responses.Team)
        except DeclinedError:  # a user's repository has no teams
            teams = []
        if all(team.can_write for team in teams):
            return logins, ""
        try:
            writers = {user.login for user in self.list_all("collaborators", responses.User)}
            for team in teams:
                if team.can_write and team.permission != "owner":
                    writers |= {user.login for user in self.list_all(f"/teams/{team.id}/members", responses.User)}
            return [login for login in logins if login in writers or self._is_organization_owner(login)], ""
        except DeclinedError:
            return logins, _UNVERIFIED_WRITERS_CAVEAT

    def _is_organization_owner(self, login: str) -> bool:
        path = f"/users/{quote(login, safe='')}/orgs/{self.settings.repository.partition('/')[0]}/permissions"
        return self.get_resource(path, responses.OrganizationPermissions).is_owner

    def _list_timeline_entries(self, path: str) -> list[responses.TimelineEntry]:
        return self.get_page(path, responses.TimelineEntry, {"page": 1}).items

    def _complete_timeline(
        self, path: str, entries: list[responses.TimelineEntry]
    ) -> tuple[responses.Issue, list[responses.TimelineEntry]]:
        """Read the pages after `entries` until they account for the issue's fields, or `MAX_EMPTY_PAGES` is reached.

        Gitea sends no `Link` and no total for a timeline, and removes hidden references after paging, so an empty page
        can be followed by more entries.
        """
        issue, by_id = self.get_resource(path, responses.Issue), {entry.id: entry for entry in entries}
        empty_page_count = 0 if entries else 1
        for page_number in count(2):
            newest = max([issue.created_at, *(entry.created_at for entry in by_id.values() if entry.created_at)])
            # An edit of the body, or a hidden reference, moves `updated_at` without a visible entry.
            at_end = newest >= issue.updated_at or empty_page_count > 0
            if (at_end and _is_timeline_complete(by_id.values(), issue)) or empty_page_count >= MAX_EMPTY_PAGES:
                break
            page = self.get_page(f"{path}/timeline", responses.TimelineEntry, {"page": page_number})
            added = {entry.id: entry for entry in page.items if entry.id not in by_id}
            by_id |= added
            empty_page_count = 0 if added else empty_page_count + 1
        if later_entries := list(by_id.values())[len(entries) :]:
            issue = self.get_resource(path, responses.Issue)
        return issue, entries + later_entries


def _is_timeline_complete(entries: Collection[responses.TimelineEntry], issue: responses.Issue) -> bool:
    """Return whether replaying `entries` gives the issue's labels, state and comment count."""
    labels, state = frozenset[str](), mapping.OPEN
    for change in mapping.extract_history_entries(entries, {}):
        labels, state = (labels | change.added_labels) - change.removed_labels, change.to_state or state
    return (
        labels == {str(label.id) for label in issue.labels}
        and state.id == issue.state
        and sum(entry.is_comment for entry in entries) >= issue.comments
    )
