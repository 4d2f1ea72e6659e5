import re

import pytest
import torch

from syncbench import _doctor
from syncbench._record.result import Run
from tests.support import ROOT, syncbench


def rows(finished):
    return dict(re.split(r"  +", line.strip(), maxsplit=1) for line in finished.stdout.splitlines())


@pytest.mark.one_release
def test_it_prints_the_versions_and_what_works():
    finished = syncbench("doctor", env={"CUDA_VISIBLE_DEVICES": ""})
    said = rows(finished)
    assert finished.returncode == 0, finished.stderr
    assert said["torch"].startswith(torch.__version__.partition("+")[0])
    assert said["cuda backend"].startswith("not available: the cuda backend needs a GPU")
    assert {said[name] for name in ("sim backend", "syncs", "optimizer steps", "loops")} == {"works"}
    assert said["sandbox"] == _doctor.sandbox()
    assert str(ROOT) not in finished.stdout


@pytest.mark.nullcuda
@pytest.mark.extended
def test_with_a_device_the_cuda_backend_works():
    finished = syncbench("doctor", nullcuda=True)
    assert rows(finished)["cuda backend"].startswith("works, on ")
    assert "FAILS" not in finished.stdout


def test_a_run_that_saw_nothing_fails_each_hook():
    run = Run(name="trial", variant="", source="sim", steps=0, sites=[], checks=[], used_device=False)
    trial = _doctor.judged(run)
    assert (trial.works, {outcome for _, outcome in trial.details}) == (False, {"FAILS"})
    run.partial, run.failure = True, "the program was killed by SIGSEGV"
    assert _doctor.judged(run).summary == "FAILS: the program was killed by SIGSEGV"
