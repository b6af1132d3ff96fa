import httpx
import pytest

from feedback.sandbox import Sandbox


class GraphqlClient:
    """A minimal GraphQL client, so that these tests do not depend on the adapter."""

    def __init__(self, http):
        self.http = http

    def post(self, query, **variables):
        return self.http.post("/graphql", json={"query": query, "variables": variables})

    def get_data(self, query, **variables):
        body = self.post(query, **variables).json()
        assert "errors" not in body
        return body["data"]

    def get_error(self, query, **variables):
        return self.post(query, **variables).json()["errors"][0]

    def run_mutation(self, mutation, entity_id=None, **input_fields):
        """Run `mutation`, and return its first error message, or None on success."""
        declaration = f"$input: {mutation[0].upper()}{mutation[1:]}Input!"
        target = f'id: "{entity_id}", ' if mutation == "issueUpdate" else ""
        if entity_id and not target:
            input_fields["id"] = entity_id
        query = f"mutation Write({declaration}) {{ {mutation}({target}input: $input) {{ success }} }}"
        errors = self.post(query, input=input_fields).json().get("errors")
        return errors and errors[0]["message"]


@pytest.fixture
def linear():
    with Sandbox(clock=lambda: 1_800_000_000) as sandbox:
        yield sandbox


@pytest.fixture
def api(linear):
    headers = {"Authorization": linear.api_key}
    with httpx.Client(base_url=linear.url, headers=headers, trust_env=False) as http:
        yield GraphqlClient(http)


@pytest.fixture
def labels(linear):
    return {name: linear.owner.create_label(name, group="Verdict") for name in ("Approved", "Rejected")}


@pytest.fixture
def issue(linear):
    """An issue older than the three minutes in which Linear records no history."""
    issue = linear.member.create_issue("Cache the index")
    linear.advance(181)
    return issue
