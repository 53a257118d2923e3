import pytest

from hub import tasks


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    """Between attempts to send. Waits that a platform asks for stay as they are."""
    monkeypatch.setattr("hub.delivery.failures.back_off", lambda failures: tasks.back_off(failures) / 10)
