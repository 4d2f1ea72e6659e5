import pytest

from tests.cuda.profiling import PROGRAMS, profiled, site_of

pytestmark = pytest.mark.gpu


def test_the_hooks_are_harmless_during_graph_capture(monkeypatch):
    monkeypatch.delenv("PYTORCH_NO_CUDA_MEMORY_CACHING", raising=False)
    run = profiled(PROGRAMS / "captured.py")
    assert site_of(run, "loss.item()").count == 12
    assert 10_000 < run.times.step_us < 60_000  # the replays, and not the steps before the capture
    assert site_of(run, "loss.item()").blocked_us
    assert not [note for note in run.notes if "Measuring stopped" in note]
