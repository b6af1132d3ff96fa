"""The real embedding model: inference, installation and lookup."""

import json
import os
import random
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from feedback.admin.doctor import check_similarity_matching
from feedback.settings import Settings
from proposals.matching.index import SimilarityIndex
from proposals.matching.model_files import (
    REVISION,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    ModelError,
    has_pinned_checksums,
    is_model_installed,
)
from proposals.matching.wording import EmbeddingEncoder, Wording, decode_embeddings
from proposals.settings.matching import get_model_directory, open_matcher

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("embedding_runtime")]


def load_embedder(model_directory):
    from proposals.matching.embedding import Embedder  # imports onnxruntime, which collection must not need

    return Embedder(model_directory)


def run_setup_with_hub(harness, port):
    """Run `setup` against a hub on a loopback port, with an isolated cache and an explicit timeout."""
    return harness.run_cli(
        "setup",
        HF_ENDPOINT=f"http://127.0.0.1:{port}",
        HF_HUB_CACHE=str(harness.directory / "cache"),
        HF_HUB_ETAG_TIMEOUT="10",
        NO_PROXY="127.0.0.1",
    )


def test_rewording_is_more_similar_than_an_unrelated_text(model):
    texts = ["Cache the tool list", "Keep the list of tools in memory", "Send the invoice on Friday"]
    first, reworded, other = load_embedder(model).embed(texts)
    assert first @ reworded > first @ other + 0.3


REJECTED = [
    ("Run missed scheduled jobs at start-up", "A task that was due while the agent was down never ran."),
    ("Cache weather lookups for an hour", "The same city is looked up many times a day."),
    ("Compress old log files every night", "The disk filled up twice this month."),
    ("Show sources under texts answer", "Users ask where a claim came from."),
    ("Send a weekly summary by email", "The owner rarely opens the dashboard."),
    ("Redact phone numbers from transcripts", "Personal data is stored in plain text."),
    ("Translate replies into the user's language", "Spanish questions got English answers."),
    ("Pin the versions of Python packages", "An upgrade broke the PDF reader."),
    ("Ask before deleting a calendar event", "A meeting was removed by mistake."),
    ("Offer a dark theme in the chat window", "The page is too bright at night."),
    ("Track the cost of texts conversation", "Nobody knows where the budget goes."),
    ("Read text from scanned invoices", "Images are skipped today."),
]


@pytest.mark.parametrize("rejected_count", [1, 5, 8, 10, 12])
def test_small_index_matches_a_rewording_but_not_a_new_idea(model, rejected_count):
    new = ("Add a stop button that cancels a running task", "The user had to wait for a task that was going wrong.")
    reworded = ("On boot, catch up on scheduled jobs that were missed", "Tasks due during downtime are skipped.")
    rejected = [REJECTED[0], *random.Random(rejected_count).sample(REJECTED[1:], rejected_count - 1)]
    wordings, ideas = (
        [Wording("", *texts) for texts in (*rejected, new, reworded)],
        list(map(str, range(rejected_count + 2))),
    )
    index = SimilarityIndex()
    index.add(ideas, wordings, decode_embeddings(EmbeddingEncoder(model).encode(wordings)))
    results = index.search([rejected_count, rejected_count + 1], set(ideas[:rejected_count]), earlier_only=True)
    assert [[match.idea for match in matches if match.alike] for matches in results] == [[], ["0"]]


def test_embedding_is_a_unit_vector_independent_of_its_batch(model):
    embedder, texts = load_embedder(model), ["", "缓存工具列表", "\u200b", "long " * 5000, *map(str, range(20))]
    batch_vectors = embedder.embed(texts)
    assert batch_vectors.dtype == np.float32
    assert embedder.embed([]).shape == (0, 384)
    assert np.allclose(np.linalg.norm(batch_vectors, axis=1), 1)
    assert np.array_equal(batch_vectors, [embedder.embed([text])[0] for text in texts])


def test_model_name_depends_on_the_weights_and_corrupt_weights_are_reported(model, tmp_path, harness):
    copy = shutil.copytree(model, tmp_path / "model")
    assert load_embedder(copy).name == load_embedder(model).name
    (copy / "model.onnx").write_bytes((model / WEIGHTS_FILE).read_bytes() + b"\x32\x01x")  # a new doc string
    assert load_embedder(copy).name != load_embedder(model).name
    (copy / "model.onnx").write_text("not a model")
    with pytest.raises(ModelError, match="cannot be loaded"):
        load_embedder(copy)
    harness.configure(matching={"lookalikes": True, "model": str(copy)})
    assert check_similarity_matching(harness.settings).level == "failed"


def test_setup_installs_the_model_and_a_setting_disables_it(harness):
    assert open_matcher(harness.settings) is None
    harness.configure(matching={"lookalikes": True})
    assert open_matcher(harness.settings).model is None
    model_directory = json.loads(harness.run_cli("setup", "--json").stdout)["model"]
    assert str(open_matcher(harness.settings).model) == model_directory
    assert check_similarity_matching(harness.settings).level == "ok"
    harness.configure(matching={"embeddings": False})
    assert open_matcher(harness.settings).model is None


def test_unreachable_hub_causes_warnings_in_setup_and_doctor(harness):
    harness.configure(matching={"lookalikes": True})
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        result = run_setup_with_hub(harness, unlistening_socket.getsockname()[1])
    assert result.returncode == 0
    assert "Warning: Cannot fetch" in result.stderr
    finding = check_similarity_matching(harness.settings)
    assert finding.level == "warning"
    assert "signoff setup" in finding.fix


def test_configured_model_directory_is_relative_to_the_config_and_never_created(harness):
    harness.configure(matching={"lookalikes": True, "model": "mine"})
    assert f"{harness.directory / 'mine'} lacks" in harness.run_cli("setup").stderr
    assert not (harness.directory / "mine").exists()


def test_download_with_a_wrong_checksum_is_refused_and_can_be_retried(model, harness):
    files = {TOKENIZER_FILE: (model / TOKENIZER_FILE).read_bytes(), WEIGHTS_FILE: b"something else"}

    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition(f"/resolve/{REVISION}/")[2]
            self.send_response(200 if name in files else 404)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", f'"{len(name):040}"')
            self.send_header("Content-Length", str(len(body := files.get(name, b""))))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    harness.configure(matching={"lookalikes": True})
    model_directory = get_model_directory(harness.settings)
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        refused = run_setup_with_hub(harness, hub.server_port)
        installed = is_model_installed(model_directory)
        files[WEIGHTS_FILE] = (model / WEIGHTS_FILE).read_bytes()
        run_setup_with_hub(harness, hub.server_port)
        hub.shutdown()
    assert f"not installed: {WEIGHTS_FILE}" in refused.stderr
    assert not installed
    assert has_pinned_checksums(model_directory)


def test_installed_model_with_another_checksum_is_used_with_a_warning(model, harness):
    harness.configure(matching={"lookalikes": True})
    model_directory = shutil.copytree(model, get_model_directory(harness.settings))
    (model_directory / WEIGHTS_FILE).write_bytes((model / WEIGHTS_FILE).read_bytes() + b"\x32\x01x")
    assert json.loads(harness.run_cli("setup", "--json").stdout)["model"] == str(model_directory)
    assert open_matcher(harness.settings).model == model_directory
    assert check_similarity_matching(harness.settings).level == "warning"


@pytest.mark.parametrize("user", ["the service's user", "root"])
@pytest.mark.parametrize("existing_directory", [None, "model"])
def test_commands_and_the_service_use_the_same_model_directory_with_postgresql(
    model, tmp_path, monkeypatch, user, existing_directory
):
    settings, state, config = Settings(database="postgresql:///signoff"), tmp_path / "lib", tmp_path / "config.toml"
    state.mkdir()
    monkeypatch.setattr("proposals.settings.matching.SYSTEM_STATE_DIRECTORY", str(state))
    monkeypatch.setattr("proposals.settings.matching.SYSTEM_CONFIG_PATH", str(config))
    if user == "root":
        config.write_text(f'database = "{settings.database}"')
    elif os.geteuid() == 0:
        os.chown(state, 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0 if user == "root" else state.stat().st_uid)
    if existing_directory:
        shutil.copytree(model, state / existing_directory)
    shell_directory = get_model_directory(settings)
    monkeypatch.setenv("STATE_DIRECTORY", str(state))
    monkeypatch.setenv("HOME", str(state))
    assert shell_directory == state / "model"
    assert get_model_directory(settings) == shell_directory
