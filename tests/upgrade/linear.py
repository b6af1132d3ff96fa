"""A released ledger with its stored workspace on the sandbox."""

from contextlib import closing, contextmanager
from datetime import datetime

from feedback.sandbox import Person, Sandbox
from feedback.sandbox.linear import model
from tests.upgrade.harness import UpgradeHarness


class LinearHarness(UpgradeHarness):
    def __init__(self, linear, snapshot, directory, database):
        super().__init__(linear, directory, f"sqlite:///{directory}/unused.db")
        self.resume(snapshot, database)  # first: the sandbox's clock cannot be set back once it has issues
        _load_workspace(linear, snapshot.read_json("workspace.json"))

    def get_issue(self, name):
        return self.linear.issue(self.show(name)["issue"]["id"])

    def is_closed(self, name):
        return self.get_issue(name).state.type in ("completed", "canceled")

    def read_tracker(self):
        """Return what the owners see: every issue by identifier, and their mention counts."""
        issues = {
            issue.identifier: {
                "title": issue.title,
                "body": issue.description,
                "state": issue.state.name,
                "labels": issue.label_names,
                "archived": issue.archived,
                "assignee": issue.assignee and issue.assignee.name,
                "comments": [(comment.body, len(comment.reactions)) for comment in issue.comments],
            }
            for issue in self.linear.issues()
        }
        owners = (self.owner, self.linear.second_owner)
        return issues | {"mention_counts": [len(self.linear.mentions(owner)) for owner in owners]}


@contextmanager
def open_linear_harness(snapshot, directory, database):
    with Sandbox() as linear, closing(LinearHarness(linear, snapshot, directory, database)) as harness:
        yield harness


def _load_workspace(sandbox, stored):
    """Load the `stored` workspace into `sandbox`. Fields that were added to the model since keep their defaults."""
    store, nodes = sandbox._store, {}

    def get_fields(row):
        return {name: value for name, value in row.items() if name != "$type"}

    def decode_value(value):
        match value:
            case {"$ref": id_}:
                return nodes[id_]
            case {"$time": time}:
                return datetime.fromisoformat(time)
            case {"$type": kind}:
                return getattr(model, kind)(**{name: decode_value(item) for name, item in get_fields(value).items()})
            case list():
                return [decode_value(item) for item in value]
        return value

    # Rows have circular references, so all are created before any is filled. Users keep their current credentials.
    users = {user.email: user for user in store.users.values()}
    rows = [row for table in stored["tables"].values() for row in table]
    for row in rows:
        nodes[row["id"]] = users.get(row.get("email")) or getattr(model, row["$type"])(**get_fields(row))
    for row in rows:
        vars(nodes[row["id"]]).update({name: decode_value(value) for name, value in get_fields(row).items()})
    for name, table in stored["tables"].items():
        setattr(store, name, {row["id"]: nodes[row["id"]] for row in table})
    store.id, store.issue_ids, store.mentions = stored["id"], stored["issue_ids"], decode_value(stored["mentions"])
    for person in vars(sandbox).values():
        if isinstance(person, Person):
            person.id = person.actor.id
