"""The advised fixes to a diffusers script, with its average of the weights intact and broken."""

import sys

import pytest

from syncbench._record import store
from tests.support import EXAMS, syncbench

pytestmark = [pytest.mark.libraries, pytest.mark.one_release, pytest.mark.extended]

PROGRAM = (EXAMS / "programs/diffusion_ema.py").read_text()
FIXES = {
    "running += loss.item()": "running += loss.detach()",
    "AdamW(unet.parameters())": "AdamW(unet.parameters(), fused=True)",
    "batch_size=2)": "batch_size=2, pin_memory=True)",
    "import Accelerator": "import Accelerator, DataLoaderConfiguration",
    "steps=2)": "steps=2, dataloader_config=DataLoaderConfiguration(non_blocking=True))",
}
BROKEN_AVERAGE = {"EMAModel(unet.parameters())": "EMAModel(unet.parameters(), decay=0.0)"}


def compare(project, out, edits):
    program = PROGRAM
    for old, new in edits.items():
        assert program.count(old) == 1, old
        program = program.replace(old, new)
    project.commit({"train.py": PROGRAM})
    project.write({"train.py": program})
    options = ["--backend", "sim", "--out", out]
    done = syncbench(
        "compare", "HEAD", ".", *options, "--", sys.executable, "train.py", env={"TMPDIR": str(out.parent)}
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.returncode, (out / "report.md").read_text(), store.load(out / "result.json").runs


def test_the_advised_fixes_are_accepted(project, tmp_path):
    code, report, (before, after) = compare(project, tmp_path / "out", FIXES)
    headline = report.splitlines()[0]
    assert code == 0
    assert "fall from" in headline
    assert "the results are equal up to rounding" in headline
    assert after.syncs_per_step < before.syncs_per_step
    assert not after.races


def test_the_same_fixes_with_a_broken_average_are_rejected(project, tmp_path):
    code, report, (_, after) = compare(project, tmp_path / "out", FIXES | BROKEN_AVERAGE)
    assert code == 1
    assert "but the results changed" in report.splitlines()[0]
    assert after.checks[0].detail.startswith("ema.shadow_params[")
