"""The sandbox's queries: pagination, filters and complexity limits."""

import pytest

ISSUES_QUERY = """query($filter: IssueFilter, $first: Int, $after: String) {
  issues(filter: $filter, first: $first, after: $after) { nodes { title } pageInfo { hasNextPage endCursor } }
}"""
COMMENTS_QUERY = "query($filter: CommentFilter) { comments(filter: $filter) { nodes { body } } }"


def join_titles(page):
    return "".join(node["title"] for node in page["issues"]["nodes"])


def test_pages_are_ordered_newest_first(linear, api):
    for title in "abc":
        linear.owner.create_issue(title)
    first = api.get_data(ISSUES_QUERY, first=2)
    second = api.get_data(ISSUES_QUERY, first=2, after=first["issues"]["pageInfo"]["endCursor"])
    assert join_titles(first) == "cb"
    assert join_titles(second) == "a"
    assert [page["issues"]["pageInfo"]["hasNextPage"] for page in (first, second)] == [True, False]


@pytest.mark.parametrize("arguments", [{"first": 0}, {"first": 251}, {"after": "nonsense"}])
def test_bad_paging_is_refused(api, arguments):
    assert api.get_error(ISSUES_QUERY, **arguments)["extensions"]["code"] == "INVALID_INPUT"


@pytest.mark.parametrize(
    ("issue_filter", "expected"),
    [
        ({"title": {"eq": "A"}}, ""),
        ({"title": {"eqIgnoreCase": "A"}}, "a"),
        ({"title": {"nin": ["a"], "neq": "b"}}, "c"),
        ({"or": [{"number": {"lt": 2}}, {"number": {"gte": 3}}]}, "ca"),
        ({"and": [{"number": {"gt": 1}}, {"number": {"lte": 2}}]}, "b"),
        ({"assignee": {"null": True}}, "ba"),
        ({"assignee": {"email": {"in": ["owner@example.com"]}}}, "c"),
        ({"updatedAt": {"gt": "2027-01-15T08:00:30Z"}}, "c"),
        ({"labels": {"some": {"name": {"eq": "Approved"}}}}, "c"),
    ],
)
def test_issue_filter_selects_the_matching_issues(linear, api, labels, issue_filter, expected):
    for user, title in [(linear.owner, "a"), (linear.member, "b"), (linear.non_owner, "c")]:
        user.create_issue(title)
    linear.advance(60)
    linear.owner.assign("ENG-3", linear.owner)
    linear.owner.label("ENG-3", "Approved")
    assert join_titles(api.get_data(ISSUES_QUERY, filter=issue_filter)) == expected


def test_the_issue_filter_misses_inline_comments(linear, api, issue):
    linear.owner.comment(issue, "plain")
    linear.owner.comment(issue, "inline", inline=True)
    own_issue_filter = {"issue": {"creator": {"id": {"in": [linear.member.id]}}}}
    assert api.get_data(COMMENTS_QUERY, filter=own_issue_filter)["comments"]["nodes"] == [{"body": "plain"}]
    issue_data = api.get_data('{ issue(id: "ENG-1") { comments { nodes { body } } } }')["issue"]
    assert issue_data["comments"]["nodes"] == [{"body": "inline"}, {"body": "plain"}]


def test_moved_and_trashed_issue_is_unlisted_but_readable_until_purged(linear, api, issue):
    query = f'{{ viewer {{ id }} issue(id: "{issue.id}") {{ identifier trashed }} }}'
    linear.owner.move_to_team(issue, "OPS")
    linear.owner.trash(issue)
    assert join_titles(api.get_data(ISSUES_QUERY)) == ""
    assert api.get_data(query)["issue"] == {"identifier": "OPS-1", "trashed": True}
    linear.purge(issue)
    body = api.post(query).json()
    assert body["data"] is None
    assert body["errors"][0]["message"] == "Entity not found: Issue"


def test_complexity_is_capped_by_the_formula(linear, api):
    query = "query($n: Int = 250) { issues(first: $n) { nodes { id comments { nodes { id } } } } }"
    response = api.post(query)
    assert response.status_code == 400
    assert response.json()["errors"][0]["message"] == "Query too complex"
    assert api.post(query, n=100).status_code == 200
    assert [request.complexity for request in linear.requests] == [14_025, 5_610]
