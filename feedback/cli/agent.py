"""The agent's commands."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack

import click

from feedback.cli.diff_option import attach_diff, diff_option, read_diff
from feedback.cli.options import connect_client, get_input_name, install_stop_handlers, json_option, load_cli_settings
from feedback.cli.output import (
    escape_for_terminal,
    format_preflight,
    format_similar_proposal,
    indent_lines,
    print_json,
    print_lines,
    start_logging,
)
from proposals.client.connection import get_daemon_url
from proposals.declarations import PROMPT_CHARS
from proposals.errors import InputError
from proposals.masking import sanitize_line
from proposals.model.content import FIELD_METADATA, REVISABLE_FIELDS, SUBMISSION_FIELDS, Content
from proposals.model.parsing import MAX_BYTES, parse_json, read_submissions
from proposals.model.payload import split_payload
from proposals.model.replies import (
    PREFLIGHT_FAILED_REASON,
    ClaimFilter,
    JobData,
    ProposalDetails,
    ProposalSummary,
    ReviseResult,
    SubmitResult,
)

if TYPE_CHECKING:
    from proposals.worker.worker import Outcome

_MIN_PROGRESS_BAR_COUNT = 500  # smaller batches finish before a progress bar could be read
_JSON_FIELDS = [name for name, metadata in FIELD_METADATA.items() if metadata.option_type is object]
_DEFAULT_LIST_LIMIT = 500
_EXPLAINED_COUNT = 10  # maximum number of unclaimed approvals that `work --once` explains
_UNDECIDED_STATUSES = ("collecting", "awaiting", "stale", "deferred")  # `list` omits the preflight of others
_EVENT_DETAIL_KEYS = ("name", "means", "verdict", "code", "kind", "attempt", "revision", "text")


def _build_field_option(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return the click option that sets the submission field `name`."""
    metadata, is_list = FIELD_METADATA[name], SUBMISSION_FIELDS[name].default == ()
    flag, _, metavar = (metadata.option or f"--{name.replace('_', '-')}").partition(" ")
    return click.option(
        flag,
        name,
        type=str if name in _JSON_FIELDS else metadata.option_type,
        is_flag=metadata.option_type is bool,
        multiple=is_list,
        metavar="JSON" if name in _JSON_FIELDS else metavar or None,
        help=f"{metadata.description} May be repeated." if is_list else metadata.description,
    )


def _add_proposal_options(command: Callable[..., None]) -> Callable[..., None]:
    files = click.argument("files", nargs=-1, type=click.File("rb"))
    for option in reversed([files, *map(_build_field_option, SUBMISSION_FIELDS), diff_option, json_option]):
        command = option(command)
    return command


@click.command()
@_add_proposal_options
def submit(files: Sequence[BinaryIO], diff_file: BinaryIO | None, as_json: bool, **fields: Any) -> None:
    """Submit proposals atomically.

    Each file contains a JSON object, an array or JSON Lines; - is standard input.
    The reply is never permission to act.

    \b
    Examples:
      signoff submit --what "Cache the tool list" --why "It is fetched 40 times a run"
      signoff submit ideas.jsonl --json
      git diff | signoff submit --what "Route refunds to billing" --diff -
    """
    start_logging()
    submissions = _collect_submissions(files, fields, diff_file)
    hidden = len(submissions) < _MIN_PROGRESS_BAR_COUNT or not sys.stderr.isatty()
    with click.progressbar(length=len(submissions), label="Submitting", file=sys.stderr, hidden=hidden) as bar:
        replies = connect_client().submit(submissions, progress=bar.update)
    _print_replies(replies, as_json)


@click.command()
@_add_proposal_options
def check(files: Sequence[BinaryIO], diff_file: BinaryIO | None, as_json: bool, **fields: Any) -> None:
    """Print the reply that `submit` would, without storing anything.

    \b
    Examples:
      signoff check --what "Cache the tool list"
      signoff check ideas.jsonl --json
    """
    submissions = _collect_submissions(files, fields, diff_file)
    _print_replies(connect_client().check(submissions), as_json)


def _add_revision_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in reversed(REVISABLE_FIELDS):
        command = _build_field_option(name)(command)
    return command


@click.command()
@click.argument("reference", metavar="ID")
@click.argument("file", required=False, type=click.File("rb"))
@_add_revision_options
@diff_option
@json_option
def revise(reference: str, file: BinaryIO | None, diff_file: BinaryIO | None, as_json: bool, **fields: Any) -> None:
    """Revise a proposal, call or question that has not run.

    FILE contains a JSON object of changed fields; - is standard input. Any approval
    is cancelled, and the owner reviews the new revision.

    \b
    Examples:
      signoff revise ENG-12 --payload '{"retries": 3}'
      signoff revise ENG-12 --diff corrected.diff
      signoff revise p-3f9a1c22d07e changes.json --json
    """
    start_logging()
    files, option_values = _select_inputs([file] if file else [], fields, is_required=diff_file is None)
    diff = read_diff(diff_file, files) if diff_file else None
    (location, changes), *extra_objects = _read_inputs(files, option_values)
    if extra_objects or not isinstance(changes, dict):
        raise InputError(f'{location}: expected one JSON object of changed fields, such as {{"why": "It is slow"}}')
    reply = connect_client().revise(reference, changes, diff)
    if as_json:
        print_json([reply])
    else:
        changed = ", ".join(reply["changed"]) or "nothing"
        print_lines([f"{reply['id']}  revision {reply['revision']}  changed {changed}  {_format_status(reply)}"])
        print_lines(_format_warnings(reply))


@click.command()
@click.argument("references", metavar="[ID]...", nargs=-1)
@click.option("--thread", metavar="THREAD", help="Withdraw everything in this thread that has not started.")
@click.option("--reason", default="", help="A one-line explanation for the owner.")
@json_option
def withdraw(references: Sequence[str], thread: str | None, reason: str, as_json: bool) -> None:
    """Withdraw proposals, calls or questions atomically.

    A withdrawn idea may be proposed again.

    \b
    Examples:
      signoff withdraw ENG-12 ENG-13 --reason "The tool list is no longer fetched"
      signoff withdraw --thread deploy-42 --json
    """
    start_logging()
    withdrawn = connect_client().withdraw(references, thread, reason)
    if as_json:
        print_json(withdrawn)
    else:
        print_lines([f"{entry['id']}  withdrawn" for entry in withdrawn] or ["Nothing to withdraw on that thread."])


def _collect_submissions(
    files: Sequence[BinaryIO], fields: dict[str, Any], diff_file: BinaryIO | None
) -> list[tuple[str, Any]]:
    """Return the (source location, submission) pairs of `submit` or `check`."""
    files, option_values = _select_inputs(files, fields, is_required=True)
    diff = read_diff(diff_file, files) if diff_file else None
    submissions = _read_inputs(files, option_values)
    return attach_diff(submissions, diff) if diff else submissions


def _select_inputs(
    files: Sequence[BinaryIO], fields: dict[str, Any], *, is_required: bool
) -> tuple[Sequence[BinaryIO], dict[str, Any]]:
    """Return the JSON files to read and the field options that are set. With neither, a required input is stdin."""
    option_values = {name: value for name, value in fields.items() if value not in (None, ()) and value is not False}
    if option_values and files:
        raise click.UsageError("Pass either files or field options such as --what, not both.")
    if option_values or files or not is_required:
        return files, option_values
    if sys.stdin.isatty():
        raise click.UsageError("Pass --what, a file, or - for standard input.")
    return [sys.stdin.buffer], {}


def _read_inputs(files: Sequence[BinaryIO], option_values: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return (source location, JSON value) pairs from `files` or, if there are none, one pair from `option_values`."""
    if files:
        return [pair for file in files for pair in read_submissions(file.read(MAX_BYTES + 1), get_input_name(file))]
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in option_values.items()}
    values |= {name: parse_json(option_values[name], f"--{name}") for name in _JSON_FIELDS if name in values}
    return [("the command line", values)]


def _print_replies(replies: list[SubmitResult], as_json: bool) -> None:
    if as_json:
        print_json(replies)
    else:
        print_lines(line for reply in replies for line in _format_reply(reply))


def _format_status(reply: SubmitResult | ReviseResult) -> str:
    """Return the proposal's status, followed by what it is waiting for."""
    wait_reasons = "; ".join(
        map(_strip_preflight_cause, reply["waiting_for"]) if "preflight" in reply else reply["waiting_for"]
    )
    return reply["status"] + (f"  waiting for {wait_reasons}" if wait_reasons else "")


def _strip_preflight_cause(wait_reason: str) -> str:
    """Return `wait_reason` without the cause of a failed preflight, which `format_preflight` prints in full."""
    return PREFLIGHT_FAILED_REASON if wait_reason.startswith(PREFLIGHT_FAILED_REASON) else wait_reason


def _format_warnings(reply: SubmitResult | ReviseResult) -> list[str]:
    return [f"  warning: {warning}" for warning in reply["warnings"]]


def _format_reply(reply: SubmitResult) -> Iterator[str]:
    """Yield the text output for one submission's `reply`."""
    yield f"{reply['id'] or '-':14}  {reply['outcome']:10}  {_format_status(reply)}"
    yield from _format_warnings(reply)
    yield from format_preflight(reply["preflight"])
    if revisable := [name for name in reply["differs"] if name in REVISABLE_FIELDS]:
        options = " ".join(f"{(FIELD_METADATA[name].option or f'--{name}').split()[0]} ..." for name in revisable)
        if reply["preflight"] and reply["preflight"]["base_commit"]:
            options = options.replace("--payload ...", "--diff FILE")
        yield f"  not taken: {', '.join(revisable)}. To change that, use `signoff revise {reply['id']} {options}`."
    if immutable_fields := [name for name in reply["differs"] if name not in REVISABLE_FIELDS]:
        yield f"  not taken: {', '.join(immutable_fields)}. To change that, withdraw it and submit again."
    if reply["reason"]:
        yield from indent_lines(reply["reason"], "  the owner said: ")
    for similar in reply["similar"]:
        if similar["alike"]:
            yield from format_similar_proposal(similar)


@click.command()
@click.option("--about", metavar="TOPIC", help="Sort by similarity to TOPIC instead of newest first.")
@click.option(
    "--max-chars",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Maximum text length. Default: {PROMPT_CHARS}. With --json, limits the entries; default: all.",
)
@json_option
def rejections(about: str | None, max_chars: int | None, as_json: bool) -> None:
    """List the owner's rejections and reasons, for a prompt.

    \b
    Examples:
      signoff rejections >> prompt.md
      signoff rejections --about "caching tool results" --max-chars 1500
    """
    result = connect_client().list_rejections(about, max_chars or (None if as_json else PROMPT_CHARS))
    if not as_json:
        click.echo(result["text"], nl=False)
        return
    print_json(result["rejections"])
    if result["left_out"]:
        click.echo(f"{result['left_out']} left out.", err=True)


@click.command("list")
@click.option("--status", "statuses", multiple=True, help="Filter by status. May be repeated.")
@click.option(
    "--all",
    "include_all",
    is_flag=True,
    help=f"List all, not only the newest {_DEFAULT_LIST_LIMIT}. Implied by --status and --json.",
)
@json_option
def list_(statuses: Sequence[str], include_all: bool, as_json: bool) -> None:
    """List proposals, and what each waits for.

    \b
    Examples:
      signoff list
      signoff list --status awaiting --json
    """
    limit = None if include_all or statuses or as_json else _DEFAULT_LIST_LIMIT
    proposals = connect_client().list_proposals([status.lower() for status in statuses], limit)
    if as_json:
        print_json(proposals)
    elif proposals:
        print_lines([f"{'ID':14}  {'STATUS':10}  {'ISSUE':9}  SEEN  WHAT", *map(_format_summary_row, proposals)])
        if len(proposals) == limit:
            click.echo(f"These are the newest {limit}. Use --all or --status for older ones.")
    else:
        click.echo("No proposals.")


def _format_summary_row(proposal: ProposalSummary) -> str:
    """Return the `signoff list` row of `proposal`, with extra lines if it is blocked or has an open preflight."""
    issue = proposal["issue"]["identifier"] if proposal["issue"] else "-"
    wait_reasons = ", ".join(dict.fromkeys(reason.partition(":")[0] for reason in proposal["waiting_for"]))
    row = f"{proposal['id']}  {proposal['status']:10}  {issue:9}  {proposal['sightings']:4}  "
    row += sanitize_line(proposal["what"], 60) + (f"  (waits: {wait_reasons})" if wait_reasons else "")
    if proposal["status"] == "applied" and proposal["helped"] is not None:
        row += "  (helped)" if proposal["helped"] else "  (hurt)"
    if proposal["status"] == "blocked" and proposal["blocked"] and proposal["issue"]:
        block, url = proposal["blocked"], proposal["issue"]["url"]
        block_reason = ": ".join(filter(None, (block["code"], sanitize_line(block["detail"], 200))))
        row += f"\n    why: {block_reason}\n    decide at: {url}"
    elif proposal["status"] in _UNDECIDED_STATUSES:
        row = "\n".join([row, *format_preflight(proposal["preflight"], "    ")])
    return row


@click.command()
@click.argument("reference", metavar="ID")
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show a proposal and its events.

    ID is the proposal's id or its issue's identifier.

    \b
    Examples:
      signoff show ENG-12
      signoff show p-3f9a1c22d07e --json
    """
    proposal = connect_client().show(reference)
    if as_json:
        print_json([proposal])
    else:
        print_lines(_format_details(proposal))


def _format_details(proposal: ProposalDetails) -> Iterator[str]:
    """Yield the lines of the text output of `signoff show`."""
    yield "{id}  {status}  revision {revision}  sightings {sightings}".format(**proposal)
    if proposal["issue"]:
        yield "{identifier}  {url}".format(**proposal["issue"])
    yield from (f"Waiting for {_strip_preflight_cause(reason)}" for reason in proposal["waiting_for"])
    yield from format_preflight(proposal["preflight"], indent="")
    content = Content.extract_from(proposal)
    texts: dict[str, str | None] = {
        name.replace("_", " "): "\n".join(field_texts) for name, field_texts in content.get_quoted_texts().items()
    }
    texts["payload"] = "\n".join(text for part in split_payload(content.payload) for text in part[:2] if text)
    texts["answer"] = proposal["answer"]
    texts["the owner's reason"] = proposal["reason"]
    texts["the owner says"] = {True: "It helped.", False: "It hurt.", None: None}[proposal["helped"]]
    texts |= {
        f"output of {job['kind']}": job["output"]
        for job in proposal["jobs"]
        if job["state"] == "done" and job["kind"] != "preflight"
    }
    texts["last output"] = proposal["blocked"]["detail"] if proposal["blocked"] else None
    for name, text in texts.items():
        if text:
            yield from (f"{name.capitalize()}:", *indent_lines(text))
    if proposal["similar"]:
        yield "Similar:"
    for similar in proposal["similar"]:
        yield from (
            *format_similar_proposal(similar),
            f"    score {similar['score']}: {sanitize_line(similar['explanation'], 300)}",
        )
    yield "Events:"
    for event in proposal["events"]:
        data = event["data"]
        details = (
            f"{name}={json.dumps(data[name], ensure_ascii=False)}" for name in _EVENT_DETAIL_KEYS if data.get(name)
        )
        yield f"  {event['at']}  {event['type']:13} {' '.join(details)}".rstrip()


@click.command()
@click.option("--once", is_flag=True, help="Stop when no job is ready.")
@click.option("--thread", metavar="THREAD", help="Claim only the jobs of this thread.")
@click.option("--source", metavar="SOURCE", help="Claim only the jobs of this source.")
@click.option("--proposal", metavar="ID", help="Claim only the jobs of this proposal.")
@json_option
def work(once: bool, as_json: bool, **claim_filter: Unpack[ClaimFilter]) -> None:
    """Claim jobs and run their handlers.

    Handlers are named under [handlers] in the settings. A handler's failure is
    recorded and shown to the owner; it does not fail this command.

    \b
    The built-in git handler checks a diff, commits it once approved, and reverts it:
      settings:  [handlers] approve = "git", [handlers.git] repository = "DIR"
      payload:   {"diff": "the output of git diff"}

    \b
    Examples:
      signoff work
      signoff work --once
      signoff work --once --thread deploy-42
    """
    from proposals.worker import worker
    from proposals.worker.handlers import build_handlers

    for name, value in claim_filter.items():
        # An unset shell variable must not widen the claim to every job.
        if isinstance(value, str) and not value.strip():
            raise InputError(f"--{name} is empty")
    start_logging()
    loaded_settings = load_cli_settings(only_readable=bool(get_daemon_url()))
    handlers = build_handlers(loaded_settings.handlers)
    if not handlers:
        raise InputError('No handlers are set. Add one to your settings file:\n[handlers]\napprove = ["./apply.sh"]')

    def print_outcome(job: JobData, outcome: Outcome) -> None:
        proposal_id = job["proposal"]["id"]
        # A handler that succeeds may report a failed preflight, and the ledger may refuse its repair.
        preflight = client.show(proposal_id)["preflight"] if job["kind"] == "preflight" else None
        if as_json:
            record = {
                "job": job["job"],
                "kind": job["kind"],
                "id": proposal_id,
                "ok": outcome.ok,
                "stuck": outcome.stuck,
            }
            print_json([record | ({"preflight": preflight} if job["kind"] == "preflight" else {})])
        elif preflight:
            status_line, *details = format_preflight(preflight, indent="")
            print_lines([f"{proposal_id}  {status_line}", *details])
        else:
            result = "done" if outcome.ok else "stuck" if outcome.stuck else "failed"
            failure = [] if outcome.ok else indent_lines(outcome.output.strip())
            print_lines([f"{proposal_id}  {job['kind']:8}  {result}", *failure])

    claim_filter["calls"] = loaded_settings.handlers.approve != "git"  # a call has no diff to commit
    client, stop = connect_client(), install_stop_handlers()
    job_count = worker.run_worker(
        client,
        handlers,
        once=once,
        lease_seconds=loaded_settings.handlers.lease_seconds,
        stop=stop,
        only=claim_filter,
        on_done=print_outcome,
    )
    if once and not job_count:
        for summary in client.list_proposals(["approved"], latest=_EXPLAINED_COUNT):
            for reason in summary["waiting_for"]:
                if reason.startswith(("claim:", "daemon:", "write:")):
                    click.echo(escape_for_terminal(f"{summary['id']} was not claimed: {reason}"), err=True)


@click.command()
def mcp() -> None:
    """Serve the agent's operations as MCP tools, on standard input and output.

    An MCP client starts this command. No tool gives a verdict.

    \b
    Examples:
      signoff mcp
      SIGNOFF_URL=unix:///run/signoff/agent.sock signoff mcp
    """
    if not find_spec("mcp") or not find_spec("mcp.server.mcpserver"):  # the latter is new in version 2
        raise InputError("This needs version 2 of the MCP SDK. Install the extra: pip install 'signoff[mcp]'")
    from feedback.server.mcp import serve_mcp

    start_logging()
    serve_mcp(connect_client())
