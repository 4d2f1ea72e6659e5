"""The whole workflow, on the real Trainer."""

import pytest

from syncbench._diff.diff import diff
from syncbench._record import store
from tests.support import ROOT, python

pytestmark = [pytest.mark.libraries, pytest.mark.extended]


def test_the_fix_is_proved_and_its_swapped_form_is_rejected(tmp_path):
    done = python(ROOT / "reports/transformers/make.py", tmp_path, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr

    def runs(name):
        return store.load(tmp_path / name / "result.json").runs

    def outcomes(name):
        checks = runs(name)[1].checks
        return {check.name: check.outcome for check in checks if check.name in ("parameters", "losses.json")}

    change = diff(*runs("fix"))
    assert (change.before.count, change.after.count) == (70, 54)
    [removed] = change.having("removed", "added", "changed")
    assert (removed.status, removed.site.file) == ("removed", "transformers/trainer.py")
    assert "torch.isnan(tr_loss_step)" in removed.site.statement
    assert outcomes("fix") == {"parameters": "same"}
    assert "70 to 54 in all" in (tmp_path / "fix/report.md").read_text().splitlines()[0]

    assert outcomes("fix-losses") == {"parameters": "same", "losses.json": "same"}
    # Of the 8 micro-batches only the NaN one never reaches isinf(), so it really was among them.
    assert diff(*runs("fix-losses")).having("removed")[0].before.count == 15
    assert outcomes("swapped-losses") == {"parameters": "same", "losses.json": "changed"}
    assert "to NaN, and 1 more" in runs("swapped-losses")[1].checks[1].detail
