import pytest

from tests.cli.driver import at_home


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    at_home(tmp_path, monkeypatch)
    monkeypatch.setattr("time.sleep", lambda _: None)  # This skips the waits between retries.
    return tmp_path
