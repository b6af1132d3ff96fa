"""A framework's tool call, which is the same request each time that its run is resumed or replayed."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from proposals.adapters.callee_bindings import bind_callee
from proposals.adapters.payloads import SECRET_PLACEHOLDER
from proposals.client.callees import format_source_files, get_qualified_name
from proposals.client.calls import AnyAgent, Call
from proposals.client.claims import is_decided
from proposals.client.results import CallAborted, Job, NotRun, Reply, get_reference
from proposals.model.content import Content, to_canonical_json
from proposals.model.replies import ProposalDetails, ProposalSummary

When = Callable[[str, dict[str, Any]], bool]
"""Takes a tool's name and its validated arguments as JSON, and returns whether to ask the owner."""

_OTHER_CALLEE_NOTE = "The run was resumed with a different instance or closure, so this call needs its own approval."


@dataclass(frozen=True)
class ValidatedArguments[Value]:
    raw: dict[str, Any]  # the input of the validation
    value: Value  # its output, in the form in which the framework passes it to the tool
    serialized: dict[str, Any]  # `value` as JSON
    signature_defaults: dict[str, Any] = field(default_factory=dict)  # JSON; the callee applies these itself

    @property
    def payload(self) -> dict[str, Any]:
        """Every argument that the callee receives, as JSON."""
        return self.serialized | self.signature_defaults

    def is_selected_by(self, when: When | None, tool: str) -> bool:
        # Raw keys are kept, so that a predicate can also read a parameter by its alias.
        return when is None or bool(when(tool, self.raw | self.payload))

    def select_approved(self, job: Job, validate: Callable[[Any], Self]) -> Self:
        """Return arguments that equal the job's payload, which differs after a revision or with a generated default."""
        approved = to_canonical_json(job.payload)
        if to_canonical_json(self.payload) == approved:
            return self
        with suppress(Exception):  # a validator is user code, and can raise anything
            # The schema may forbid a parameter that only the signature has.
            defaults = self.signature_defaults.items()
            revalidated = validate(dict(item for item in job.payload.items() if item not in defaults))
            if to_canonical_json(revalidated.payload) == approved and SECRET_PLACEHOLDER not in approved:
                return revalidated
        reason = "Nothing ran: the tool would not receive exactly the approved arguments."
        raise CallAborted(NotRun(reason), reason)


class VerdictPending(Exception):
    """The request lost its verdict just before the claim, so the run must pause again."""


class FrameworkCall(Call):
    """A call that is identified by `call_id`, the tool, its callee and the model's arguments.

    `call_id` must differ between runs and survive in a run's saved state: it alone distinguishes two instances or
    closures in different processes.
    """

    withdraw_on_cancel = False  # the saved run can be resumed, and is then this request's caller

    def __init__(
        self,
        agent: AnyAgent,
        tool: str,
        callee: object,
        arguments: ValidatedArguments[Any],
        fields: Mapping[str, Any],
        call_id: str,
        *,
        can_pause: bool = True,
    ) -> None:
        callee_name = get_qualified_name(callee) + format_source_files(callee)
        identity = json.dumps([call_id, tool, callee_name, arguments.raw, fields], sort_keys=True, default=repr)
        call_key = hashlib.sha256(identity.encode()).hexdigest()
        callee_index = bind_callee(call_key, callee)
        request_id = hashlib.sha256(f"{call_key} {callee_index}".encode()).hexdigest()
        self._evidence = f"Tool call {request_id[:16]} runs {callee_name}"
        evidence = [self._evidence, _OTHER_CALLEE_NOTE] if callee_index else [self._evidence]
        super().__init__(agent, tool, arguments.payload, {**fields, "request_id": request_id, "evidence": evidence})
        self._can_pause = can_pause

    def submit(self, caller_id: str | None) -> Reply | str:
        try:
            return super().submit(caller_id)
        except CallAborted:
            # A default such as a UUID or today's date changes between validations, and intake refuses a known
            # `request_id` with another payload. The stored payload stands.
            if request_id := self.find_request(self.agent.client.list_proposals()):
                return request_id
            raise

    def find_request(self, summaries: Iterable[ProposalSummary]) -> str | None:
        """Return the id of this call's request if it is among `summaries`."""
        for summary in summaries:
            content = Content.extract_from(summary)
            if content.tool == self.submission["tool"] and self._evidence in content.evidence:
                return summary["id"]
        return None

    def find_undecided_request(self) -> ProposalDetails | None:
        """File the request if it is new, and return it if `run` would have to wait."""
        try:
            request = self.submit(None)
        except CallAborted:  # `run` returns the cause
            return None
        if isinstance(request, Reply) and request.suppressed:
            return None
        details = self.agent.client.show(get_reference(request))
        return None if is_decided(details) else details

    def check_request(self, details: ProposalDetails) -> None:
        if self._can_pause and not is_decided(details):
            raise VerdictPending(details["id"])
