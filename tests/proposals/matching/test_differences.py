import pytest

from proposals.matching.differences import ParsedChange, describe_conflict


def describe_text_conflict(first, second):
    return describe_conflict(ParsedChange.parse(first), ParsedChange.parse(second))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Raise the upload timeout", "Lower the upload timeout", "opposite direction"),
        ("Add a spinner to the export page", "Remove the spinner from the export page", "opposite direction"),
        ("Use tabs instead of spaces", "Use spaces rather than tabs", "swapped"),
        ("Move the queue from Redis to Kafka", "Move the queue from Kafka to Redis", "swapped"),
        ("Replace polling with webhooks", "Replace webhooks with polling", "swapped"),
        ("Compress old logs", "Don\u2019t compress old logs", "negates"),
        ("Compress old logs", "Stop compressing old logs", "negates"),
        ("古いログを毎晩圧縮する", "古いログを毎晩圧縮しない", "negates"),
        ("Сжимать старые журналы", "Не сжимать старые журналы", "negates"),
        ("Improve step 12", "Improve step 13", "another target"),
        ("Move step 1 behind step 2", "Move step 2 behind step 1", "another target"),
        ("Cache tool alpha", "Cache tool beta", "another target"),
        ("Cache tool a", "Cache tool b", "another target"),
        ("Put a timeout on fetch_page calls", "Give list_files calls a timeout", "another target"),
    ],
)
def test_conflict_is_described_in_both_directions(first, second, expected):
    assert expected in describe_text_conflict(first, second)
    assert expected in describe_text_conflict(second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Lower the upload timeout", "Reduce the upload timeout"),
        ("Compress the old logs", "Compress all old logs"),
        ("Stop compressing old logs", "Do not compress old logs"),
        ("Retry uploads three times", "Retry uploads 3 times"),
        ("Replace polling with webhooks", "Use webhooks instead of polling"),
        ("Compress old logs", "Compress old logs so that the disk does not fill"),
        ("", "?"),
        (
            "Make issue_refund safe to repeat: store a request fingerprint, compare incoming payouts, log audit_event"
            " and return the earlier confirmation",
            "Store a request fingerprint in refund_keys so that issue_refund is safe to repeat after a worker restarts"
            " or the queue delivers a message twice",
        ),
    ],
)
def test_rewordings_have_no_conflict(first, second):
    assert describe_text_conflict(first, second) == ""
    assert describe_text_conflict(second, first) == ""
