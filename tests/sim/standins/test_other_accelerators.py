"""A machine's own accelerator must not be preferred to the simulated GPU."""

import torch
from torch.backends.mps import is_available as imported_early

from syncbench._capture import backends


def answers():
    modules = (torch.backends.mps, torch.mps, torch.xpu)
    return {imported_early(), *(module.is_available() for module in modules)}


def test_they_are_hidden_while_the_backend_is_on(monkeypatch, request):
    monkeypatch.setattr(torch._C, "_mps_is_available", lambda: True)
    monkeypatch.setattr(torch._C, "_has_mps", True)
    monkeypatch.setattr(torch.xpu, "device_count", lambda: 1)
    imported_early.cache_clear()
    request.addfinalizer(imported_early.cache_clear)
    assert answers() == {True}
    with backends.running("sim"):
        assert answers() == {False}
        assert torch.manual_seed(3).initial_seed() == 3
    assert answers() == {True}
