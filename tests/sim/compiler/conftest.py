import pytest
import torch


@pytest.fixture(autouse=True)
def traced_afresh(sim, request):
    """A function that fell back to eager code would pass many of these tests, so none may unless asked."""
    yield
    torch.compiler.reset()
    if "untraceable" not in request.fixturenames:
        assert not [note for note in sim.session.notes if "ran eagerly" in note]
