import pytest


@pytest.fixture(autouse=True)
def outside_github(monkeypatch):
    """So that these tests write nothing to the summary of the job that runs them."""
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
