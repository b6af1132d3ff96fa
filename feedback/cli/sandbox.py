"""The `demo` and `sandbox` commands, which need no tracker account."""

import os
import shlex
import shutil
import sys
import sysconfig
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import click

from feedback.cli.options import get_input_name, install_stop_handlers
from feedback.cli.output import print_lines, start_logging

_WELCOME_TEMPLATE = """\
A sandbox Linear and the daemon are up. Play the owner at

  {page}

Play the agent in another terminal:

  export SIGNOFF_URL={url}
  export SIGNOFF_CONFIG={config}
  {signoff} submit --what "Cache the tool list between turns" --why "Each turn fetches it again"
  {signoff} work

{held} Revisions are canned.
Ctrl-C stops the sandbox and deletes all that is in it."""


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
def demo(file: BinaryIO | None) -> None:
    """Run a demonstration that needs no account.

    The real daemon and worker run against a simulated Linear. FILE contains your
    own proposals, as for `submit`. Your settings and ledger are not used, and no
    payload is executed.

    \b
    Examples:
      signoff demo
      signoff demo ideas.jsonl
    """
    from feedback.sandbox.demo import load_example_submissions, run_demo
    from proposals.model.parsing import MAX_BYTES, read_submissions

    if file:
        submissions = read_submissions(file.read(MAX_BYTES + 1), get_input_name(file))
    else:
        submissions = load_example_submissions()
    with closing(run_demo(submissions)) as lines:
        for line in lines:
            print_lines([line])


def _get_signoff_command() -> str:
    """Return a shell command that starts signoff by absolute path, for use with any PATH and working directory."""
    directories = [str(Path(sys.argv[0]).absolute().parent), sysconfig.get_path("scripts")]
    script = shutil.which("signoff", path=os.pathsep.join(directories))
    return shlex.join([script] if script else [sys.executable, "-m", "feedback"])


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="The page's port. Default: any free port.")
@click.option(
    "--hold",
    type=click.FloatRange(0),
    default=0,
    metavar="SECONDS",
    help="The grace period of approvals. Default: none.",
)
def sandbox(port: int, hold: float) -> None:
    """Act as the owner in a browser, with no account.

    Runs the real daemon against a simulated Linear, and serves a page on loopback.
    Your settings and ledger are not used.

    \b
    Examples:
      signoff sandbox
      signoff sandbox --port 8765
    """
    stop = install_stop_handlers()
    from feedback.sandbox.page import open_page_listener, open_sandbox_controller, serve_page

    start_logging()
    with open_page_listener(port) as listener, open_sandbox_controller(hold) as controls:
        page_url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        url, config = shlex.quote(controls.url), shlex.quote(str(controls.config_path))
        grace_period_note = (
            f"Approvals are held for {hold:g} s."
            if hold
            else "Approvals run at once here; --hold 30 gives the real time to take one back."
        )
        welcome = _WELCOME_TEMPLATE.format(
            page=page_url, url=url, config=config, signoff=_get_signoff_command(), held=grace_period_note
        )
        print_lines(welcome.splitlines())
        serve_page(controls, listener, stop)
