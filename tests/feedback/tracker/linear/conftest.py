import pytest

from feedback.sandbox import Sandbox
from feedback.settings import LinearSettings
from feedback.tracker.linear.adapter import LinearTracker


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def linear(sandbox):
    settings = LinearSettings(url=sandbox.url, client_id=sandbox.client_id, client_secret=sandbox.client_secret)
    with LinearTracker(settings, sleep=lambda seconds: None) as linear:
        yield linear
