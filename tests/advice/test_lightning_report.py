"""What a user of Lightning and torchmetrics sees with no flags."""

import sys
from pathlib import Path

import pytest

from tests.support import syncbench


@pytest.mark.libraries
@pytest.mark.one_release
def test_the_report_fits_40_lines_and_names_the_switches(tmp_path):
    program = Path(__file__).with_name("lightning_metrics.py")
    finished = syncbench("profile", "--backend", "sim", "--", sys.executable, program, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    report = finished.stdout.partition("trained\n")[2]
    assert 20 < len(report.splitlines()) <= 40, report
    switches = ["prog_bar=True", 'nan_strategy="disable"', "validate_args=False", "fused=True", "torch.full("]
    assert [switch for switch in switches if switch not in report] == []
    assert "in metrics" in report  # the progress bar's path, though the logger was the last to come by
    assert "gradient_clip_val" in report
