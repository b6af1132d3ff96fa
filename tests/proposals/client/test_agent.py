import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from proposals import Agent, InputError, RefusedError, SignoffError, Stuck, WaitTimeoutError
from proposals.client.client import Client
from proposals.client.results import RevisionFields
from proposals.model.content import REVISABLE_FIELDS

pytestmark = pytest.mark.slow


@pytest.fixture
def owner(signoff_owner):
    return signoff_owner


@pytest.fixture
def agent(owner):
    with Agent() as connected_agent:
        yield connected_agent


def enter_and_fail(job_context):
    with job_context:
        pytest.fail("the with block was entered without an approval")


def test_blocking_wait_receives_the_approved_call_once(agent, owner):
    def deploy():
        with agent.wait(agent.request_call("deploy", {"version": 2}, state=[1]), timeout=30) as job:
            return job

    with ThreadPoolExecutor() as pool:
        future = pool.submit(deploy)
        owner.approve(owner.next_request())
        job = future.result()
    assert job.approved is True
    assert job.tool == "deploy"
    assert job.payload == {"version": 2}
    assert job.state == [1]
    assert owner.status(job.proposal_id) == "applied"
    with pytest.raises(InputError, match="already applied"):
        enter_and_fail(agent.wait(job.proposal_id))


def test_wait_timeout_claims_no_other_job_and_leaves_the_question_open(agent, owner):
    question, other = agent.ask("Which region?", ["east", "west"]), agent.propose("Cache the tool list")
    owner.approve(other)
    with pytest.raises(WaitTimeoutError):
        enter_and_fail(agent.wait(question, timeout=0.05))
    owner.answer(question, "2")
    with agent.wait(question, timeout=0) as job:
        assert job.answer == "west"
        assert job.approved is False
    assert owner.status(other) == "approved"


def test_wait_never_acts_on_another_proposals_approval(agent, owner, monkeypatch):
    claim = Client.claim
    monkeypatch.setattr(Client, "claim", lambda *args, **_: claim(*args))
    owner.approve(agent.propose("Cache the tool list"))
    with pytest.raises(SignoffError, match="Nothing was done"):
        enter_and_fail(agent.wait(agent.request_call("deploy", {}), timeout=0))


def test_refused_request_never_enters_the_block(agent, owner):
    call = agent.request_call("drop", {"table": "users"})
    owner.reject(call, "We need it")
    repeat = agent.request_call("drop", {"table": "users"})
    for request, verdict in ((repeat, "suppressed"), (call, "rejected"), (call.id, "rejected")):
        with pytest.raises(RefusedError) as refusal:
            enter_and_fail(agent.wait(request))
        assert refusal.value.verdict == verdict
        assert refusal.value.reason == "We need it"


def test_expired_call_is_refused(agent, owner):
    call = agent.request_call("restart", None, expires_in_seconds=600)
    assert owner.status(call) == "awaiting"
    owner.let_pass(700)
    with pytest.raises(RefusedError, match="expired"):
        enter_and_fail(agent.wait(call, timeout=0))


def test_check_and_rejections_report_a_rejected_idea(agent, owner):
    assert agent.check("Skip the tests").id is None
    owner.reject(agent.propose("Skip the tests"), "They catch bugs")
    assert agent.check("skip the tests!").suppressed
    assert "They catch bugs" in agent.rejections()


@pytest.mark.parametrize(
    ("error", "code", "detail"),
    [(Stuck("No disk"), "stuck", "No disk"), (OSError("No disk"), "handler_failed", "OSError: No disk")],
)
def test_exception_blocks_the_proposal(agent, owner, error, code, detail):
    def raise_error(_):
        raise error

    context_proposal, handler_proposal = agent.propose("Cache the tool list"), agent.propose("Trim the logs")
    owner.approve(context_proposal)
    owner.approve(handler_proposal)
    with pytest.raises(type(error)), agent.wait(context_proposal) as job:
        raise_error(job)
    assert agent.work({"approve": raise_error}, once=True) == 1
    for reply in (context_proposal, handler_proposal):
        assert owner.show(reply)["blocked"] == {"code": code, "detail": detail}


def test_lease_is_renewed_until_it_is_lost(owner):
    with Agent(lease_seconds=1.5) as agent:
        owner.approve(reply := agent.propose("Cache the tool list"))
        with agent.wait(reply) as job:
            time.sleep(2)
            assert not job.stop.is_set()
            owner.let_pass(60)
            assert job.stop.wait(10)


def test_async_deepen_handler_returns_the_revision(agent, owner):
    async def deepen(job):
        return {"how": f"Asked: {job.notes[0]}"}

    owner.deepen(reply := agent.propose("Cache the tool list"), "For how long?")
    agent.work({"deepen": deepen}, once=True)
    details = owner.show(reply)
    assert details["revision"] == 2
    assert details["how"] == "Asked: For how long?"


@pytest.mark.parametrize("filter_name", ["thread", "source"])
def test_claim_filter_limits_jobs_to_a_thread_or_source(agent, owner, filter_name):
    for name in ("a", "b"):
        owner.approve(agent.propose(f"Tune {name}", **{filter_name: name}))
    handled_jobs = []
    agent.work({"approve": handled_jobs.append}, once=True, **{filter_name: "b"})
    assert [job.what for job in handled_jobs] == ["Tune b"]
    with agent.claim(**{filter_name: "b"}) as job:
        assert job is None


def test_invalid_input_error_names_its_cause(agent):
    for invalid_call, message in [
        (lambda: agent.propose("x", wyh="y"), "nearest known one is 'why'"),
        (lambda: agent.request_call("t", {1, 2}), "not JSON-serializable"),
        (lambda: agent.ask("x", "yes"), "field 'options'"),
        (lambda: agent.propose_plan([{"what": "x"}, "y"]), "part 2: expected a JSON object"),
        (lambda: agent.revise(agent.check("x"), why="y"), "records nothing"),
        (lambda: agent.revise(agent.propose("Trim"), thread="t"), "unknown field 'thread'"),
        (lambda: agent.withdraw(), "'references' or 'thread' is required"),
        (lambda: agent.work({}), "`handlers` must map"),
        (lambda: agent.work({"aprove": print}), "kinds"),
        (lambda: enter_and_fail(agent.wait("p-0")), "No proposal has"),
        (lambda: enter_and_fail(agent.wait("p-0", timeout=-1)), "timeout"),
        (lambda: enter_and_fail(agent.wait(agent.check("x"))), "records nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            invalid_call()


def test_unreachable_daemon_raises_instead_of_returning_no_job(tmp_path, caplog):
    with Agent(f"unix://{tmp_path}/s") as agent, pytest.raises(SignoffError, match="No response from the daemon"):
        enter_and_fail(agent.claim(timeout=0.5))
    assert caplog.text.count("Still waiting") == 1


def test_agent_without_a_url_opens_the_ledger(harness):
    with Agent(config=harness.directory / "signoff.toml") as agent:
        assert harness.show(agent.propose("Trim the logs").id)["what"] == "Trim the logs"


def test_revise_applies_fields_that_a_repeat_ignored(agent, owner):
    assert list(RevisionFields.__annotations__) == REVISABLE_FIELDS
    owner.approve(agent.propose("Retry fetches", payload={"retries": 0}))
    repeat = agent.propose("Retry fetches", payload={"retries": 3})
    assert repeat.outcome == "repeat"
    assert repeat.differs == ["payload"]
    assert agent.revise(repeat, payload={"retries": 3})["changed"] == ["payload"]
    with pytest.raises(WaitTimeoutError):
        enter_and_fail(agent.wait(repeat, timeout=0))
    owner.poll()
    owner.let_pass(60)
    owner.approve(repeat)
    with agent.wait(repeat, timeout=0) as job:
        assert job.payload == {"retries": 3}


def test_withdrawn_request_is_refused(agent, owner):
    call, question = agent.request_call("deploy", {}), agent.ask("Which region?", thread="run")
    owner.approve(call)
    assert [proposal["id"] for proposal in agent.withdraw(call, thread="run", reason="Done")] == [call.id, question.id]
    for request in (call, question):
        with pytest.raises(RefusedError) as refusal:
            enter_and_fail(agent.wait(request))
        assert refusal.value.verdict == "withdrawn"


def test_duplicate_call_joins_the_open_request_and_runs_once(agent, owner):
    first, second = (agent.request_call("refund", {"order": 7}) for _ in range(2))
    assert second.outcome == "repeat"
    assert second.id == first.id
    owner.approve(first)
    with agent.wait(second, timeout=0) as job:
        assert job.payload == {"order": 7}
    with pytest.raises(InputError, match="already applied"):
        enter_and_fail(agent.wait(first, timeout=0))
