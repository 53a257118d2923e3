import pytest


@pytest.fixture
def prompt_background(monkeypatch, short_waits):
    """An ended thread is learnt from at once."""
    monkeypatch.setattr("agent.memory.toolset.ENDED_SECONDS", 0)
