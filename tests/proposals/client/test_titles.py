"""Titles are submitted unmasked, with each secret either detectable or omitted."""

import pytest

from proposals.client.titles import create_title, truncate_line
from proposals.masking import find_ambiguous_secret, mask_text, mask_value

SECRET = "Tr0ubdor3xq"


@pytest.mark.parametrize(
    "text",
    [
        f"DB_PASSWORD={SECRET} make deploy",
        f"psql postgres://app:{SECRET}@db.test/app",
        f'curl -H "Authorization: Bearer {SECRET}{SECRET}" db.test',
        f"cat <<END\ndb:\n  password: {SECRET}\n  host: db\nEND",
        f'run --password "{SECRET} x" now',
    ],
)
def test_no_width_exposes_part_of_a_secret(text):
    assert SECRET[:3] not in mask_text(text)
    for width in range(1, len(text) + 10):
        line = truncate_line(text, width, prefix="Bash: ")
        assert len(line) <= width
        assert SECRET[:3] not in mask_text(line)
        assert find_ambiguous_secret(line) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", ""), (" make\n\tdeploy ", "make deploy"), ("x" * 30, "x" * 19 + "…"), ("a\0\ud800", "a\ufffd\ufffd")],
)
def test_text_without_secrets_becomes_one_storable_line(text, expected):
    assert truncate_line(text, 20) == expected


@pytest.mark.parametrize(
    "payload",
    [
        {"password": SECRET},
        {"argv": ["--password", SECRET]},
        {"command": f'PASSWORD="{SECRET}" make'},
        {"text": f"a\npassword: {SECRET}"},
        {"header": ["Authorization", f"Bearer {SECRET}"]},
    ],
)
def test_default_title_exposes_no_secret_that_the_payload_masks(payload):
    assert (SECRET in mask_text(create_title("run", payload))) <= (SECRET in str(mask_value(payload)))
