"""`signoff adopt`: importing rejections from issues that signoff did not create."""

import json

import pytest

from feedback.admin.adoption import adopt_rejections, extract_rejection_reason
from feedback.admin.rejection_file import parse_rejection_file
from feedback.tracker.workspace_checks import load_workspace
from proposals.errors import InputError
from proposals.ledger import Ledger
from proposals.workflow.ideas import list_key_names, parse_key_name

pytestmark = pytest.mark.slow

WHAT = "Cache the tool list between turns"


def create_past_issue(harness, title=WHAT, *, label="Rejected", state=None, creator=None):
    issue = (creator or harness.non_owner).create_issue(title)
    if label:
        harness.owner.label(issue, label)
    if state:
        harness.owner.move(issue, state)
    return issue


def run_adoption(harness, labels=(), projects=(), store=True):
    past_rejections = harness.tracker.find_past_rejections(load_workspace(harness.ledger), labels, projects)
    adoptions = adopt_rejections(harness.ledger, harness.operations.matcher, past_rejections, harness.now(), store)
    return {adoption.issue["identifier"]: adoption.outcome for adoption in adoptions}


def test_adopt_lists_then_stores_once_and_never_writes_to_the_tracker(harness):
    issue = create_past_issue(harness, creator=harness.linear.member)  # an earlier tool may have used the same API key
    harness.owner.comment(issue, "The list changes\n\ntoo often.", parent=harness.non_owner.comment(issue, "Thoughts?"))
    harness.owner.comment(issue, "Thanks!")
    harness.non_owner.comment(issue, "reject: a stranger's words")
    harness.bot.comment(issue, "a bot's words")
    harness.owner.comment(issue, "a relayed remark", synced=True)
    harness.owner.comment(issue, "an agent's remark", on_behalf_of=harness.non_owner)
    request_count = len(harness.linear.requests)

    dry_run = harness.run_cli("adopt")
    assert "ENG-1" in dry_run.stdout
    assert "Nothing was stored" in dry_run.stdout
    assert harness.operations.list_proposals() == []
    first, second = (json.loads(harness.run_cli("adopt", "--yes", "--json").stdout) for _ in range(2))
    assert first["outcome"] == "new"
    assert second["outcome"] == "known"
    assert second["id"] == first["id"]

    reply = harness.submit(WHAT.upper(), promote=True)
    assert reply["outcome"] == "suppressed"
    assert reply["reason"] == "The list changes\ntoo often."
    assert harness.show(first["id"])["receipt"]["issue"]["identifier"] == "ENG-1"
    assert "too often" in harness.run_cli("rejections").stdout
    assert "ENG-1" in harness.run_cli("audit").stdout
    assert WHAT in harness.run_cli("show", first["id"]).stdout
    report = json.loads(harness.run_cli("report", "--format", "json").stdout)
    assert report["rejected"] == 0
    assert report["accept_rate"] is None
    harness.poll(2)
    harness.advance_clock(9 * 86_400)
    harness.poll(2)
    assert harness.claim_job() is None
    assert not any(request.is_write for request in harness.linear.requests[request_count:])

    copy_url = f"sqlite:///{harness.directory}/copy.db"
    assert (
        harness.run_cli("import", "-", stdin=harness.run_cli("export").stdout, SIGNOFF_DATABASE=copy_url).returncode
        == 0
    )
    assert "suppressed" in harness.run_cli("check", "--what", WHAT, "--json", SIGNOFF_DATABASE=copy_url).stdout


def test_only_issues_that_a_person_rejected_are_found(harness):
    owner = harness.owner
    owner.create_label("Agent", group="Origin")
    owner.create_project("Robots")
    archived, trashed, moved = (create_past_issue(harness, f"Labelled {name}") for name in ("one", "two", "three"))
    owner.archive(archived)
    owner.trash(trashed)
    owner.move_to_team(moved, "OPS")
    labelled = create_past_issue(harness, "Canceled in the label", label="Agent", state="Canceled")
    in_project = create_past_issue(harness, "Canceled in the project", label=None, state="Canceled")
    owner.set_project(in_project, "Robots")
    create_past_issue(harness, "Canceled elsewhere", label=None, state="Canceled")
    still_open = create_past_issue(harness, "Open", label="Agent")
    harness.linear.auto_close(create_past_issue(harness, "Idle", label="Agent"))
    for state in ("Duplicate", "Canceled"):
        owner.mark_duplicate(duplicate := create_past_issue(harness, f"Twin, {state}", label="Agent"), still_open)
        owner.move(duplicate, state)

    assert run_adoption(harness, store=False).keys() == {archived.identifier}
    assert run_adoption(harness, ["origin"], store=False).keys() == {archived.identifier, labelled.identifier}
    assert run_adoption(harness, ["AGENT"], ["robots"]).keys() == {
        issue.identifier for issue in (archived, labelled, in_project)
    }
    with pytest.raises(InputError, match=r"no project 'Robot'\. It has: Robots"):
        run_adoption(harness, projects=["Robot"])


def test_issues_created_by_any_signoff_ledger_are_excluded(harness):
    identifier = harness.file_issue(human_steps=["Rotate the key"])
    harness.owner.comment(identifier, "approve")
    harness.poll(2)
    own_issues = harness.linear.issues()
    assert len(own_issues) == 2
    copies = [harness.non_owner.create_issue(issue.title, issue.description) for issue in own_issues]
    for issue in own_issues + copies:
        harness.owner.label(issue, "Rejected")
    assert run_adoption(harness) == {}


def test_renamed_rejected_label_fails_the_adoption(harness):
    create_past_issue(harness)
    harness.owner.rename_label("Rejected", "Wanted")
    with pytest.raises(InputError, match="renamed"):
        run_adoption(harness)


def test_adoption_keeps_open_and_applied_proposals_and_suppresses_the_rest(harness):
    applied, waiting, lapsed = (harness.file_issue(what) for what in ("Applied", "Waiting", "Lapsed"))
    harness.owner.comment(applied, "approve")
    harness.poll(2)
    harness.finish_job(harness.claim_job())
    harness.submit("Applied")
    harness.operations.withdraw([lapsed])
    unfiled = harness.submit("Unfiled")["id"]
    issues = [create_past_issue(harness, title).identifier for title in ("Applied", "Waiting", "Lapsed", "Unfiled")]

    outcomes = run_adoption(harness)
    assert [outcomes[issue] for issue in issues] == ["kept", "kept", "new", "new"]
    assert [harness.get_status(issue) for issue in (applied, waiting, unfiled)] == ["applied", "awaiting", "rejected"]
    resubmission_outcomes = [harness.submit(what)["outcome"] for what in ("Applied", "Waiting", "Lapsed", "Unfiled")]
    assert resubmission_outcomes == ["repeat", "repeat", "suppressed", "suppressed"]


def test_adopted_rejection_holds_lookalikes_is_cited_and_uses_no_daily_limit(harness):
    harness.configure(matching={"lookalikes": True, "embeddings": False}, promotion={"max_per_day": 1})
    earlier_id = harness.submit("Cache the tool list between the turns")["id"]
    create_past_issue(harness)
    run_adoption(harness)
    assert harness.get_status(earlier_id) == "held"
    assert harness.submit("Cache the list of tools between turns")["similar"]
    assert harness.submit("Between turns, cache the tool list")["status"] == "held"
    identifier = harness.file_issue("Do not cache the tool list between turns")
    assert "ENG-1" in harness.linear.issue(identifier).description


def test_malformed_titles_are_sanitized_and_do_not_abort_the_adoption(harness):
    harness.configure(matching={"lookalikes": True, "embeddings": False})
    titles = [
        "",
        "\u200b",
        "x" * 300_000,
        "long " * 5000,
        "a\0b",
        "half \ud83d",
        "\x1b[2Jwipe\nENG-9",
        WHAT,
        WHAT + "!",
    ]
    for title in titles:
        issue = create_past_issue(harness)
        issue.title = title
        harness.owner.comment(issue, "No \x1b]0;title\x07 \0 \ud83d good")
    result = harness.run_cli("adopt", "--yes")
    assert result.stdout.endswith("Stored 5 of 9 as rejected.\n"), result.stderr
    assert all(line.isprintable() and len(line) < 250 for line in result.stdout.split("\n"))
    assert harness.submit()["outcome"] == "suppressed"


@pytest.mark.parametrize(
    ("comments", "expected_reason"),
    [
        (["Too slow", "reject: too costly", "ok thanks"], "too costly"),
        (["We don't need it after all", "Rejected"], "We don't need it after all"),
        (["Too slow", "Oops, reject"], "Too slow"),
        (["Just what we need", "approve", "no"], ""),
        (["Nice idea", "defer 2 weeks"], ""),
    ],
)
def test_reason_is_taken_from_the_last_comment_that_gives_one(comments, expected_reason):
    assert extract_rejection_reason(comments) == expected_reason


def test_undo_lifts_an_adoption_and_is_audited(harness):
    create_past_issue(harness)
    run_adoption(harness)
    assert harness.submit(WHAT)["outcome"] == "suppressed"
    assert harness.run_cli("adopt", "--undo", "eng-1").returncode == 0
    entry = json.loads(harness.run_cli("audit", "--json").stdout.splitlines()[-1])
    assert entry["event"] == "reopened"
    assert entry["means"] == "adopt --undo"
    assert entry["issue"] == "ENG-1"
    assert harness.operations.list_rejections()["rejections"] == []
    assert harness.get_status(harness.file_issue(WHAT)) == "awaiting"


def test_undo_restores_an_unfiled_proposal_and_releases_a_held_one(harness):
    harness.configure(matching={"lookalikes": True, "embeddings": False})
    unfiled_id, similar_id = (harness.submit(what)["id"] for what in (WHAT, "Cache the tool list between the turns"))
    create_past_issue(harness)
    run_adoption(harness)
    assert harness.get_status(similar_id) == "held"
    assert harness.run_cli("adopt", "--undo", unfiled_id).returncode == 0
    assert harness.get_status(unfiled_id) == "collecting"
    assert harness.get_status(similar_id) == "collecting"


def test_undo_lifts_nothing_if_an_argument_is_an_owners_verdict(harness):
    create_past_issue(harness)
    run_adoption(harness)
    harness.owner.comment(issue := harness.file_issue("Another idea"), "reject")
    harness.poll()
    for reference in (issue, harness.show(issue)["id"]):
        result = harness.run_cli("adopt", "--undo", "ENG-1", reference)
        assert result.returncode == 2
        assert "not an adopted rejection" in result.stderr
    assert len(harness.operations.list_rejections()["rejections"]) == 2


@pytest.fixture
def run_on_new_ledger(harness):
    Ledger.create(url := f"sqlite:///{harness.directory}/new.db").close()

    def run_command(*args, stdin=""):
        result = harness.run_cli(*args, "--json", stdin=stdin, SIGNOFF_DATABASE=url)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run_command


def test_file_carries_wordings_keys_and_reasons_to_another_ledger(harness, run_on_new_ledger):
    issue, duplicate = harness.file_issue(WHAT, key="tool-cache"), harness.file_issue("Keep the tools", key="keep")
    harness.submit("Memoise the tools", key="tool-cache")
    harness.submit("Store the tools", key="tool-cache")
    harness.owner.comment(duplicate, f"duplicate {issue}")
    harness.owner.comment(issue, "reject: it changes too often")
    harness.poll(2)
    text = harness.run_cli("rejections", "--json").stdout
    run_on_new_ledger("submit", "--what", "Store the tools")  # the agent was started before the adoption
    submissions = [{"what": what} for what in (WHAT, "Memoise the tools", "Store the tools", "Keep the tools")]
    submissions += [{"what": "By key", "key": "Tool-Cache"}, {"what": "By the duplicate's key", "key": "keep"}]
    submissions += [{"what": "By id", "same_as": harness.show(issue)["id"]}]

    outcomes = [
        run_on_new_ledger("adopt", "--file", "-", *flags, stdin=text)[0]["outcome"]
        for flags in ([], ["--yes"], ["--yes"])
    ]
    assert outcomes == ["new", "new", "known"]
    replies = run_on_new_ledger("check", "-", stdin=json.dumps(submissions))
    assert {reply["outcome"] for reply in replies} == {"suppressed"}
    assert {reply["reason"] for reply in replies} == {"it changes too often"}

    run_on_new_ledger("adopt", "--undo", issue)
    assert run_on_new_ledger("rejections") == []
    assert run_on_new_ledger("adopt", "--file", "-", "--yes", stdin=text)[0]["outcome"] == "new"


@pytest.mark.parametrize("namespace", [None, 'bot ":1'])
def test_key_name_round_trips(namespace):
    assert parse_key_name(list_key_names("a:b", namespace)[0]) == ("a:b", namespace)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("template", ["{}\r\n\r\n", "[\n{}\n]"])
def test_file_is_read_in_common_encodings_and_layouts(encoding, template):
    data = template.format('{"what": "Café", "reason": null, "at": "1970-01-01T00:01:00Z"}').encode(encoding)
    (rejection,) = parse_rejection_file(data, "f", 100)
    assert rejection.content.what == "Café"
    assert rejection.rejected_at == 60


@pytest.mark.parametrize("line", ["{", "3", "{}", '{"what": "A", "waiting_for": []}', '{"what": "A", "keys": [1]}'])
def test_invalid_file_entry_is_reported_with_its_line(line):
    with pytest.raises(InputError, match="f, line 2"):
        parse_rejection_file(f'{{"what": "Valid"}}\n{line}'.encode(), "f", 100)
