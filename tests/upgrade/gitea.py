"""A released ledger with its stored issues on a real Gitea."""

import re
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import httpx

from tests.gitea import GiteaHarness, GiteaUser, Proxy
from tests.upgrade.harness import UpgradeHarness

REPOSITORY = "owner/approvals"  # the first repository of a new server, so its id and its users' ids are as stored
_TIMESTAMP_FIELD = re.compile(r'("(?:created|updated|closed)_at":\s*")([^"]+)')


class ClockShiftingProxy(Proxy):
    """Presents Gitea's clock `shift_seconds` earlier. Gitea's own clock cannot be set to the snapshot's time."""

    def __init__(self, gitea, shift_seconds):
        super().__init__(gitea)
        self.clock_offset_seconds, self._shift = -shift_seconds, timedelta(seconds=shift_seconds)

    def forward(self, request):
        url = httpx.URL(request.path)
        if since := url.params.get("since"):
            url = url.copy_set_param("since", _shift_timestamp(since, self._shift))
        reply = super().forward(request._replace(path=str(url)))
        body = _TIMESTAMP_FIELD.sub(lambda match: match[1] + _shift_timestamp(match[2], -self._shift), reply.text)
        return httpx.Response(reply.status_code, headers=reply.headers, content=body.encode())


def _shift_timestamp(timestamp, shift):
    return (datetime.fromisoformat(timestamp) + shift).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class GiteaUpgradeHarness(UpgradeHarness, GiteaHarness):
    def __init__(self, gitea, url, snapshot, directory, database):
        self.gitea, self.owner = gitea, GiteaUser(gitea, REPOSITORY, "owner")
        connection = {"url": url, "repository": REPOSITORY, "token": gitea.tokens["signoff"]}
        self.connect_tracker(
            directory, f"sqlite:///{directory}/unused.db", {"owners": ["owner"], "gitea": connection}, {}
        )
        self.resume(snapshot, database)

    def is_closed(self, name):
        return self.issue(self.get_identifier(name))["state"] == "closed"

    def read_tracker(self):
        """Return what the owner sees: every issue by identifier."""
        return {
            f"#{issue['number']}": {
                "title": issue["title"],
                "body": issue["body"],
                "state": issue["state"],
                "labels": [label["name"] for label in issue["labels"]],
                "assignees": [user["login"] for user in issue["assignees"] or []],
                "comment_count": issue["comments"],
            }
            for issue in self.issues()
        }


@contextmanager
def open_gitea_harness(gitea, snapshot, directory, database):
    """`gitea` must have `REPOSITORY` and no other. Its issues and labels are replaced."""
    shift_seconds = int(time.time() - snapshot.scene["now"])
    _load_repository(gitea, snapshot.read_json("repository.json"), shift_seconds)
    with (
        ClockShiftingProxy(gitea, shift_seconds) as proxy,
        closing(GiteaUpgradeHarness(gitea, proxy.url, snapshot, directory, database)) as harness,
    ):
        yield harness


def _load_repository(gitea, dump, shift_seconds):
    """Write the rows into Gitea's database, because its API cannot set ids or times."""
    with closing(sqlite3.connect(gitea.directory / "data/gitea.db", timeout=30)) as connection, connection:
        for table, rows in dump["tables"].items():
            columns = dump["columns"][table]
            column_list = ", ".join(f'"{column}"' for column in columns)
            connection.execute(f"DELETE FROM {table}")
            connection.executemany(
                f"INSERT INTO {table} ({column_list}) VALUES ({', '.join('?' * len(columns))})", rows
            )
            for column in columns:
                if column.endswith("_unix"):
                    connection.execute(
                        f"UPDATE {table} SET {column} = {column} + ? WHERE {column} > 0", [shift_seconds]
                    )
