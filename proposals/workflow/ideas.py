"""Resolution of fingerprints, keys and ids to an idea's current proposal, and of a proposal's dependencies."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from proposals.errors import InputError
from proposals.ledger import Transaction
from proposals.ledger.events import Event
from proposals.masking import sanitize_line
from proposals.model.content import Content, normalise_label
from proposals.model.proposal import (
    FINISHED_STATUSES,
    NEED_SATISFIED_STATUSES,
    RESUBMITTABLE_STATUSES,
    UNFILED_STATUSES,
    Proposal,
    Status,
)


def format_wording_name(fingerprint: str) -> str:
    """Return the name under which a wording's `fingerprint` is bound to an idea."""
    return f"fingerprint:{fingerprint}"


def list_key_names(key: str, namespace: str | None) -> list[str]:
    """Return the names under which `key` may be bound, starting with the one to use for a new binding.

    `namespace` is the source of the submitter's token, if any. Each such source has its own keys.
    """
    prefixes = ["key"] if namespace is None else [f"key of {json.dumps(namespace.casefold())}", "key"]
    # Version 0.1.0 could bind keys that differ only in case to different ideas, which no migration can keep apart.
    return [*(f"{prefix}:{normalise_label(key)}" for prefix in prefixes), f"key:{key}"]


def parse_key_name(name: str) -> tuple[str, str | None] | None:
    """Return the key and the namespace in a name from `list_key_names`, or None for any other name."""
    if name.startswith("key of "):
        namespace, end = json.JSONDecoder().raw_decode(name, len("key of "))
        return name[end + 1 :], namespace
    return (name.removeprefix("key:"), None) if name.startswith("key:") else None


def get_key_namespace(proposal: Proposal) -> str | None:
    """Return the source in whose namespace the proposal's keys are resolved, or None for the shared namespace."""
    return proposal.content.source if proposal.has_scoped_keys else None


class IdeaCache:
    """A unit of work over ideas and their proposals.

    Changes stay in memory until `flush`, so the read-only `check` operation can use the same code.
    """

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.events: list[Event] = []  # events that are not flushed yet
        self.sightings: Counter[str] = Counter()  # unflushed sightings, plus stored ones once loaded
        self._idea_by_name: dict[str, str] = {}
        self._proposal_ids_by_idea: dict[str, list[str]] = {}
        self._proposals: dict[str, Proposal] = {}
        self._new_names: dict[str, str] = {}
        self._is_new_by_id: dict[str, bool] = {}  # one entry for each unflushed proposal

    def load(self, names: Iterable[str] = (), ids: Iterable[str] = ()) -> None:
        """Load every proposal of the ideas that `names` are bound to, or that the proposals in `ids` belong to."""
        idea_by_name = self._tx.proposals.get_idea_ids_by_name(names)
        self._idea_by_name |= idea_by_name
        by_id = self._tx.proposals.get_by_ids(proposal_id for proposal_id in ids if proposal_id not in self._proposals)
        missing_ideas = {
            *idea_by_name.values(),
            *(proposal.idea_id for proposal in by_id.values()),
        } - self._proposal_ids_by_idea.keys()
        for proposal in self._tx.proposals.list_for_ideas(missing_ideas):
            self._proposals[proposal.id] = proposal
            self._proposal_ids_by_idea.setdefault(proposal.idea_id, []).append(proposal.id)

    def list_loaded(self) -> list[Proposal]:
        return list(self._proposals.values())

    def get(self, proposal_id: str) -> Proposal | None:
        if proposal_id not in self._proposals:
            self.load(ids=[proposal_id])
        return self._proposals.get(proposal_id)

    def is_loaded(self, proposal_id: str) -> bool:
        """Return whether the proposal is in memory, without querying the ledger."""
        return proposal_id in self._proposals

    def find_by_name(self, name: str) -> Proposal | None:
        """Return the current proposal of the idea that `name` is bound to, or None. `name` must be loaded."""
        return self.get_current_proposal(self._idea_by_name[name]) if name in self._idea_by_name else None

    def get_bound_idea(self, name: str) -> str | None:
        """Return the id of the idea that the loaded `name` is bound to, without following duplicates."""
        return self._idea_by_name.get(name)

    def find_by_key(self, key: str, namespace: str | None) -> Proposal | None:
        """Return the current proposal of the idea that `key` is bound to, or None. The key's names must be loaded.

        With a `namespace`, a shared key matches only a proposal from that source.
        """
        *namespaced, folded, exact = map(self.find_by_name, list_key_names(key, namespace))
        shared = exact or folded
        if shared and namespace is not None and shared.content.source.casefold() != namespace.casefold():
            shared = None
        return next(filter(None, namespaced), shared)

    def get_current_proposal(self, proposal_id: str) -> Proposal:
        """Return the proposal that represents the idea of `proposal_id`, following duplicates to their original."""
        return self.get_duplicate_chain(proposal_id)[-1]

    def get_duplicate_chain(self, proposal_id: str) -> list[Proposal]:
        """Return the representative proposal of each idea from that of `proposal_id` to its final original.

        The chain follows `duplicate` verdicts, and ends before it would repeat an idea.
        """
        chain: list[Proposal] = []
        next_id: str | None = proposal_id
        while next_id and (proposal := self.get(next_id)):
            if any(visited.idea_id == proposal.idea_id for visited in chain):
                break
            members = [self._proposals[member] for member in self._proposal_ids_by_idea[proposal.idea_id]]
            # A rejection takes precedence over every other proposal of the idea.
            representative = max(
                reversed(members),
                key=lambda member: (
                    member.suppresses_resubmission,
                    member.status not in RESUBMITTABLE_STATUSES,
                    bool(member.filed_at),
                ),
            )
            chain.append(representative)
            next_id = representative.original_id if representative.status is Status.DUPLICATE else None
        return chain

    def is_new(self, proposal_id: str) -> bool:
        return self._is_new_by_id.get(proposal_id, False)

    def put(self, proposal: Proposal) -> None:
        """Add or replace `proposal` in memory, to be stored by `flush`."""
        is_new = proposal.id not in self._proposals
        if is_new:
            self._proposal_ids_by_idea.setdefault(proposal.idea_id, []).append(proposal.id)
        self._is_new_by_id.setdefault(proposal.id, is_new)
        self._proposals[proposal.id] = proposal

    def bind_names(self, names: Iterable[str], idea: str) -> None:
        """Bind each of `names` that is still unbound to `idea`. An existing binding never changes."""
        for name in names:
            if name not in self._idea_by_name:
                self._idea_by_name[name] = self._new_names[name] = idea

    def flush(self) -> None:
        records = self._tx.proposals
        records.add([self._proposals[proposal_id] for proposal_id, is_new in self._is_new_by_id.items() if is_new])
        records.save([self._proposals[proposal_id] for proposal_id, is_new in self._is_new_by_id.items() if not is_new])
        records.bind_names(self._new_names)
        self._tx.events.add(self.events)
        self._is_new_by_id, self._new_names, self.events = {}, {}, []


class DependencyResolver:
    """Resolves the `needs` field: the ids or keys of the proposals that must be applied first."""

    def __init__(self, ideas: IdeaCache) -> None:
        self._ideas = ideas
        self._loaded_needs: set[tuple[str, str | None]] = set()
        self._names_that_are_ids: set[str] = set()

    def load(self, proposals: Iterable[Proposal]) -> None:
        if (
            missing_needs := {
                (name, get_key_namespace(proposal)) for proposal in proposals for name in proposal.content.needs
            }
            - self._loaded_needs
        ):
            names = {name for name, _ in missing_needs}
            self._ideas.load(names=(name for key in missing_needs for name in list_key_names(*key)), ids=names)
            self._names_that_are_ids |= {name for name in names if self._ideas.is_loaded(name)}
            self._loaded_needs |= missing_needs

    def resolve_needs(self, proposal: Proposal) -> dict[str, Proposal | None]:
        """Return the current proposal for each name in `needs`, or None if unknown. A duplicate gives its original."""
        if not proposal.content.needs:
            return {}
        self.load([proposal])
        return {name: self._resolve_need(name, get_key_namespace(proposal)) for name in proposal.content.needs}

    def pin_needs_to_ids(self, proposal: Proposal) -> Content | None:
        """Return the proposal's content with `needs` resolved to ids, or None if a dependency is unknown.

        This makes the issue and the claimed job refer to the same proposals.
        """
        dependencies = list(self.resolve_needs(proposal).values())
        ids = tuple(dict.fromkeys(need.id for need in dependencies if need))
        return replace(proposal.content, needs=ids) if all(dependencies) else None

    def list_filing_blockers(self, proposal: Proposal) -> list[str]:
        """Return the reasons why `proposal` cannot be filed, even together with its dependencies."""
        reasons = []
        for name, need in self.resolve_needs(proposal).items():
            if need is None:
                reasons.append(f"needs: no proposal has the id or key '{sanitize_line(name, 60)}'")
            elif need.status in FINISHED_STATUSES - NEED_SATISFIED_STATUSES or need.status is Status.HELD:
                reasons.append(f"needs: {need.id} is {need.status}")
        return reasons

    def iter_topologically(
        self, proposal: Proposal, should_include: Callable[[Proposal], bool], visited_ids: set[str]
    ) -> Iterator[Proposal]:
        """Yield `proposal` and its transitive dependencies that satisfy `should_include`, dependencies first.

        Skip the ids in `visited_ids`, and add each yielded id to it. Raise `InputError` on a cycle. The traversal is
        iterative because dependency chains can exceed the recursion limit.
        """
        path, stack = {proposal.id: None}, [(proposal, iter(self.resolve_needs(proposal).values()))]
        while stack and proposal.id not in visited_ids:
            current, remaining_needs = stack[-1]
            need = next(
                (
                    candidate
                    for candidate in remaining_needs
                    if candidate and candidate.id not in visited_ids and should_include(candidate)
                ),
                None,
            )
            if need is None:
                stack.pop()
                del path[current.id]
                visited_ids.add(current.id)
                yield current
            elif need.id in path:
                ids = list(path)
                cycle = [*ids[ids.index(need.id) :], need.id]
                titles = sanitize_line(" needs ".join(self._format_titles(cycle)), 300)
                raise InputError(f"field 'needs' forms a cycle: {titles}")
            else:
                path[need.id] = None
                stack.append((need, iter(self.resolve_needs(replace(need, content=need.latest_content)).values())))

    def check_cycles(self, located_proposals: Iterable[tuple[str, Proposal]]) -> None:
        """Raise `InputError` if the unfinished dependencies of any (location, proposal) pair contain a cycle."""
        visited_ids: set[str] = set()
        for location, proposal in located_proposals:
            try:
                list(self.iter_topologically(proposal, lambda need: need.status not in FINISHED_STATUSES, visited_ids))
            except InputError as error:
                raise InputError(f"{location}: {error}") from None

    def list_unfiled_needs(self, proposal: Proposal) -> list[Proposal]:
        """Return the direct dependencies of `proposal` that are not filed yet."""
        return [need for need in self.resolve_needs(proposal).values() if need and need.status in UNFILED_STATUSES]

    def _resolve_need(self, name: str, namespace: str | None) -> Proposal | None:
        """Return the proposal that the dependency `name`, an id or a key, refers to now, or None."""
        if name not in self._names_that_are_ids:
            return self._ideas.find_by_key(name, namespace)
        referenced = self._ideas.get(name)
        assert referenced is not None
        current = referenced if referenced.status in NEED_SATISFIED_STATUSES else self._ideas.get_current_proposal(name)
        # A later proposal of the same idea, submitted with another token, does not satisfy the dependency.
        has_other_namespace = (
            current.idea_id == referenced.idea_id
            and get_key_namespace(current) != get_key_namespace(referenced)
            and not current.suppresses_resubmission
        )
        return referenced if has_other_namespace else current

    def _format_titles(self, ids: Iterable[str]) -> Iterator[str]:
        """Yield each proposal's quoted `what`. Ids would be useless, since a refused submission is not stored."""
        return (
            f"'{sanitize_line(proposal.content.what, 40)}'"
            for proposal_id in ids
            if (proposal := self._ideas.get(proposal_id))
        )
