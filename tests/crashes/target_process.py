"""The process into which faults are injected. A fork server does the imports once, so each run starts quickly.

A fork reports every step that the sandbox cannot observe, and waits for an acknowledgement before it continues.
"""

import gc
import json
import logging
import os
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from sqlalchemy import Connection

from feedback.daemon.cycle import Daemon
from feedback.settings import Settings
from feedback.tracker import open_tracker
from feedback.tracker.linear.api import load_operations
from proposals.errors import SignoffError
from proposals.ledger import Ledger
from proposals.operations import Operations
from proposals.worker import worker
from proposals.worker.worker import Outcome
from tests.harness import KINDS

LEASE_SECONDS = 60
REVISED_TEXT = "Behind a flag"


def run_ready_jobs(operations, execution_directory, preflight_report, report_step=lambda _: None):
    """Run every ready job. Each execution creates an empty file, which works even with a file size limit of 0.

    Preflight jobs are claimed only if `preflight_report`, their output, is not None.
    """

    def handle_job(job, _halt):
        report_step("before handler")
        (execution_directory / f"{job['proposal']['id']}.{job['kind']}.{time.time_ns()}").touch()
        report_step("after handler")
        return Outcome(True, json.dumps(preflight_report if job["kind"] == "preflight" else {"how": REVISED_TEXT}))

    kinds = KINDS if preflight_report is None else (*KINDS, "preflight")
    worker.run_worker(
        operations, dict.fromkeys(kinds, handle_job), once=True, lease_seconds=LEASE_SECONDS, stop=threading.Event()
    )


class _OperationsWithDaemon(Operations):
    """Serves a claim's request for a fresh read and a marker with a cycle in the same thread."""

    def try_claim(self, kinds, lease_seconds, wait, stop, claim_filter):
        job = super().try_claim(kinds, lease_seconds, wait, stop, claim_filter)
        if job is None and wait.deadline_extension:
            self.daemon.run_cycle()
        return job


def _report_commits(report_step):
    commit, change_counts = Connection.commit, {}

    def commit_and_report(connection):
        dbapi_connection = connection.connection.dbapi_connection
        if change_counts.get(dbapi_connection, 0) == dbapi_connection.total_changes:  # a read-only transaction
            commit(connection)
            return
        change_counts[dbapi_connection] = dbapi_connection.total_changes
        report_step("before commit")
        commit(connection)
        has_lease = dbapi_connection.execute("SELECT 1 FROM jobs WHERE state = 'claimed'").fetchall()
        report_step("after commit with a lease" if has_lease else "after commit")

    Connection.commit = commit_and_report


def _run_phases(pipe, phases, config, clock_offset_seconds, execution_directory, submission, preflight_report):
    def report_step(name):
        pipe.send(("step", f"{phase}: {name}"))
        pipe.recv()

    def get_time():
        return time.time() + clock_offset_seconds

    phase = "start"
    _report_commits(report_step)
    settings = Settings(**config)
    with Ledger.open(config["database"]) as ledger, open_tracker(settings, ledger, sleep=lambda _: None) as tracker:
        operations = _OperationsWithDaemon(ledger, settings, get_time)
        with ledger.backend.hold_daemon_lock():
            daemon = operations.daemon = Daemon(ledger, tracker, settings, get_time)
            daemon.serve_claims()
            phase_functions = {
                "submit": lambda: operations.submit([("agent", submission)]),
                "cycle": daemon.run_cycle,
                "work": lambda: run_ready_jobs(operations, Path(execution_directory), preflight_report, report_step),
            }
            for phase in phases:
                phase_functions[phase]()


def _run_in_fork(pipe, arguments):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        pipe.send(("pid", os.getpid()))
        pipe.recv()
        _run_phases(pipe, **arguments)
    except SignoffError:
        os._exit(1)
    except BaseException:
        pipe.send(("crash", traceback.format_exc()))
        raise
    else:
        os._exit(0)
    finally:
        os._exit(2)


def _serve_requests(pipe):
    logging.disable()
    load_operations()
    gc.freeze()
    while arguments := pipe.recv():
        pipe.send(("exit", _run_in_fork(pipe, arguments)))


if __name__ == "__main__":
    _serve_requests(Pipe(int(sys.argv[1])))
