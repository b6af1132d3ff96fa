import json
import os
import select
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from proposals import masking
from proposals.errors import InputError
from proposals.worker.command import CommandHandler
from proposals.worker.worker import MASKING_MARGIN_BYTES, MAX_OUTPUT_BYTES, Outcome


def run_python_handler(code, job=None, timeout_seconds=30):
    handler = CommandHandler([sys.executable, "-c", code], timeout_seconds=timeout_seconds)
    return handler(job or {}, threading.Event())


@pytest.fixture(autouse=True)
def clear_registered_secrets(monkeypatch):
    monkeypatch.setattr(masking, "_own_secret_patterns", {})


@pytest.fixture
def process_tree(tmp_path):
    """Yield a command whose child ignores SIGTERM, and a reader of a pipe that reaches EOF once both have exited."""
    path = tmp_path / "alive"
    os.mkfifo(path)
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def read_pipe():
        assert select.select([pipe], [], [], 20)[0]
        return os.read(pipe, 10)

    yield ["sh", "-c", 'exec >"$0"; (trap "" TERM; echo up; sleep 60) & wait', str(path)], read_pipe
    os.close(pipe)


def test_command_receives_the_job_and_no_secret(monkeypatch):
    secret_variables = {"SIGNOFF_X": "1", "NOTIFY_SOCKET": "1", "CREDENTIALS_DIRECTORY": "1", "AUTH": "Bearer s3cret"}
    for name, value in (secret_variables | {"KEPT": "1"}).items():
        monkeypatch.setenv(name, value)
    masking.register_secrets(["s3cret", ""])
    code = "import json, os, sys; print(json.dumps([json.load(sys.stdin), list(os.environ)]))"
    job, names = json.loads(run_python_handler(code, {"job": "$(x) é", "token": "t"}).output)
    assert job == {"job": "$(x) é"}
    assert set(names) & {*secret_variables, "KEPT"} == {"KEPT"}


@pytest.mark.parametrize("password", ["a", "1", "bin", "postgres", "python3"])
def test_short_password_removes_only_variables_that_expose_it(monkeypatch, password):
    kept_variables = {
        "PATH": f"/usr/{password}/bin:{os.environ['PATH']}",
        "HOME": f"/home/{password}",
        "PGUSER": password,
    }
    kept_variables |= {"STAGE": "a postgres in bin 1"}
    secret_variables = {
        "PGPASSWORD": password,
        "DB_PASS": password,
        "DATABASE_URL": f"postgresql://app:{password}@db/app",
    }
    for name, value in (kept_variables | secret_variables).items():
        monkeypatch.setenv(name, value)
    masking.register_secrets([password])
    assert set(run_python_handler("import os; print(*os.environ)").output.split()) & {
        *kept_variables,
        *secret_variables,
    } == set(kept_variables)


@pytest.mark.parametrize("status", [1, 75])
def test_failure_reason_is_masked_before_truncation(status):
    outcome = run_python_handler(f"print('https://bot:' + 'Zq9' * 100 + '@example.com', 'x' * 1900); exit({status})")
    assert "https://bot:⟦password, 300 characters⟧@example.com" in outcome.output
    assert "Zq9" not in outcome.output


@pytest.mark.parametrize("kind", ["approve", "deepen"])
def test_successful_output_is_not_masked(kind):
    output = json.dumps({"payload": "ghp_" + "Zq9" * 12})
    assert run_python_handler(f"print({output!r}, end='')", {"kind": kind}) == Outcome(True, output)


def test_output_is_bounded_and_input_need_not_be_read():
    outcome = run_python_handler("print('x' * 3_000_000)", {"job": "y" * 500_000})
    assert outcome == Outcome(True, "x" * (MAX_OUTPUT_BYTES + MASKING_MARGIN_BYTES))


def test_failure_reports_the_exit_status_and_the_end_of_both_streams():
    outcome = run_python_handler("import sys; print('x' * 99_999, 'last'); sys.exit('broken')")
    assert not outcome.ok
    assert outcome.output.startswith("exit status 1\n")
    assert outcome.output.endswith("last\nbroken")
    assert len(outcome.output) < 5000


def test_timeout_fails_the_job():
    assert run_python_handler("import time; time.sleep(60)", timeout_seconds=0.1) == Outcome(
        False, "timed out after 0.1 s"
    )


@pytest.mark.parametrize("argv", [[], ["./no-such-program"], [__file__]])
def test_missing_program_is_refused_at_construction(argv):
    with pytest.raises(InputError, match="handler"):
        CommandHandler(argv, timeout_seconds=1)


def test_stop_kills_child_processes(process_tree):
    argv, read_pipe = process_tree
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(CommandHandler(argv, timeout_seconds=30), {}, stop)
        assert read_pipe() == b"up\n"
        stop.set()
        assert future.result() == Outcome(False, "stopped")
    assert read_pipe() == b""


def test_command_is_killed_when_its_worker_dies(process_tree, request):
    argv, read_pipe = process_tree
    code = (
        "import sys, threading; from proposals.worker.command import CommandHandler;"
        "CommandHandler(sys.argv[1:], timeout_seconds=30)({}, threading.Event())"
    )
    with subprocess.Popen([sys.executable, "-c", code, *argv], cwd=request.config.rootpath) as worker:
        assert read_pipe() == b"up\n"
        worker.kill()
    assert read_pipe() == b""


def test_exit_status_75_means_stuck_with_the_output_as_reason():
    assert run_python_handler("print('the target has changed'); exit(75)") == Outcome(
        False, "the target has changed", stuck=True
    )
    assert not run_python_handler("exit(1)").stuck
