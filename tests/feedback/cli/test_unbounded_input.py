"""Every command that reads a file refuses unbounded input, and names the limit."""

import subprocess

import pytest

from tests.harness import SIGNOFF

pytestmark = pytest.mark.slow

MEMORY_LIMIT_KIB = 2 * 2**20  # so that a regression fails the test and does not exhaust the machine's memory


@pytest.mark.parametrize("producer", ["cat /dev/zero", "yes ''"], ids=["zero-bytes", "blank-lines"])
@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("import -", "Expected the output of `signoff export`"),
        ("submit -", "larger than 8 MiB"),
        ("check /dev/stdin", "larger than 8 MiB"),
        ("revise p-1 -", "larger than 8 MiB"),
        ("demo -", "larger than 8 MiB"),
        ("list --config /dev/stdin", "exceeds the limit of 1 MiB"),
    ],
)
def test_unbounded_input_is_refused(tmp_path, monkeypatch, producer, arguments, expected_error):
    monkeypatch.setenv("SIGNOFF_DATABASE", f"sqlite:///{tmp_path}/ledger.db")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # its threads reserve address space
    script = f'ulimit -v {MEMORY_LIMIT_KIB}; {producer} | timeout 60 "$@"'
    command = ["sh", "-c", script, "sh", *SIGNOFF, *arguments.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert expected_error in result.stderr
    assert result.returncode == 2
    assert list(tmp_path.iterdir()) == []
