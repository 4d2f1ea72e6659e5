"""The cases that stand for torch itself, held against the installed torch."""

import copy
import io
import json
import sys
from pathlib import Path

import pytest
import torch
from torch.optim.swa_utils import AveragedModel

import syncbench
from syncbench.cases import grad_accumulation
from syncbench.cases.averaged_model import SyncFreeAveragedModel
from tests.cases.averaging_modes import MODES, averaged
from tests.support import python

HERE = Path(__file__).parent


@pytest.mark.parametrize("mode", MODES, ids="-".join)
def test_the_fix_equals_torchs_class_with_no_syncs(mode):
    with syncbench.backend("sim"):
        (ours, our_syncs), (theirs, _) = (
            averaged(SyncFreeAveragedModel, *mode),
            averaged(AveragedModel, *mode),
        )
        torch.testing.assert_close(ours, theirs)
    assert our_syncs == [0, 0, 0, 0]


@pytest.mark.nullcuda
def test_the_fix_makes_no_syncs_in_any_mode_on_cuda():
    done = python(HERE / "averaging_modes.py", "cuda", nullcuda=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {" ".join(mode): [0, 0, 0, 0] for mode in MODES}


def test_torchs_class_still_syncs_twice():
    with syncbench.backend("sim"):
        _, syncs = averaged(AveragedModel, "ema", "own_buffers", "device_counter")
    assert syncs == [2, 2, 2, 2], (
        f"AveragedModel of torch {torch.__version__} makes {syncs} syncs. If that is fewer, upstream has "
        "fixed the problem: say so in docs/reference/cases.md, and expect it of `installed`."
    )


def test_the_fix_averages_integer_buffers_as_torch_does_on_the_host():
    model = torch.nn.BatchNorm1d(3)
    ours, theirs = SyncFreeAveragedModel(model, use_buffers=True), AveragedModel(model, use_buffers=True)
    for _ in range(6):
        model.num_batches_tracked += 7
        ours.update_parameters(model)
        theirs.update_parameters(model)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_fix_resumes_inside_a_parent_module_after_being_copied_and_pickled():
    model = torch.nn.Linear(2, 2)
    theirs = torch.nn.ModuleDict({"ema": AveragedModel(model)})
    theirs.ema.update_parameters(model)
    file = io.BytesIO()
    torch.save(copy.deepcopy(torch.nn.ModuleDict({"ema": SyncFreeAveragedModel(model)})), file)
    file.seek(0)
    ours = torch.load(file, weights_only=False)
    ours.load_state_dict(theirs.state_dict())
    torch.nn.init.ones_(model.weight)
    ours.ema.update_parameters(model)
    theirs.ema.update_parameters(model)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback interface")
def test_two_ranks_equal_one_rank_with_accumulation_2(tmp_path):
    done = python(
        HERE / "two_ranks.py", tmp_path, env={"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 0, done.stderr
    case, training = grad_accumulation, grad_accumulation.Training("cpu")
    halves = case.micro_batches("cpu", case.even_split(2), 5 * case.BATCH)
    alone = [case.state_of(training) for _ in case.count_updates(training, halves, 2)]
    checkpoints = [state.pop("checkpoints") for state in alone]
    assert checkpoints[-1] == ["model_2.pt", "model_4.pt"]
    for rank in (0, 1):
        together = torch.load(tmp_path / f"{rank}.pt")
        assert [state.pop("checkpoints") for state in together] == checkpoints
        torch.testing.assert_close(together, alone, rtol=1e-5, atol=1e-6)


def test_accumulation_syncs_once_at_each_log_point():
    with syncbench.backend("sim"):
        update, syncs = grad_accumulation.after("cuda"), []
        for _ in range(grad_accumulation.LOG_EVERY + 1):
            with syncbench.watch() as recording:
                update()
            syncs.append(len(recording.syncs))
    assert syncs == [0] * (grad_accumulation.LOG_EVERY - 1) + [1, 0]
    assert [counter for counter, _ in update.training.log] == list(range(1, grad_accumulation.LOG_EVERY + 1))
