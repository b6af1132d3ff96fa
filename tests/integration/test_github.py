"""The verdict flows that a third-party GitHub emulator supports. GITHUB_EMULATOR is the path of npm's `emulate`.

Use version 0.12.2: `emulate` 1.0.2 is an older, unrelated package of the same name.
Its timelines hold no comments, so the adapter reads them from the issue's comment list. It has no ETags or reactions,
and does not say what a collaborator may do.
"""

import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import closing, suppress

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from feedback.admin.status import assess_health
from feedback.settings import GitHubSettings
from tests.gitea import LOGINS, GiteaHarness, GiteaUser
from tests.integration import test_verdict_flows as flows

pytestmark = pytest.mark.slow


class Emulator:
    def __init__(self, http):
        self.http, self.url = http, str(http.base_url)
        key_format = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        self.key = rsa.generate_private_key(65537, 2048).private_bytes(*key_format).decode()

    def build_seed(self):
        installation = {"installation_id": 5, "account": "owner", "repository_selection": "all"}
        app = {"app_id": 7, "slug": "signoff", "name": "signoff", "private_key": self.key}
        app |= {"permissions": {"issues": "write", "metadata": "read"}, "installations": [installation]}
        logins = (*LOGINS, "signoff[bot]")  # unlike GitHub, it would make the app's user only at its first write
        return {
            "tokens": {f"token-of-{login}": {"login": login, "scopes": ["repo"]} for login in LOGINS},
            "github": {"users": [{"login": login} for login in logins], "apps": [app]},
        }

    def call(self, login, method, path, body=None):
        response = self.http.request(method, path, json=body, headers={"Authorization": f"Bearer token-of-{login}"})
        assert response.is_success, response.text
        return response.json() if response.content else None


class GitHubHarness(GiteaHarness):
    def __init__(self, emulator, directory, app):
        fields = {"name": f"approvals-{uuid.uuid4().hex}", "private": True}
        repository = emulator.call("owner", "POST", "/user/repos", fields)["full_name"]
        self.owner = GiteaUser(emulator, repository, "owner")
        for login in (
            ("owner",) if app else ("owner", "signoff")
        ):  # unlike GitHub, it does not list the owner by default
            self.owner.call("PUT", f"collaborators/{login}", {"permission": "push"})
        credential = {"app_id": "7", "private_key": emulator.key} if app else {"token": "token-of-signoff"}
        connection = {"url": emulator.url, "repository": repository, **credential}
        self.connect_tracker(directory, None, {"owners": ["owner"], "github": connection}, {})

    def get_daemon_comments(self, issue):
        comments = self.owner.call("GET", f"issues/{issue[1:]}/comments")
        return [item["body"] for item in comments if item["user"]["login"].startswith("signoff")]


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if not (program := os.environ.get("GITHUB_EMULATOR")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("GITHUB_EMULATOR does not name npm's `emulate`")
    directory = tmp_path_factory.mktemp("emulator")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
        (directory / "log").open("w") as log,
    ):
        emulator = Emulator(http)
        (directory / "seed.json").write_text(json.dumps(emulator.build_seed()))
        options = ["--service", "github", "--host", "127.0.0.1", "--port", str(port), "--seed", "seed.json"]
        process = subprocess.Popen([program, "start", *options], cwd=directory, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while True:
                with suppress(httpx.TransportError):
                    emulator.call("owner", "GET", "/user")
                    break
                assert process.poll() is None, (directory / "log").read_text()
                assert time.monotonic() < deadline, (directory / "log").read_text()
                time.sleep(0.1)
            yield emulator
        finally:
            process.kill()
            process.wait()


@pytest.fixture(params=[False, True], ids=["user", "app"])
def harness(request, emulator, tmp_path):
    with closing(GitHubHarness(emulator, tmp_path, request.param)) as harness:
        yield harness


SHARED_FLOWS = [
    flows.test_label_approves_and_change_is_applied_once_then_reverted,
    flows.test_rejection_persists_until_reopened,
    flows.test_revision_requires_new_approval,
    flows.test_duplicate_references_its_original,
    flows.test_job_waits_for_human_step,
    flows.test_call_is_approved_and_question_is_answered,
    flows.test_failed_job_blocks_proposal_until_retried,
    flows.test_owner_is_reminded_weekly_of_awaiting_proposal,
]


@pytest.mark.parametrize("flow", SHARED_FLOWS, ids=lambda flow: flow.__name__.removeprefix("test_"))
def test_shared_verdict_flow(harness, flow):
    flow(harness)


def test_labels_approve_once_and_reject(harness):
    approved, rejected = harness.file_issue(payload=1), harness.file_issue("Drop the table")
    harness.owner.label(rejected, "Rejected")
    flows.add_label_and_poll(harness, approved, "Approved")
    job = harness.claim_job("approve")
    assert job["proposal"]["payload"] == 1
    assert job["receipt"]["means"] == "label"
    assert harness.claim_job("approve") is None
    harness.finish_job(job, output={"summary": "Committed abc1234"})
    harness.poll(2)
    assert "abc1234" in harness.get_daemon_comments(approved)[-1]
    assert harness.issue(approved)["state"] == "closed"
    assert harness.submit("Drop the table")["outcome"] == "suppressed"


def test_label_removal_or_non_owner_writer_withdraws_approval(harness):
    issue = harness.file_issue()
    flows.add_label_and_poll(harness, issue, "Approved")
    assert harness.get_status(issue) == "approved"
    harness.owner.call_in_next_second("DELETE", issue, "labels/Approved")
    harness.poll(2)
    assert harness.get_status(issue) == "awaiting"
    assert harness.claim_job() is None
    harness.owner.call("PUT", "collaborators/stranger", {"permission": "push"})
    flows.add_label_and_poll(harness, issue, "Approved")
    assert harness.claim_job() is None
    assert "stranger can write" in " ".join(assess_health(harness.ledger, harness.settings, harness.now()).problems)


def test_verdicts_are_read_while_writes_are_deferred(harness, monkeypatch):
    issue = harness.file_issue()
    monkeypatch.setattr(GitHubSettings, "writes_per_hour", 2)
    queued_id = harness.submit("Drop the table", promote=True)["id"]
    harness.owner.comment(issue, "reject")
    harness.poll(5)
    assert harness.get_status(issue) == "rejected"
    assert harness.show(queued_id)["issue"] is None
    assert assess_health(harness.ledger, harness.settings, harness.now()).stuck_writes == []
    monkeypatch.setattr(GitHubSettings, "writes_per_hour", 500)
    harness.advance_clock(60)
    harness.poll()
    assert harness.issue(issue)["state"] == "closed"
    assert harness.show(queued_id)["issue"]["identifier"] == "#2"
