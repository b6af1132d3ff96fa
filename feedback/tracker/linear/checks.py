"""Read-only `doctor` checks of Linear's schema, team, states, labels and project."""

from collections.abc import Callable, Iterator, Mapping

from graphql import GraphQLError, build_client_schema, validate

from feedback.settings import LinearSettings
from feedback.tracker.checks import (
    RUN_SETUP_HINT,
    Finding,
    build_failed_finding,
    build_ok_finding,
)
from feedback.tracker.linear.api import LinearClient, load_operations
from feedback.tracker.linear.placement import find_placement
from feedback.tracker.linear.setup import RESTORE_LABELS_HINT, find_retired_label_names, find_team
from feedback.tracker.protocol import CredentialError, TrackerError, UnavailableError
from feedback.tracker.workspace import Workspace
from proposals.errors import InputError


def check_schema(api: LinearClient) -> Finding:
    try:
        invalid = find_invalid_operations(api)
    except CredentialError:
        raise
    except TrackerError as error:
        return Finding(
            "schema", "warning", f"Not checked. {error}", "Try again later; `doctor --live` sends the actual requests."
        )
    if invalid:
        return build_failed_finding("schema", "\n".join(invalid), "Linear's API has changed. Upgrade signoff.")
    return build_ok_finding("schema", "Linear's live schema accepts every operation that signoff sends.")


def find_invalid_operations(api: LinearClient) -> list[str]:
    """Return `<name>: <first error>` for each operation that fails validation against Linear's live schema."""
    try:
        schema = build_client_schema(api.introspect_schema(), assume_valid=True)
    except TypeError, KeyError, GraphQLError:
        raise UnavailableError("Linear's description of its schema is malformed.") from None
    return [
        f"{name}: {errors[0].message}"
        for name, document in load_operations().items()
        if (errors := validate(schema, document))
    ]


def check_team(
    api: LinearClient,
    workspace: Workspace,
    label_names: Mapping[str, str],
    check_states: Callable[[str], None],
    settings: LinearSettings,
) -> Iterator[Finding]:
    """Yield findings for the pinned team, the approving state, the verdict labels, and the project and extra labels."""
    try:
        find_team(api, workspace.container_listed_as, workspace)
    except InputError as error:
        yield build_failed_finding("team", error, f"Grant the team, or correct the setting. {RUN_SETUP_HINT}")
        return
    try:
        check_states(workspace.container_id)
    except InputError as error:
        yield build_failed_finding("states", error, "Name another state, or remove the setting.")
    if label_errors := workspace.find_label_mismatches(label_names):
        yield build_failed_finding("labels", f"Only comments count: {', '.join(label_errors)}.", RUN_SETUP_HINT)
    elif retired := find_retired_label_names(api, workspace.labels):
        yield build_failed_finding(
            "labels", f"Nobody can apply these, because they are retired: {', '.join(retired)}.", RESTORE_LABELS_HINT
        )
    else:
        yield build_ok_finding("labels", "Each has its pinned id and name.")
    if placement_errors := find_placement(api, workspace.container_id, settings).errors:
        yield build_failed_finding(
            "cards", "\n".join(placement_errors), "Correct the setting. Until then, issues are filed without it."
        )
    elif settings.project or settings.labels:
        yield build_ok_finding("cards", "The configured project and labels exist.")
