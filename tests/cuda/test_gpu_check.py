"""The ten-minute check, rehearsed."""

import pytest

from tests.support import ROOT, python

CHECK = ("-m", "benchmarks.gpu_check", "--out")


@pytest.mark.nullcuda
def test_on_the_stub_it_sets_modelled_times_beside_measured_ones(tmp_path):
    """The parts that are left out here run the same code as tests that CI runs anyway."""
    parts = ("capture", "model-measured", "model-modelled")
    options = {"nullcuda": True, "cwd": ROOT, "env": {"NULLCUDA_KERNEL_US": "200"}, "timeout": 1500}
    finished = python(*CHECK, tmp_path, "--patience", "5", "--only", *parts, **options)
    summary = (tmp_path / "summary.md").read_text()
    assert finished.returncode == 0, summary + (tmp_path / "log.txt").read_text()
    assert "rehearsal on a stub" in summary
    [row] = (line for line in summary.splitlines() if line.startswith("| transformer | 2 | 2 |"))
    assert "|  |" not in row


@pytest.mark.one_release
@pytest.mark.parametrize(
    ("options", "outcome"),
    [(("--patience", "5"), "| machine | failed |"), (("--patience", "1e-4"), "timed out")],
)
def test_a_part_that_fails_still_leaves_a_summary(tmp_path, options, outcome):
    finished = python(*CHECK, tmp_path, *options, cwd=ROOT, env={"CUDA_VISIBLE_DEVICES": ""})
    summary = (tmp_path / "summary.md").read_text()
    assert finished.returncode == 1
    assert outcome in summary
    assert "| tests | not run |" in summary
    again = python(*CHECK, tmp_path, cwd=ROOT)
    assert (again.returncode, (tmp_path / "summary.md").read_text()) == (2, summary)
