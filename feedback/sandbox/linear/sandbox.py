"""The sandbox's public interface: a workspace, its simulated users, and its HTTP server on loopback."""

import json
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, Self
from uuid import uuid4

from feedback.sandbox.linear import mutations
from feedback.sandbox.linear.access import Credentials
from feedback.sandbox.linear.gateway import Gateway, Reply
from feedback.sandbox.linear.model import Actor, Issue, Label, Mention, Project, Quirks, Team, User
from feedback.sandbox.linear.store import Clock, Store, get_entity
from proposals.errors import InputError

IssueReference = str | Issue  # a uuid, an identifier, or the issue itself


class Person:
    """Performs actions in the workspace as `actor`. For an automation, `email`, `url` and `api_key` are empty."""

    def __init__(self, store: Store, actor: Actor, api_key: str = "") -> None:
        self.actor = actor
        self.id = actor.id
        self.name = actor.name
        self.email = actor.email if isinstance(actor, User) else ""
        self.url = actor.url if isinstance(actor, User) else ""
        self.api_key = api_key
        self._store = store

    def create_issue(self, title: str, description: str | None = None) -> Issue:
        with self._store.lock:
            team = next(iter(self._store.teams.values()))
            state = team.get_state_by_type("unstarted")
            input = {"teamId": team.id, "stateId": state.id, "title": title, "description": description}
            return mutations.create_issue(self._store, self.actor, input)

    def label(self, issue: IssueReference, name: str) -> None:
        """Add the label `name` to `issue`, replacing any other label of the same group."""
        with self._lock_issue(issue) as stored_issue:
            label = self._store.get_label_by_name(name)
            retained_label_ids = [
                other.id for other in stored_issue.labels if not (label.parent and other.parent is label.parent)
            ]
            self._update_issue(stored_issue, labelIds=[*retained_label_ids, label.id])

    def unlabel(self, issue: IssueReference, name: str) -> None:
        """Remove the label `name` from `issue`."""
        with self._lock_issue(issue) as stored_issue:
            self._update_issue(stored_issue, removedLabelIds=[self._store.get_label_by_name(name).id])

    def move(self, issue: IssueReference, state_name: str) -> None:
        """Set the workflow state of `issue` to `state_name`."""
        with self._lock_issue(issue) as stored_issue:
            states = {state.name: state for state in stored_issue.team.states}
            self._update_issue(stored_issue, stateId=get_entity(states, state_name, f"WorkflowState {state_name!r}").id)

    def edit(self, issue: IssueReference, *, title: str | None = None, description: str | None = None) -> None:
        self._update_issue(issue, title=title, **({} if description is None else {"description": description}))

    def set_priority(self, issue: IssueReference, priority: int) -> None:
        self._update_issue(issue, priority=priority)

    def assign(self, issue: IssueReference, assignee: Person | None) -> None:
        self._update_issue(issue, assigneeId=assignee.id if assignee else None)

    def mark_duplicate(self, issue: IssueReference, original: IssueReference) -> None:
        with self._store.lock:
            input = {"issueId": issue, "relatedIssueId": original, "type": "duplicate"}
            mutations.create_relation(self._store, self.actor, input)

    def archive(self, issue: IssueReference) -> None:
        with self._lock_issue(issue) as stored_issue:
            mutations.archive_issue(self._store, self.actor, stored_issue)

    def unarchive(self, issue: IssueReference) -> None:
        with self._lock_issue(issue) as stored_issue:
            mutations.unarchive_issue(self._store, self.actor, stored_issue)

    def trash(self, issue: IssueReference) -> None:
        with self._lock_issue(issue) as stored_issue:
            mutations.archive_issue(self._store, self.actor, stored_issue, trash=True)

    def move_to_team(self, issue: IssueReference, key: str) -> None:
        """Move `issue` to the team `key`, creating the team if it does not exist."""
        with self._lock_issue(issue) as stored_issue:
            if all(team.key != key for team in self._store.teams.values()):
                self._store.add_team(key, key.title())
            mutations.move_to_team(self._store, self.actor, stored_issue, self._store.get_team(key))

    def comment(
        self,
        issue: IssueReference,
        body: str,
        *,
        parent: str | None = None,
        synced: bool = False,
        inline: bool = False,
        on_behalf_of: Person | None = None,
        backdate: float = 0,
    ) -> str:
        """Post a comment on `issue`, and return its id.

        `parent` is the id of the comment to reply to. `synced` marks the comment as synced from Slack, and `inline`
        attaches it to the description. `backdate` is subtracted, in seconds, from `createdAt` only.
        """
        with self._lock_issue(issue) as stored_issue:
            represented_user = get_entity(self._store.users, on_behalf_of.id, "User") if on_behalf_of else None
            input = {"issueId": stored_issue.id, "body": body, "parentId": parent}
            comment = mutations.create_comment(self._store, self.actor, input)
            comment.on_behalf_of = represented_user
            comment.created_at -= timedelta(seconds=backdate)
            if synced:
                comment.synced_with = [{"id": str(uuid4()), "service": "slack"}]
                root = comment.parent or comment
                root.external_thread = {"id": str(uuid4()), "name": "Slack", "type": "integration"}
            if inline:
                comment.quoted_text = (stored_issue.description or stored_issue.title)[:40]
                comment.document_content_id = str(uuid4())
            elif comment.parent:
                comment.document_content_id = comment.parent.document_content_id
            return comment.id

    def edit_comment(self, id: str, body: str, *, silently: bool = False) -> None:
        """Replace the body of the comment `id`. If `silently` is true, leave `editedAt` unchanged."""
        with self._store.lock:
            comment = get_entity(self._store.comments, id, "Comment")
            mutations.edit_comment(self._store, self.actor, comment, body, silently=silently)

    def delete_comment(self, id: str) -> None:
        with self._store.lock:
            mutations.delete_comment(self._store, get_entity(self._store.comments, id, "Comment"))

    def create_label(self, name: str, *, group: str | None = None, is_group: bool = False) -> str:
        """Create a workspace label, and return its id. `group` is created if it does not exist."""
        with self._store.lock:
            if group and all(label.name != group for label in self._store.labels.values()):
                self.create_label(group, is_group=True)
            parent = self._store.get_label_by_name(group).id if group else None
            input = {"name": name, "isGroup": is_group, "parentId": parent}
            return mutations.create_label(self._store, self.actor, input).id

    def rename_label(self, old: str, new: str) -> None:
        with self._store.lock:
            mutations.rename_label(self._store, self._store.get_label_by_name(old), new)

    def retire_label(self, name: str) -> None:
        with self._store.lock:
            self._store.get_label_by_name(name).retired_by = get_entity(self._store.users, self.id, "User")

    def delete_label(self, name: str) -> None:
        with self._store.lock:
            mutations.delete_label(self._store, self._store.get_label_by_name(name))

    def create_project(self, name: str) -> str:
        """Create a project in the first team, and return its id."""
        with self._store.lock:
            timestamp = self._store.clock.next_timestamp()
            project = Project(name=name, created_at=timestamp, updated_at=timestamp)
            next(iter(self._store.teams.values())).projects.append(project)
            return project.id

    def delete_project(self, name: str) -> None:
        with self._store.lock:
            project = self._store.get_project_by_name(name)
            project.archived_at, project.trashed = self._store.clock.next_timestamp(), True

    def set_project(self, issue: IssueReference, name: str) -> None:
        with self._lock_issue(issue) as stored_issue:
            self._update_issue(stored_issue, projectId=self._store.get_project_by_name(name).id)

    def deactivate(self) -> None:
        with self._store.lock:
            get_entity(self._store.users, self.id, "User").active = False

    def _update_issue(self, issue: IssueReference, **input: object) -> None:
        with self._lock_issue(issue) as stored_issue:
            mutations.update_issue(self._store, self.actor, stored_issue, input)

    @contextmanager
    def _lock_issue(self, issue: IssueReference) -> Iterator[Issue]:
        """Yield the stored issue for the reference `issue` while holding the store's lock."""
        with self._store.lock:
            yield self._store.get_issue(issue)


class SandboxServer(ThreadingHTTPServer):
    """The loopback HTTP server. It tracks open connections so that `stop` can close them."""

    request_queue_size = 128

    def __init__(self, gateway: Gateway, clock: Clock, port: int) -> None:
        super().__init__(("127.0.0.1", port), _RequestHandler)
        self.gateway = gateway
        self.clock = clock
        self._connections: set[socket.socket] = set()

    def start(self) -> None:
        Thread(target=self.serve_forever, args=(0.02,), name="sandbox", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):  # the client closed it first
                connection.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().shutdown_request(request)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SandboxServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # the client process may be killed during a request
            super().handle()

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.send_error(411)
            return
        body = self.rfile.read(int(length))
        reply = self.server.gateway.handle_request(self.path, self.headers.get("Authorization", ""), body)
        if reply is None:
            self.close_connection = True
        else:
            self._send_reply(reply)

    def date_time_string(self, timestamp: float | None = None) -> str:
        return format_datetime(self.server.clock.now(), usegmt=True)

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log, because the gateway records requests."""

    def _send_reply(self, reply: Reply) -> None:
        if isinstance(reply.body, str):
            content_type, content = "text/html", reply.body.encode()
        else:
            content_type, content = "application/json", json.dumps(reply.body).encode()
        self.send_response(reply.status)
        headers = {"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": str(len(content))}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


class Sandbox(Gateway):
    """A fake Linear workspace and its API server. Returned issues are the stored objects, so they reflect updates."""

    team_key = "ENG"

    def __init__(self, *, clock: Callable[[], float] = time.time, quirks: Quirks | None = None, port: int = 0) -> None:
        store = Store(Clock(clock), quirks or Quirks())
        store.add_team(self.team_key, "Engineering")
        app = store.add_user("Signoff App", app=True)
        super().__init__(store, Credentials(app, store.clock))
        self.owner = self._create_person("Owner")
        self.second_owner = self._create_person("Second Owner")
        self.non_owner = self._create_person("Stranger")
        self.bot = self._create_person("Bot", app=True)
        self.automation = Person(store, store.automation)
        # The daemon authenticates as `member` with the API key, and as `app` with the client credentials.
        self.member = self._create_person("Signoff")
        self.app = Person(store, app)
        self.api_key = self.member.api_key
        self.client_id = self._credentials.client_id
        self.client_secret = self._credentials.client_secret
        self._port = port
        self._server: SandboxServer | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start the server on loopback. After `stop`, it reuses the previous port."""
        if self._server is None:
            self._server = SandboxServer(self, self._store.clock, self._port)
            self._port = self._server.server_port
            self._server.start()
        return self

    def stop(self) -> None:
        if self._server is not None:
            self._server.stop()
            self._server = None

    @property
    def url(self) -> str:
        if not self._port:
            raise InputError("The sandbox has no address until it is started.")
        return f"http://127.0.0.1:{self._port}"

    @property
    def quirks(self) -> Quirks:
        return self._store.quirks

    def now(self) -> datetime:
        return self._store.clock.now()

    def advance(self, seconds: float) -> None:
        """Advance the workspace's clock by `seconds`, which may be negative only while there are no issues."""
        with self._store.lock:
            if seconds < 0 and self._store.issues:
                raise InputError("The sandbox's clock cannot go back once it has issues.")
            self._store.clock.advance(seconds)

    def add_team(self, key: str, *, private: bool = False) -> Team:
        """Create and return a team. If `private` is true, team listings omit it for OAuth apps."""
        with self._store.lock:
            team = self._store.add_team(key, key.title())
            team.hidden_from_apps = private
            return team

    def issues(self) -> list[Issue]:
        """Return all issues, including archived ones, oldest first."""
        with self._store.lock:
            return list(self._store.issues.values())

    def issue(self, ref: IssueReference) -> Issue:
        with self._store.lock:
            return self._store.get_issue(ref)

    def labels(self) -> list[Label]:
        with self._store.lock:
            return list(self._store.labels.values())

    def mentions(self, person: Person) -> list[Mention]:
        """Return the recorded mentions of `person`, oldest first."""
        with self._store.lock:
            return [mention for mention in self._store.mentions if mention.user is person.actor]

    def auto_close(self, issue: IssueReference) -> None:
        with self._store.lock:
            mutations.auto_close_issue(self._store, self.automation.actor, self._store.get_issue(issue))

    def purge(self, issue: IssueReference) -> None:
        """Permanently delete `issue`, as Linear does after 30 days in the trash."""
        with self._store.lock:
            mutations.purge_issue(self._store, self._store.get_issue(issue))

    def expire_tokens(self) -> None:
        """Invalidate the app's access tokens. Its client secret remains valid for requesting a new one."""
        with self._store.lock:
            self._credentials.tokens.clear()

    def revoke(self) -> None:
        """Revoke the daemon's API key, access tokens and client secret until `restore` is called."""
        with self._store.lock:
            self.expire_tokens()
            self._credentials.revoked = {self._store.users[person.id] for person in (self.member, self.app)}

    def restore(self) -> None:
        """Make the API key and client secret valid again after `revoke`."""
        with self._store.lock:
            self._credentials.revoked.clear()

    def _create_person(self, name: str, *, app: bool = False) -> Person:
        """Create a user with a new API key, and return a `Person` that acts as that user."""
        user = self._store.add_user(name, app=app)
        return Person(self._store, user, self._credentials.create_api_key(user))
