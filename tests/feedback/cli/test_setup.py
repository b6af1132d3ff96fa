"""`signoff setup` on a terminal asks again after a typo, and saves only accepted answers."""

import os
import socket

import pytest

from tests.feedback.cli.test_commands import read_until, run_in_terminal


def run_dialogue(harness, dialogue, **env):
    """Answer each (prompt, answer) of `dialogue` in order, and return the text of the saved settings."""
    config = harness.directory / "new" / "config.toml"
    env |= {"SIGNOFF_CONFIG": str(config), "SIGNOFF_MATCHING__EMBEDDINGS": "false"}
    with run_in_terminal(harness, "setup", **env) as terminal:
        for prompt, answer in dialogue:
            read_until(terminal, prompt)
            assert config.read_text() == ""
            os.write(terminal, f"{answer}\n".encode())
        read_until(terminal, "Ready.")
    return config.read_text()


def test_each_refused_linear_answer_is_asked_again(harness):
    linear = harness.linear
    dialogue = [
        ("several): ", "typo@example.com"),
        ("ENG: ", "TYPO"),
        ("Client id: ", linear.client_id),
        ("Client secret: ", "typo-in-the-secret"),
        ("Client id: ", linear.client_id),
        ("Client secret: ", linear.client_secret),
        ("ENG: ", "ENG"),
        ("several): ", harness.owner.email),
        ("[y/N]: ", "y"),
        ("Apprise address: ", "typo"),
        ("Apprise address: ", "json://127.0.0.1:9/never-called"),
    ]
    assert "typo" not in run_dialogue(harness, dialogue, SIGNOFF_LINEAR__URL=linear.url).lower()


@pytest.mark.slow
def test_each_refused_gitea_answer_is_asked_again(harness, gitea):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        dialogue = [
            ("[linear]: ", "gitea"),
            ("several): ", "typo"),
            (".com: ", "typo"),
            ("Repository: ", "typo"),
            ("Token: ", "typo-in-the-token"),
            (".com: ", f"http://127.0.0.1:{closed_port.getsockname()[1]}"),
            ("Repository: ", "owner/typo"),
            (".com: ", f"{gitea.url}/typo"),
            (".com: ", gitea.url),
            ("Token: ", gitea.tokens["signoff"]),
            ("Repository: ", gitea.new_repository()),
            ("several): ", "owner"),
            ("[y/N]: ", "n"),
        ]
        assert "typo" not in run_dialogue(harness, dialogue)
