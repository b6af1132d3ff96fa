"""The approvals repository: its writers, its labels, and their validation for `setup` and `doctor`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from feedback.tracker import display_labels
from feedback.tracker.checks import RUN_SETUP_HINT, Finding, build_failed_finding, build_ok_finding
from feedback.tracker.forge import responses
from feedback.tracker.forge.api import ForgeClient
from feedback.tracker.protocol import DeclinedError, MissingError
from feedback.tracker.workspace import (
    LABEL_COLORS,
    REQUIRED_LABELS,
    VERDICTS_BY_LABEL,
    Label,
    Owner,
    Workspace,
    check_identity,
)
from proposals.errors import InputError
from proposals.masking import sanitize_line

_GRANT_WRITE_HINT = "Make its user a collaborator who can write."
_ACCESS_REQUIREMENT = "Approvals need a private repository to which only the owners and signoff can write."


class Repository:
    def __init__(self, api: ForgeClient) -> None:
        self._api, self._settings = api, api.settings
        self.logins: dict[str, str] = {}  # by user id: the users with write access, as last read
        self.labels: dict[str, str] = {}  # names by label id, as last read

    def read_writers(self) -> dict[str, str]:
        """Fetch, cache and return the logins of the users with write access, by user id."""
        users = self._api.list_all(self._api.writers_endpoint, responses.Collaborator)
        self.logins = {str(user.id): user.login for user in users if user.can_write}
        return self.logins

    def read_labels(self) -> dict[str, str]:
        """Fetch, cache and return the label names, by label id."""
        self.labels = {str(label.id): label.name for label in self._api.list_all("labels", responses.Label)}
        return self.labels

    def find_access_risks(self, workspace: Workspace) -> list[str]:
        """Return the access problems: the repository was replaced, is not private, or is writable by non-owners."""
        name, repository = self._settings.repository, self._api.get_resource("", responses.Repository)
        trusted = {*workspace.identities, *(owner.id for owner in workspace.owners)}
        untrusted_logins = sorted(login for id_, login in self.read_writers().items() if id_ not in trusted)
        writers, caveat = self._api.verify_writers(untrusted_logins) if untrusted_logins else ((), "")
        conditions = {
            f"{name} is not the pinned repository": self._format_pinned_id(repository) != workspace.organization_id,
            f"{name} is not private": not repository.private or repository.visibility != "private",
            f"{sanitize_line(', '.join(writers), 200)} can write to {name}{caveat}": bool(writers),
        }
        return [message for message, applies in conditions.items() if applies]

    def pin_workspace(self, owners: Sequence[str], previous: Workspace | None) -> Workspace:
        """Validate the repository, resolve the `owners` logins to ids, and reuse or create the labels."""
        name, section = self._settings.repository, self._settings.name.lower()
        try:
            viewer_id = str(self._api.fetch_viewer().id)
        except MissingError as error:
            raise InputError(f"{error} Is {section}.url the server's own address, with no repository in it?") from None
        try:
            repository = self._api.get_resource("", responses.Repository)
        except MissingError:
            raise InputError(
                f"{section}.repository: There is no repository {name}, or signoff has not been given access to it."
            ) from None
        if previous and previous.organization_id != self._format_pinned_id(repository):
            raise InputError(f"This ledger's issues are not in {name}. Use a new `database`, and `signoff adopt`.")
        if repository.archived or not repository.has_issues:
            raise InputError(f"{section}.repository: {name} is archived, or has its issues turned off.")
        previous_owners = {owner.listed_as.casefold(): owner for owner in (previous.owners if previous else ())}
        # A pinned login keeps its user id, because a released login can be registered by another user.
        configured_logins = {login.casefold(): login for login in owners}
        resolved_owners = tuple(
            previous_owners.get(folded_login) or self._resolve_owner(login)
            for folded_login, login in configured_logins.items()
        )
        identities = tuple(dict.fromkeys([viewer_id, *(previous.identities if previous else ())]))
        if {owner.id for owner in resolved_owners} & set(identities[1:]):
            raise InputError(
                "An owner is a user that signoff has run as, so signoff's writes would look like verdicts."
            )
        workspace = Workspace(
            self._format_pinned_id(repository), name.casefold(), name, identities, resolved_owners, ()
        )
        check_identity(workspace, viewer_id)
        if problems := self.find_access_risks(workspace):
            raise InputError(f"{section}.repository: {_ACCESS_REQUIREMENT} But {'; '.join(problems)}.")
        if self._is_read_only(viewer_id):
            raise InputError(f"signoff can only read {name}. {_GRANT_WRITE_HINT}")
        if not any(owner.id in self.logins for owner in resolved_owners):
            raise InputError(f"owners: No owner can write to {name}. Add them as collaborators.")
        labels = self._pin_labels()
        workspace = replace(workspace, labels=labels, display_labels=previous.display_labels if previous else None)
        return replace(workspace, display_labels=self.pin_display_labels(workspace, workspace.verdict_label_ids))

    def pin_display_labels(self, workspace: Workspace, excluded_ids: Collection[str]) -> dict[str, str]:
        """Return the ids of the repository's display labels, and create the missing ones."""
        return display_labels.resolve_label_ids(
            workspace.display_labels or {}, self.read_labels(), excluded_ids, self._create_display_label
        )

    def _create_display_label(self, label: display_labels.DisplayLabel) -> str | None:
        try:
            return self._create_label(label.value, display_labels.COLORS[label], description=display_labels.DESCRIPTION)
        except DeclinedError as error:
            display_labels.log_label_failure(error)
            return None

    def _create_label(self, name: str, color: str, **fields: str) -> str:
        """Create a label, add it to `labels`, and return its id."""
        payload = {"name": name, "color": color.removeprefix("#"), **fields}
        label_id = str(self._api.send_write("POST", "labels", payload, responses.Label).id)
        self.labels[label_id] = name
        return label_id

    def check_access_and_labels(self, workspace: Workspace, label_names: Mapping[str, str]) -> Iterator[Finding]:
        """Yield one finding for the repository's access permissions and one for its labels."""
        if problems := self.find_access_risks(workspace):
            yield build_failed_finding(
                "repository", f"Nothing can be approved: {'; '.join(problems)}.", _ACCESS_REQUIREMENT
            )
        elif self._is_read_only(workspace.identities[0]):
            yield build_failed_finding("repository", "signoff can only read it.", _GRANT_WRITE_HINT)
        else:
            yield build_ok_finding("repository", "It is private, and only the owners and signoff can write to it.")
        if problems := workspace.find_label_mismatches(label_names):
            yield build_failed_finding("labels", f"Only comments count: {'; '.join(problems)}.", RUN_SETUP_HINT)
        else:
            yield build_ok_finding(
                "labels", f"As pinned: {', '.join(label.name for label in workspace.labels)}.{self._api.label_caveat}"
            )

    def _is_read_only(self, viewer_id: str) -> bool:
        return bool(self._settings.token) and viewer_id not in self.logins  # an app is not listed as a collaborator

    def _format_pinned_id(self, repository: responses.Repository) -> str:
        return f"{self._settings.name} {repository.id}"

    def _resolve_owner(self, login: str) -> Owner:
        try:
            user = self._api.get_resource(f"/users/{quote(login.removeprefix('@'), safe='')}", responses.User)
        except MissingError:
            raise InputError(f"owners: {self._settings.name} has no login '{sanitize_line(login, 60)}'.") from None
        if user.type != "User":
            raise InputError(f"owners: '{user.login}' is not a user account.")
        return Owner(str(user.id), user.login, f"@{user.login}", login)

    def _pin_labels(self) -> tuple[Label, ...]:
        """Create the missing required labels, and return every verdict label in the repository."""
        labels_by_name = {name.casefold(): (id_, name) for id_, name in self.read_labels().items()}
        for name in REQUIRED_LABELS:
            if name.casefold() not in labels_by_name:
                labels_by_name[name.casefold()] = self._create_label(name, LABEL_COLORS[VERDICTS_BY_LABEL[name]]), name
        return tuple(
            Label(*labels_by_name[name.casefold()], verdict)
            for name, verdict in VERDICTS_BY_LABEL.items()
            if name.casefold() in labels_by_name
        )
