"""The decision on a coding agent's `PermissionRequest` or `PreToolUse` event."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from proposals.client import file_binding
from proposals.client.calls import AnyAgent, Call
from proposals.client.results import CallAborted, Job, NotRun, Stuck
from proposals.client.titles import truncate_line
from proposals.errors import InputError
from proposals.model.content import to_canonical_json
from proposals.model.replies import ProposalDetails

MAX_EVENT_BYTES = 2**20
_EVENT_NAMES = ("PermissionRequest", "PreToolUse")
_ALLOWED = "Allowed. The coding agent was told to go ahead; the hook cannot see what came of it."
_SHELL_TOOLS = ("Bash", "PowerShell")
_PATH_KEYS = {"Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path", "NotebookEdit": "notebook_path"}
_PATCH_PATH = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.MULTILINE)


def decide_event(agent: AnyAgent, event: Any, wait_seconds: float) -> tuple[bool, str]:
    """Return whether the tool may run, and the reason. Identical calls by one session and subagent share a request."""
    if not isinstance(event, dict) or event.get("hook_event_name", "PreToolUse") not in _EVENT_NAMES:
        raise InputError(f"the input is not a {' or '.join(_EVENT_NAMES)} event")
    if not isinstance(event.get("tool_name"), str) or not isinstance(event.get("tool_input"), dict):
        raise InputError("the event needs a 'tool_name' and a 'tool_input' object")
    call = _HookCall(agent, event)
    result = call.run(call.allow_call, wait_seconds)
    if isinstance(result, NotRun):
        return False, result
    return True, "The owner approved this call."


class _HookCall(Call):
    withdraw_on_loss = True

    def __init__(self, agent: AnyAgent, event: Mapping[str, Any]) -> None:
        tool, tool_input, cwd = event["tool_name"], dict(event["tool_input"]), event.get("cwd")
        self._paths = _find_edited_paths(tool, tool_input, cwd)
        evidence = list(dict.fromkeys(note for path in self._paths for note in _describe_path(tool, path)))
        fields: dict[str, Any] = {"thread": _get_thread(event), "evidence": evidence}
        if self._paths:
            fields["state"] = file_binding.create_state(self._paths)
        if tool in _SHELL_TOOLS:
            # A model varies these advisory fields between retries, so they stay out of the payload.
            fields["why"] = truncate_line(str(tool_input.pop("description", "")), 500)
            if (timeout := tool_input.pop("timeout", None)) is not None:
                evidence.append(
                    truncate_line(f"{timeout} ms.", 150, "A retry may change the command's timeout, which is ")
                )
        if subject := next(filter(None, map(tool_input.get, ("command", *_PATH_KEYS.values(), "url"))), None):
            fields["what"] = truncate_line(str(subject), 150, prefix=f"{tool}: ")
        super().__init__(agent, tool, _create_payload(tool, tool_input, cwd), fields)

    def check_request(self, details: ProposalDetails) -> None:
        if self._is_revised(details.get("payload")):
            advice = f"Run `signoff show {details['id']}`, and make that call."
            raise CallAborted(NotRun(f"Not run: its request was revised. {advice}"))

    def find_stale_reason(self, state: Any) -> str | None:
        if self._paths and not file_binding.matches_state(self._paths, state):
            return "The file has changed since this edit was requested."
        return None

    def allow_call(self, job: Job) -> None:
        if self._is_revised(job.payload):
            raise Stuck("Nothing ran: this was revised, and the hook can allow only the call that the agent makes.")
        job.report(_ALLOWED)

    def _is_revised(self, payload: Any) -> bool:
        return to_canonical_json(payload) != to_canonical_json(self.submission["payload"])


def _get_thread(event: Mapping[str, Any]) -> Any:
    session_id, subagent_id = event.get("session_id"), event.get("agent_id")
    return f"{session_id or ''}/{subagent_id}" if subagent_id else session_id


def _find_edited_paths(tool: str, tool_input: Mapping[str, Any], cwd: str | None) -> list[Path]:
    names = []
    if key := _PATH_KEYS.get(tool):
        if not isinstance(tool_input.get(key), str):
            raise InputError(f"the 'tool_input' of {tool} needs a '{key}' string")
        names = [tool_input[key]]
    elif tool == "apply_patch":
        names = _PATCH_PATH.findall(str(tool_input.get("command")))
    paths = [Path(cwd or ".", Path(name).expanduser()).absolute() for name in names]
    # A coding agent may collapse `..` before it follows symbolic links, which can select another file.
    return list(dict.fromkeys([*paths, *(Path(os.path.normpath(path)) for path in paths)]))


def _describe_path(tool: str, path: Path) -> Iterator[str]:
    """Yield the effects on `path` that the tool's input does not show. None of them depends on its content."""
    if (target := path.resolve()) != Path(os.path.normpath(path)):
        yield f"Through a symbolic link, this edits {target}"
    if tool == "Write":
        yield "This replaces the whole of an existing file." if path.exists() else "This creates a new file."


def _create_payload(tool: str, tool_input: dict[str, Any], cwd: str | None) -> dict[str, Any]:
    """Return the whole input and its working directory, with the two texts of each edit as a diff."""
    if tool_input.keys() & {"cwd", "diff", "input"}:
        return {"input": tool_input, "cwd": cwd}
    if tool == "Edit":
        tool_input = _convert_edit(tool_input)
    elif tool == "MultiEdit":
        tool_input = tool_input | {"edits": [_convert_edit(edit) for edit in tool_input["edits"]]}
    return tool_input | {"cwd": cwd}


def _convert_edit(edit: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(edit)
    if "diff" in fields:
        return {"input": fields}
    old_text, new_text = fields.pop("old_string"), fields.pop("new_string")
    if not (isinstance(old_text, str) and isinstance(new_text, str)):
        raise InputError("an edit needs 'old_string' and 'new_string' as strings")
    return fields | {"diff": _format_diff(old_text, new_text)}


def _format_diff(old_text: str, new_text: str) -> str:
    """Return every line of both texts with its sign. There is no hunk header: positions depend on the file.

    A text that ends in a line break has an empty last line, so the diff determines both texts exactly.
    """
    old_lines, new_lines = (text.split("\n") if text else [] for text in (old_text, new_text))
    lines = []
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        lines += [f"{' ' if tag == 'equal' else '-'}{line}" for line in old_lines[old_start:old_end]]
        lines += [f"+{line}" for line in new_lines[new_start:new_end] if tag != "equal"]
    return "\n".join(lines)
