import json

import pytest
from hypothesis import given, seed, strategies as st

from proposals.errors import InputError
from proposals.model.parsing import MAX_BYTES, MAX_DEPTH, MAX_SUBMISSIONS, parse_json, read_submissions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\n{\n "a": 1.50\n}\n', {2: {"a": 1.5}}),
        ('[\n{"a": 1},\n\n{"a":\n2}]', {2: {"a": 1}, 4: {"a": 2}}),
        ('\ufeff{"a": "x\u2028y"}\r\n\r\n{}\r\n', {1: {"a": "x\u2028y"}, 3: {}}),
    ],
)
def test_each_submission_has_its_line_number(text, expected):
    assert read_submissions(text.encode(), "f") == [(f"f, line {n}", value) for n, value in expected.items()]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": }', "not valid JSON"),
        (b'{"a": 1\n', "not valid JSON"),
        (b"\xff", "UTF-8"),
        (b'{"a": 1, "a": 2}', 'duplicate key "a"'),
        (b'{"\\ud800": 1}', "surrogate"),
        *[(n, "exactly") for n in (b"NaN", b"-Infinity", b"1e999", b"1e-999", b"0.12345678901234567890")],
        pytest.param(b"9" * 5000, "exactly", id="huge"),
        pytest.param(b"1e" + b"9" * 50, "exactly", id="exponent"),
        pytest.param(b"[" * 100_000, "nesting depth exceeds the limit", id="very deep"),
        pytest.param(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "nesting depth exceeds the limit", id="deep"),
    ],
)
def test_invalid_input_error_has_the_line_number(line, cause):
    with pytest.raises(InputError, match=f"^f, line 2: .*{cause}"):
        read_submissions(b"\xef\xbb\xbf{}\n" + line, "f")


@pytest.mark.parametrize("data", [b"", b" \n", b"[]", b"[{},]", b"[{}", b"[{}] {}"])
def test_empty_or_malformed_file_is_refused(data):
    with pytest.raises(InputError, match=r"no proposals|not valid JSON"):
        read_submissions(data, "f")


def test_size_count_and_depth_limits():
    with pytest.raises(InputError, match="8 MiB"):
        read_submissions(bytes(MAX_BYTES + 1), "f")
    with pytest.raises(InputError, match="line 10001: more than"):
        read_submissions(b"{}\n" * (MAX_SUBMISSIONS + 1), "f")
    assert parse_json("[" * MAX_DEPTH + "]" * MAX_DEPTH, "--payload")


@pytest.mark.parametrize("text", ["", "1 2", "NaN"])
def test_parse_json_refuses_anything_but_one_valid_value(text):
    with pytest.raises(InputError, match=r"^--payload: "):
        parse_json(text, "--payload")


SCALARS = st.text() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)


@seed(1)
@given(st.lists(st.dictionaries(st.text(), SCALARS, max_size=3), min_size=1, max_size=4))
def test_values_round_trip_as_json_and_json_lines(values):
    for text in (json.dumps(values, indent=1), "\n".join(json.dumps(v, ensure_ascii=False) for v in values)):
        assert [value for _, value in read_submissions(text.encode(), "f")] == values
