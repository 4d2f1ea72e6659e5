import pytest
import torch


@pytest.fixture(autouse=True)
def distributions_check_their_arguments(monkeypatch):
    """An earlier test's `torch.compile` switches that off for the whole process."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
