"""The web UI of `signoff sandbox`, in which the user acts as the owner or as a non-owner.

It accepts only same-origin requests, and each action requires the page's CSRF token.
"""

import asyncio
import re
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from feedback.sandbox import SandboxError
from feedback.sandbox.demo import build_handler_command
from feedback.sandbox.harness import LiveHarness, open_live_harness
from feedback.sandbox.linear.model import WORKSPACE_URL
from feedback.sandbox.linear.mutations import EMOJI_NAMES
from proposals.errors import InputError, SignoffError

_PROFILE_URL = re.compile(rf"{re.escape(WORKSPACE_URL)}/profiles/([\w-]+)")
_DIFF_CSS_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}

_SETTINGS = {"linear": {"interval_seconds": 2}, "matching": {"lookalikes": True, "embeddings": False}}
_MARGIN_SECONDS = 20

_CLOSED_STATE_TYPES = ("completed", "canceled", "duplicate")

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def render_markdown(text: str) -> Markup:
    """Render the Markdown `text` as HTML. Raw HTML is escaped, and no images or hyperlinks are emitted."""
    return Markup(_PARSER.render(text))


def _render_text(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """Render a text token, showing each profile URL as a mention, as Linear does."""
    return _PROFILE_URL.sub(r'<span class="mention">@\1</span>', str(escape(tokens[index].content)))


def _render_fence(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """Render a fenced code block. Each line of a diff gets its own element, so that CSS can colour it."""
    fence = tokens[index]
    if fence.info.strip() != "diff":
        return f"<pre><code>{escape(fence.content)}</code></pre>"
    lines = (
        f'<span class="{_DIFF_CSS_CLASSES.get(line[:1], "kept")}">{escape(line)}\n</span>'
        for line in fence.content.removesuffix("\n").split("\n")
    )
    return f'<pre class="diff" tabindex="0"><code>{"".join(lines)}</code></pre>'


def _render_paragraph_tag(renderer: Any, tokens: Sequence[Token], index: int, *arguments: Any) -> str:
    """Render a paragraph's tag. Linear's paragraphs `+++ Summary` and `+++` open and close a collapsed section."""
    is_opening = tokens[index].nesting == 1
    inline = tokens[index + 1 if is_opening else index - 1]
    if tokens[index].level or not inline.content.startswith("+++"):
        return str(renderer.renderToken(tokens, index, *arguments))
    if inline.content == "+++":
        inline.children = []
        return "</details>" if is_opening else ""
    inline.children = [Token("text", "", 0, content=inline.content[3:].strip())]
    return "<details><summary>" if is_opening else "</summary>"


_PARSER = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["strikethrough", "table"]).disable("image")
_PARSER.add_render_rule("text", _render_text)
_PARSER.add_render_rule("paragraph_open", _render_paragraph_tag)
_PARSER.add_render_rule("paragraph_close", _render_paragraph_tag)
_PARSER.add_render_rule("fence", _render_fence)
_PARSER.add_render_rule("link_open", lambda *_: '<span class="link">')
_PARSER.add_render_rule("link_close", lambda *_: "</span>")


class SandboxController:
    """The operations that the web UI performs on a running sandbox."""

    def __init__(self, live: LiveHarness) -> None:
        self.url, self.cycle_lock, self.linear = live.url, live.cycle_lock, live.harness.linear
        self.config_path = live.harness.directory / "agent.toml"
        self._live = live
        self._people_by_role = {"owner": self.linear.owner, "stranger": self.linear.non_owner}

    def perform_action(self, role: str, reference: str, action: str, value: str, comment: str = "") -> None:
        """Perform a UI action as `role` ("owner" or "stranger") on the issue `reference`, then run a daemon cycle.

        A non-blank `comment` is posted first. The `action` "label" toggles the label `value`, "move" sets the workflow
        state `value`, and "comment" posts `value` if `comment` is empty.
        """
        if role not in self._people_by_role:
            raise InputError("Act as the owner or as the stranger.")
        if action not in ("label", "move", "comment"):
            raise InputError("The action must be label, move or comment.")
        if action == "comment" and not (comment := comment or value).strip():
            raise InputError("Write a comment first.")
        person = self._people_by_role[role]
        with self.cycle_lock:
            issue = self.linear.issue(reference)
            self._skip_history_window()
            if comment.strip():
                person.comment(issue, comment.replace("\r\n", "\n"))
            match action:
                case "label" if value in issue.label_names:
                    person.unlabel(issue, value)
                case "label":
                    person.label(issue, value)
                case "move":
                    person.move(issue, value)
        self._live.poll()

    def _skip_history_window(self) -> None:
        """Advance the sandbox's clock past the intervals in which Linear omits or merges history entries.

        The ledger's clock is unchanged. Otherwise each UI action would expire leases and call requests.
        """
        quirks = self.linear.quirks
        self.linear.advance(max(quirks.gap_seconds, quirks.merge_seconds) + _MARGIN_SECONDS)


@contextmanager
def open_sandbox_controller(hold_seconds: float = 0) -> Iterator[SandboxController]:
    """Start a sandbox and a daemon, write a settings file for the agent's commands, and yield the controls."""
    with open_live_harness(_SETTINGS | {"verdicts": {"hold_seconds": hold_seconds}}) as live:
        controls = SandboxController(live)
        # Use a separate settings file, so that `signoff work` does not run the user's real handlers on sandbox jobs.
        handlers = dict.fromkeys(
            ("approve", "deepen", "suppress", "answer", "revert"), build_handler_command(live.harness.directory)
        )
        settings = {"database": live.harness.settings.database, "handlers": handlers}  # `audit` and `status` read it
        controls.config_path.write_text(tomlkit.dumps(settings), "utf-8")
        yield controls


def open_page_listener(port: int) -> socket.socket:
    """Return a listening socket on loopback `port`, or raise `InputError` if it cannot be bound."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error.strerror}. Choose another with --port.") from None


def serve_page(controls: SandboxController, listener: socket.socket, stop: threading.Event) -> None:
    """Serve the web UI on `listener` until `stop` is set."""

    async def run_server() -> None:
        app = _WebApplication(controls, listener.getsockname()[1]).app
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            # The timeout wakes this thread, so that it runs the handler of a signal delivered to another thread.
            while not await asyncio.to_thread(stop.wait, 0.5):
                pass
        finally:
            await runner.cleanup()

    asyncio.run(run_server())


class _WebApplication:
    """The aiohttp application, with its routes, templates and origin checks."""

    def __init__(self, controls: SandboxController, port: int) -> None:
        self._controls, self._csrf_token = controls, secrets.token_urlsafe()
        self._templates = Environment(loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined)
        self._templates.filters["markdown"] = render_markdown
        self._templates.globals |= {
            "token": self._csrf_token,
            "emoji": {name: character for character, name in EMOJI_NAMES.items()},
        }
        suffix = "" if port == 80 else f":{port}"
        self._allowed_hosts = (f"127.0.0.1{suffix}", f"localhost{suffix}")
        self.app = web.Application(middlewares=[self._check_origin])
        self.app.on_response_prepare.append(_add_security_headers)
        self.app.router.add_get("/", self._handle_issue_list)
        self.app.router.add_get("/issue/{reference}", self._handle_issue)
        self.app.router.add_post("/issue/{reference}", self._handle_action)
        self.app.router.add_static("/static", Path(__file__).with_name("static"))

    @web.middleware
    async def _check_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Reject a foreign Host or Origin header with 403, and convert a `SignoffError` to a 400 response."""
        # Prevent DNS rebinding: a site whose name resolves to loopback could otherwise read the CSRF token.
        host = request.headers.get("Host")
        if host not in self._allowed_hosts or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text=f"This page answers only at http://{self._allowed_hosts[0]}/.")
        try:
            return await handler(request)
        except SignoffError as error:
            return web.Response(status=400, text=str(error))

    async def _handle_issue_list(self, request: web.Request) -> web.Response:
        return web.Response(text=await asyncio.to_thread(self._render_issue_list), content_type="text/html")

    async def _handle_issue(self, request: web.Request) -> web.Response:
        try:
            page = await asyncio.to_thread(self._render_issue, request.match_info["reference"])
        except SandboxError:
            raise web.HTTPNotFound(text="This sandbox has no such issue.") from None
        return web.Response(text=page, content_type="text/html")

    async def _handle_action(self, request: web.Request) -> web.Response:
        """Verify the form's CSRF token, and perform the action that the form describes."""
        try:
            form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        except ValueError, LookupError:
            raise InputError("The form cannot be read.") from None
        if not secrets.compare_digest(form.get("token", "").encode(errors="replace"), self._csrf_token.encode()):
            raise web.HTTPForbidden(text="This page is not from the sandbox that is running. Reload it.")
        role, action, value, comment = (form.get(name, "") for name in ("who", "action", "value", "comment"))
        await asyncio.to_thread(
            self._controls.perform_action, role, request.match_info["reference"], action, value, comment
        )
        return web.Response(status=204)

    def _render_issue_list(self) -> str:
        """Render the issue list: open issues before closed ones, each group newest first."""
        with self._controls.cycle_lock:
            issues = sorted(
                self._controls.linear.issues(),
                key=lambda issue: (issue.state.type in _CLOSED_STATE_TYPES, -issue.number),
            )
            return self._templates.get_template("issues.html").render(issues=issues)

    def _render_issue(self, reference: str) -> str:
        """Render the issue `reference`, or raise `SandboxError` if it does not exist."""
        linear = self._controls.linear
        with self._controls.cycle_lock:
            issue = linear.issue(reference)
            return self._templates.get_template("issue.html").render(
                issue=issue,
                children=[other for other in linear.issues() if other.parent is issue],
                labels=[label.name for label in linear.labels() if label.parent and not issue.parent],
            )


async def _add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
