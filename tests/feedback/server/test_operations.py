"""The agent's operations, each tested directly on the ledger and over the Unix socket."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedback.server import run_server
from feedback.server.declarations import OPERATIONS
from proposals.client.client import Client
from proposals.client.local import build_arguments_model, create_local_client
from proposals.declarations import OPERATIONS as AGENT_OPERATIONS
from proposals.errors import InputError, LeaseLostError, NotFoundError
from proposals.operations import Operations
from proposals.worker import worker
from proposals.worker.worker import Outcome

pytestmark = pytest.mark.slow


@pytest.fixture(params=["ledger", "socket"])
def client(request, harness, socket_url):
    if request.param == "ledger":
        yield create_local_client(harness.operations, OPERATIONS)
    else:
        with run_server(harness.operations, harness.settings), Client.connect(socket_url) as connected:
            yield connected


def approve_issue(harness, issue):
    harness.owner.comment(issue, "approve")
    harness.poll()


def test_no_operation_gives_a_verdict():
    assert set(OPERATIONS) == {
        "submit",
        "check",
        "list",
        "show",
        "rejections",
        "claim",
        "attend",
        "renew",
        "release",
        "finish",
        "report",
        "revise",
        "withdraw",
    }


def test_submitted_proposal_can_be_read_back(client):
    submission = {"what": "缓存 the list", "payload": {"n": [1.5, 2**63, None]}}
    assert client.check([("idea", submission)])[0]["id"] is None
    [reply] = client.submit([("idea", submission)])
    assert client.show(reply["id"])["payload"] == submission["payload"]
    assert [proposal["what"] for proposal in client.list_proposals(["collecting"])] == [submission["what"]]
    assert client.call("report", {})["accept_rate"] is None


@pytest.mark.parametrize(
    ("name", "arguments", "error_class", "message"),
    [
        ("submit", {"submissions": [{"what": "a"}, {"wat": "b"}]}, InputError, "submission 2: .*nearest"),
        ("submit", {"submissions": [{"what": "\ud800"}]}, InputError, "field 'what'"),
        ("submit", {"submissions": [{"what": "a", "payload": float("nan")}]}, InputError, "not JSON-serializable"),
        ("show", {"reference": "p-0"}, NotFoundError, "No proposal"),
        ("claim", {"kinds": ["approve"], "lease_seconds": -1}, InputError, "lease_seconds"),
        ("claim", {"kinds": ["aprove"]}, InputError, "kinds"),
        ("report", {"options": {"colour": 1}}, InputError, "colour"),
        ("approve", {}, NotFoundError, "Unknown operation"),
    ],
)
def test_errors_keep_their_class_and_message(client, name, arguments, error_class, message):
    with pytest.raises(error_class, match=message) as caught:
        client.call(name, arguments)
    assert type(caught.value) is error_class
    assert client.list_proposals() == []


def test_exactly_one_of_sixteen_workers_claims_the_job(harness, client):
    approve_issue(harness, harness.file_issue())
    with ThreadPoolExecutor(16) as pool:
        [job] = filter(None, pool.map(lambda _: client.claim(["approve"], 60), range(16)))
    client.renew(job["job"], job["token"], 60)
    with pytest.raises(LeaseLostError):
        client.finish(job["job"], "guess", True)
    assert client.finish(job["job"], job["token"], True)["status"] == "applied"


def test_idle_claim_needs_no_write_lock(harness, client):
    harness.poll()
    with ThreadPoolExecutor() as pool, harness.ledger.write():
        assert pool.submit(client.claim, ["approve"], 60, 0.1).result(10) is None


def test_long_poll_time_is_not_deducted_from_the_lease(harness, client):
    issue, stop = harness.file_issue(), threading.Event()
    handlers = {"approve": lambda job, cancel_event: Outcome(not cancel_event.wait(0.1))}
    with ThreadPoolExecutor() as pool:
        pool.submit(
            worker.run_worker, client, handlers, once=False, lease_seconds=2, stop=stop, on_done=lambda *_: stop.set()
        )
        time.sleep(2.1)
        approve_issue(harness, issue)
        stop.wait(10)
        stop.set()
    assert harness.get_status(issue) == "applied"


def test_cancelled_claim_takes_no_job(harness, client):
    issue, stop = harness.file_issue(), threading.Event()
    approve_issue(harness, issue)
    with ThreadPoolExecutor() as pool, harness.ledger.write():
        claim = pool.submit(client.claim, ["approve"], 60, 30, stop)
        time.sleep(0.3)
        stop.set()
        time.sleep(0.7)
    assert claim.result() is None
    assert client.claim(["approve"], 60)["attempt"] == 1


@pytest.mark.parametrize("name", AGENT_OPERATIONS)
def test_each_declared_operation_is_implemented_with_the_declared_defaults(name):
    declaration = AGENT_OPERATIONS[name].function
    implementation = vars(Operations)[declaration.__name__]
    assert implementation.__defaults__ == declaration.__defaults__


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_deferred_annotations_of_each_operation_resolve(name):
    assert build_arguments_model(OPERATIONS[name]).model_json_schema()["properties"]
