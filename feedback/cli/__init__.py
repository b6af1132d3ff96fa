"""The `signoff` command. Subcommands import their dependencies lazily, to keep start-up fast."""

import os
from importlib import import_module
from typing import Any

import click

from feedback.cli.options import config_option
from feedback.cli.output import escape_for_terminal, mask_tracebacks
from proposals.errors import SignoffError
from proposals.masking import mask_text, register_secrets

# Command name -> "module.function", in the order of the help text.
_COMMANDS = {
    "demo": "sandbox.demo",
    "sandbox": "sandbox.sandbox",
    "setup": "setup.setup",
    "submit": "agent.submit",
    "check": "agent.check",
    "revise": "agent.revise",
    "withdraw": "agent.withdraw",
    "rejections": "agent.rejections",
    "run": "admin.run",
    "work": "agent.work",
    "list": "agent.list_",
    "show": "agent.show",
    "report": "reports.report",
    "audit": "reports.audit",
    "mcp": "agent.mcp",
    "hook": "hook.hook",
    "status": "admin.status",
    "doctor": "admin.doctor",
    "service": "admin.service",
    "completion": "admin.completion",
    "adopt": "transfer.adopt",
    "export": "transfer.export",
    "import": "transfer.import_",
}


class _LazyGroup(click.Group):
    """A command group that imports subcommands on demand, and prints a SignoffError with secrets masked."""

    def invoke(self, ctx: click.Context) -> Any:
        register_secrets(os.environ.get("SIGNOFF_TOKEN", "").split())
        mask_tracebacks()
        try:
            return super().invoke(ctx)
        except SignoffError as error:
            click.echo(f"Error: {escape_for_terminal(mask_text(str(error)))}", err=True)
            ctx.exit(error.exit_code)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            for command_name in _COMMANDS:  # load every command, so that click can suggest the closest name
                self.get_command(ctx, command_name)
        elif name not in self.commands:
            module, _, function = _COMMANDS[name].partition(".")
            self.add_command(config_option(getattr(import_module(f"{__name__}.{module}"), function)), name)
        return self.commands.get(name)


@click.group("signoff", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="signoff")
@config_option
def main() -> None:
    """Let an owner approve an AI agent's proposals in an issue tracker.

    \b
    Examples:
      signoff demo
      signoff setup && signoff run
      signoff submit --what "Cache the tool list between turns"
    """
