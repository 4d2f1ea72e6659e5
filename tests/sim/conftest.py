import pytest

from syncbench._capture import backends


@pytest.fixture
def sim():
    """The sim backend, switched on for the test."""
    with backends.running("sim") as backend:
        yield backend


@pytest.fixture
def events(sim):
    """All events from here on, launches included."""
    seen = []
    sim.session.wants_launches = True
    with sim.session.listening(lambda event: seen.append(event)):
        yield seen
