"""Each adapter, with the real framework, in separate processes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from proposals import Agent

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("framework", ["langgraph", "openai", "pydantic"])]


@pytest.fixture
def start_program(framework, tmp_path, signoff_owner):
    processes = []

    def start_program(stage, *versions):
        if versions:
            (tmp_path / "calls.json").write_text(json.dumps(versions))
        command = [sys.executable, Path(__file__).with_name("programs.py"), framework, stage]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start_program
    for process in processes:
        process.kill()
        process.communicate()


def get_request_ids_by_version():
    with Agent() as agent:
        return {request["payload"]["version"]: request["id"] for request in agent.client.list_proposals()}


def read_deployed_versions(directory):
    return sorted((directory / "ran.txt").read_text().split()) if (directory / "ran.txt").exists() else []


def test_parallel_calls_with_mixed_verdicts_resume_in_a_new_process(start_program, signoff_owner, tmp_path):
    first = start_program("start", "good", "bad", "raises", "free")
    assert first.stdout.readline() == "waiting\n"
    request_ids = get_request_ids_by_version()
    assert request_ids.keys() == {"good", "bad", "raises"}
    signoff_owner.approve(request_ids["good"])
    first.kill()

    second = start_program("resume")
    assert second.stdout.readline() == "waiting\n"
    signoff_owner.reject(request_ids["bad"], "not on a Friday")
    assert signoff_owner.status(request_ids["good"]) == "approved"
    assert "good" not in read_deployed_versions(tmp_path)
    signoff_owner.approve(request_ids["raises"])
    output = second.communicate(timeout=60)[0]

    assert read_deployed_versions(tmp_path) == ["free", "good", "raises"]
    assert "deployed good" in output
    assert "not on a Friday" in output
    statuses = {
        version: signoff_owner.status(request_id) for version, request_id in get_request_ids_by_version().items()
    }
    assert statuses == {"good": "applied", "bad": "rejected", "raises": "blocked"}
    assert "the disk is full" in signoff_owner.show(request_ids["raises"])["blocked"]["detail"]


def test_model_failure_after_the_tool_leaves_it_applied_and_a_replay_runs_nothing(
    start_program, signoff_owner, tmp_path
):
    first = start_program("start", "good")
    assert first.stdout.readline() == "waiting\n"
    first.kill()
    signoff_owner.approve(request_id := get_request_ids_by_version()["good"])
    assert start_program("fail").wait(60) == 1
    assert signoff_owner.status(request_id) == "applied"
    assert start_program("resume").wait(60) == 0
    assert read_deployed_versions(tmp_path) == ["good"]
    assert get_request_ids_by_version() == {"good": request_id}


def test_documented_example_runs(start_program, signoff_owner):
    example = start_program("manual", "1.4.2")
    signoff_owner.approve(signoff_owner.next_request(60))
    assert "deployed 1.4.2" in example.communicate(timeout=60)[0]
