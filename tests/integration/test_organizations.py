"""Which members of a real Gitea organisation count as writers."""

import secrets
from contextlib import closing

import pytest

from feedback.tracker.workspace_checks import load_workspace
from tests.gitea import GiteaHarness

pytestmark = pytest.mark.slow

SCOPES = "write:issue,read:repository,read:user,read:organization"


def add_team(gitea, organization, member, issue_access):
    units = {"repo.code": "read", "repo.pulls": "read", "repo.issues": issue_access}
    fields = {"name": f"{member}-{issue_access}", "permission": "read", "units_map": units}
    team = gitea.call("owner", "POST", f"/orgs/{organization}/teams", fields | {"includes_all_repositories": True})
    gitea.call("owner", "PUT", f"/teams/{team['id']}/members/{member}")


@pytest.fixture
def organization(gitea):
    name = f"organization-{secrets.token_hex(4)}"
    gitea.call("owner", "POST", "/orgs", {"username": name, "visibility": "private"})
    gitea.call("owner", "POST", f"/orgs/{name}/repos", {"name": "approvals", "private": True})
    add_team(gitea, name, "signoff", "write")
    return name


@pytest.fixture
def harness(gitea, organization, tmp_path):
    with closing(GiteaHarness(gitea, tmp_path, repository=f"{organization}/approvals")) as harness:
        add_team(gitea, organization, "stranger", "read")
        yield harness


def get_access_risks(harness):
    return " ".join(harness.tracker.find_access_risks(load_workspace(harness.ledger)))


def test_read_only_team_does_not_block_approvals_given_the_organization_scope(harness, gitea):
    assert "read:organization" in get_access_risks(harness)
    harness.configure(gitea={"token": gitea.create_token("signoff", SCOPES)})
    issue = harness.file_issue()
    harness.owner.comment(issue, "approve")
    harness.poll(2)
    assert harness.claim_job()["kind"] == "approve"


@pytest.mark.parametrize("grant", ["team", "collaborator", "organization owner"])
def test_member_of_a_read_only_team_with_other_write_access_is_a_writer(harness, gitea, organization, grant):
    harness.configure(gitea={"token": gitea.create_token("signoff", SCOPES)})
    if grant == "team":
        add_team(gitea, organization, "stranger", "write")
    elif grant == "collaborator":
        harness.owner.call("PUT", "collaborators/stranger", {"permission": "write"})
    else:
        (team,) = (t for t in gitea.call("owner", "GET", f"/orgs/{organization}/teams") if t["permission"] == "owner")
        gitea.call("owner", "PUT", f"/teams/{team['id']}/members/stranger")
    assert get_access_risks(harness).startswith("stranger can write")
