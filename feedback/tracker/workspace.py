"""The ids pinned by `setup`, against which verdicts are authorised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from proposals.errors import InputError

GROUP_NAME = "Verdict"
# Verdicts by label name. The first four labels are created if missing; the others are used only if they exist.
VERDICTS_BY_LABEL = {
    "Approved": "approve",
    "Rejected": "reject",
    "Re-evaluate": "deepen",
    "Defer": "defer",
    "Deepen": "deepen",
    "Too Vague": "deepen",
}
LABEL_COLORS = {"approve": "#2f9e44", "reject": "#e03131", "deepen": "#f08c00", "defer": "#868e96"}
REQUIRED_LABELS = tuple(VERDICTS_BY_LABEL)[:4]


@dataclass(frozen=True, slots=True)
class Owner:
    id: str
    name: str
    mention: str  # text that notifies the owner when included in a comment
    listed_as: str  # the entry of the `owners` setting that resolved to this user


@dataclass(frozen=True, slots=True)
class Label:
    id: str
    name: str
    verdict: str


@dataclass(frozen=True, slots=True)
class Workspace:
    """The pinned ids of the organisation, container, daemon users, owners and labels."""

    organization_id: str
    container_id: str  # the team or repository in which issues are filed
    container_listed_as: str
    identities: tuple[str, ...]  # every user the daemon has run as, the current one first
    owners: tuple[Owner, ...]
    labels: tuple[Label, ...]  # the verdict labels
    display_labels: Mapping[str, str] | None = None  # ids by initial name; None if never pinned

    @property
    def verdict_label_ids(self) -> list[str]:
        return [label.id for label in self.labels]

    @property
    def label_ids(self) -> list[str]:
        """The ids of the verdict labels and the display labels."""
        return [*self.verdict_label_ids, *(self.display_labels or {}).values()]

    def find_label_mismatches(self, names: Mapping[str, str]) -> list[str]:
        """Return a message for each pinned label that was renamed, or that is required and was deleted.

        `names` maps label ids to their current names in the tracker.
        """
        return [
            f"the label '{label.name}' " + ("was renamed" if label.id in names else "was deleted")
            for label in self.labels
            if (label.id in names or label.name.capitalize() in REQUIRED_LABELS)
            and names.get(label.id, "").casefold() != label.name.casefold()
        ]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            data["organization_id"],
            data["container_id"],
            data["container_listed_as"],
            tuple(data["identities"]),
            tuple(Owner(**owner) for owner in data["owners"]),
            tuple(Label(**label) for label in data["labels"]),
            data.get("display_labels"),
        )


def check_identity(workspace: Workspace, viewer_id: str) -> None:
    """Raise `InputError` if `viewer_id`, the credential's user, is an owner or is not the pinned daemon user."""
    if any(owner.id == viewer_id for owner in workspace.owners):
        raise InputError(
            "The tracker's credential belongs to an owner, so signoff's own writes would look like verdicts. "
            "Use an OAuth app, or another member's API key or token."
        )
    if viewer_id != workspace.identities[0]:
        raise InputError("The tracker's credential does not belong to the pinned user. Run `signoff setup`.")
